// Put, get, atomics and flush: checking and ordering them at the origin, and running at the owner those
// that come as frames. AccessTransfers moves their bytes, or DirectAccess if the region is in view.
//
// Pending accesses are listed in the order of their calls. A flush starts when it is the oldest for its peer,
// and a flush of all peers when it is the oldest of all. After any RDMA write it then reads from the peer, or
// else sends a frame, because the adapter acknowledges a write before the owner's CPU can see it. To save a
// round trip, a flush of one peer also reads at once, behind the puts that are in flight. It never waits for
// a flush of all, which any silent peer can hold up: it asks for itself instead.
#pragma once

#include "core/protocol/access_transfers.hpp"
#include "core/protocol/direct_access.hpp"

namespace tl {

class OneSided {
public:
    OneSided(Operations& operations, PeerTable& peers, Outbox& outbox, const Regions& regions,
             Chunker& chunker, ChunkSender& chunk_sender, Sender& sender, LinkHost& host, LastError& error);

    // From now on, what ends within its call gives Status::done in place of a completion.
    void finish_in_calls() noexcept { finishes_in_calls_ = true; }

    [[gnu::always_inline]] Status put(KeyBytes key, uint64_t offset, const Buffer& data, Wrid wrid) noexcept {
        View* view = find_view(key);
        return view != nullptr && direct_.put(*view, offset, {data.data, data.length})
                   ? finish(Operation::Kind::put, *view, data.length, wrid)
                   : start_put(key.read(), offset, data, nullptr, wrid);
    }

    // `notice` is the context and tag of the message that follows the data.
    Status put_and_notify(const Key& key, uint64_t offset, const Buffer& data, const MatchEnvelope& notice,
                          Wrid wrid) noexcept {
        return start_put(key, offset, data, &notice, wrid);
    }

    [[gnu::always_inline]] Status get(KeyBytes key, uint64_t offset, const Buffer& buffer,
                                      Wrid wrid) noexcept {
        View* view = find_view(key);
        return view != nullptr && direct_.get(*view, offset, {buffer.data, buffer.length})
                   ? finish(Operation::Kind::get, *view, buffer.length, wrid)
                   : start_get(key.read(), offset, buffer, wrid);
    }

    [[gnu::always_inline]] Status atomic(KeyBytes key, uint64_t offset, const Atomic& atomic, void* previous,
                                         Wrid wrid) noexcept {
        View* view = find_view(key);
        return view != nullptr && direct_.atomic(*view, offset, atomic, previous)
                   ? finish(Operation::Kind::atomic, *view, width_of(atomic), wrid)
                   : start_atomic(key.read(), offset, atomic, previous, wrid);
    }

    Status flush(Rank peer, Wrid wrid) noexcept;

    Views& views() noexcept { return views_; }

    // False for a frame that makes no sense.
    bool on_access(Peer& peer, const frame::Access& access, Bytes payload) noexcept;

    // As in Link.
    void drop_peers() noexcept;

    ChunkProtocol& transfers() noexcept { return transfers_; }

private:
    // Only if the access can be given its completion afterwards.
    [[gnu::always_inline]] View* find_view(KeyBytes key) noexcept {
        return finishes_in_calls_ || operations_.slab().has_spare() ? views_.find(key) : nullptr;
    }

    [[gnu::always_inline]] Status finish(Operation::Kind kind, const View& view, uint64_t length,
                                         Wrid wrid) noexcept {
        if (finishes_in_calls_) {
            return Status::done;
        }
        Operation& access = operations_.begin_in_spare(kind, wrid, {.peer = view.owner->rank}, {});
        access.reported_length = length;
        operations_.complete(access);
        return Status::ok;
    }

    Status start_put(const Key& key, uint64_t offset, const Buffer& data, const MatchEnvelope* notice,
                     Wrid wrid) noexcept;
    Status start_get(const Key& key, uint64_t offset, const Buffer& buffer, Wrid wrid) noexcept;
    Status start_atomic(const Key& key, uint64_t offset, const Atomic& atomic, void* previous,
                        Wrid wrid) noexcept;
    View* view_for(const Key& key, const Operation& access) noexcept;
    Status end_at_once(Operation& access) noexcept;
    bool has_nothing_to_flush(Rank rank) const noexcept;
    void on_ended(Operation& access) noexcept;
    Peer* check(Operation::Kind kind, const char* name, const Key& key, uint64_t offset, uint64_t length,
                Status& refusal) noexcept;
    Operation* begin(Operation::Kind kind, const char* name, const Key& key, uint64_t offset,
                     const Buffer& buffer, Wrid wrid, Status& refusal) noexcept;
    void start(Operation& access) noexcept;
    void retire(Operation& access) noexcept;
    void start_flushes(Rank rank) noexcept;
    void flush_behind_puts(Operation& flush, Peer& owner) noexcept;
    void flush_one(Operation& flush) noexcept;
    void flush_all(Operation& flush) noexcept;
    void note_direct_write(Operation& access) noexcept;
    void run_atomic(Peer& peer, const frame::Access& request) noexcept;

    bool finishes_in_calls_ = false;
    Views views_;
    DirectAccess direct_;
    Key checked_key_;  // the latest, which the next access often has too
    Peer* checked_owner_ = nullptr;
    OperationList pending_;
    size_t flushes_behind_ = 0;
    size_t flushes_of_all_ = 0;    // that have not started
    std::vector<Peer*> written_;   // each peer whose `listed_as_written` is set
    std::vector<Peer*> flushing_;  // what that was when the running flush of all started
    Operations& operations_;
    PeerTable& peers_;
    Outbox& outbox_;
    const Regions& regions_;
    Chunker& chunker_;
    ChunkSender& chunk_sender_;
    Sender& sender_;
    LinkHost& host_;
    LastError& error_;
    AccessTransfers transfers_;
};

}  // namespace tl
