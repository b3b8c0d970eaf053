// The chunks of puts, gets, atomics and flushes: each goes by RDMA where it can, and otherwise as frames that
// the region's owner runs and answers with a FIN or with data.
#pragma once

#include <functional>

#include "core/protocol/chunk_sender.hpp"
#include "core/protocol/regions.hpp"

namespace tl {

class AccessTransfers final : public ChunkProtocol {
public:
    // `ended` gets each access whose last chunk has ended.
    AccessTransfers(Outbox& outbox, const Regions& regions, Chunker& chunker, ChunkSender& chunk_sender,
                    std::function<void(Operation&)> ended)
        : outbox_(outbox),
          regions_(regions),
          chunker_(chunker),
          chunk_sender_(chunk_sender),
          ended_(std::move(ended)) {}

    // For an access that one frame carries, if its link has room. False, having done nothing, for any other.
    bool send_whole(Operation& access) noexcept;

    void flush_towards(Operation& flush, Peer& peer) noexcept;
    void serve_get(Peer& peer, const frame::Access& request) noexcept;

private:
    void cut(Operation& access) noexcept override;
    Started start_transfer(Chunk& chunk) noexcept override;
    void transferred(Chunk& chunk) noexcept override;
    ChunkStep send_in_frames(Chunk& chunk) noexcept override;
    void finish(Operation& access) noexcept override { ended_(access); }

    Started start_atomic(Chunk& chunk) noexcept;
    ChunkStep send_served_data(Chunk& chunk) noexcept;

    Outbox& outbox_;
    const Regions& regions_;
    Chunker& chunker_;
    ChunkSender& chunk_sender_;
    std::function<void(Operation&)> ended_;
};

}  // namespace tl
