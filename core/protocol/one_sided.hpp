// Put, get, atomics and flush: checking and ordering them at the origin, and running at the owner those
// that come as frames. AccessTransfers moves their bytes.
//
// Pending accesses are listed in the order of their calls. A flush waits behind the nearest earlier one for
// its peer, and looks further back when that ends. It then sends a frame after any RDMA write, because the
// adapter acknowledges a write before the owner's CPU can see it.
#pragma once

#include "core/protocol/access_transfers.hpp"
#include "core/protocol/sender.hpp"

namespace tl {

class OneSided {
public:
    OneSided(Operations& operations, PeerTable& peers, Outbox& outbox, const Regions& regions,
             Chunker& chunker, Sender& sender, LinkHost& host, LastError& error);

    // `notice` is the context and tag of the message that follows the data, if one does.
    Status put(const Key& key, uint64_t offset, const Buffer& data, const MatchEnvelope* notice,
               Wrid wrid) noexcept;
    Status get(const Key& key, uint64_t offset, const Buffer& buffer, Wrid wrid) noexcept;
    Status atomic(const Key& key, uint64_t offset, const Atomic& atomic, uint64_t* previous,
                  Wrid wrid) noexcept;
    Status flush(Rank peer, Wrid wrid) noexcept;

    // False for a frame that makes no sense.
    bool on_access(Peer& peer, const frame::Access& access, Bytes payload) noexcept;

    ChunkProtocol& transfers() noexcept { return transfers_; }

private:
    void on_ended(Operation& access) noexcept;
    Operation* begin(Operation::Kind kind, const char* name, const Key& key, uint64_t offset,
                     const Buffer& buffer, Wrid wrid, Status& refusal) noexcept;
    void start(Operation& access) noexcept;
    void wait_or_flush(Operation& flush, Index newest_earlier) noexcept;
    void note_direct_write(Operation& access) noexcept;
    void run_atomic(Peer& peer, const frame::Access& request) noexcept;

    List<&Operation::older_access, &Operation::newer_access> pending_;
    Queue released_flushes_;
    bool releasing_ = false;
    std::vector<Peer*> written_;  // each peer whose `written_to` is set
    Operations& operations_;
    PeerTable& peers_;
    Outbox& outbox_;
    const Regions& regions_;
    Chunker& chunker_;
    Sender& sender_;
    LinkHost& host_;
    LastError& error_;
    AccessTransfers transfers_;
};

}  // namespace tl
