// The exchange between a matched receive and an open send, after the RTS.
//
// The receiver drives it. It asks for chunks from the front, each with a CTS, and the sender writes them with
// a FIN behind, or sends them in frames. Where the CPU copies, the receiver also pulls chunks from the back,
// until the two meet, or pulls them all. Every byte of the send is accounted for once: by a CTS that does not
// keep the send open, or by a release.
//
// A receive in pieces cuts its chunks where long blocks begin and end. A send in pieces answers a CTS in
// parts.
#pragma once

#include <functional>

#include "core/protocol/chunk_sender.hpp"
#include "core/protocol/on_node_tuning.hpp"

namespace tl {

class Rendezvous final : public ChunkProtocol {
public:
    // `copy_ended` gets each receive that `is_copy`, in place of a completion.
    Rendezvous(Operations& operations, Outbox& outbox, Chunker& chunker, ChunkSender& chunk_sender,
               OnNodeTuning& tuning, std::function<void(Operation&)> copy_ended)
        : operations_(operations),
          outbox_(outbox),
          chunker_(chunker),
          chunk_sender_(chunk_sender),
          tuning_(tuning),
          copy_ended_(std::move(copy_ended)) {}

    // At the sender. Each returns false for a frame that makes no sense.
    bool on_cts(Peer& peer, const frame::Cts& cts) noexcept;
    bool on_release(Peer& peer, const frame::Release& release) noexcept;
    bool on_fetch(Peer& peer, const frame::Refill& fetch) noexcept;

    // Fails the open sends to a lost peer, each when the link has let go of its buffer.
    void forget(const Peer& peer) noexcept;

private:
    void cut(Operation& receive) noexcept override;
    Started start_transfer(Chunk& chunk) noexcept override;
    void transferred(Chunk& chunk) noexcept override;
    ChunkStep send_in_frames(Chunk& chunk) noexcept override;
    void finish(Operation& operation) noexcept override;

    void choose_reach(Operation& receive) noexcept;
    void supply(Operation& send, const frame::Cts& cts, uint64_t lead) noexcept;
    void send_cts(Chunk& chunk) noexcept;
    Operation* find_open_send(const Peer& peer, RecordId id) const noexcept;

    Operations& operations_;
    Outbox& outbox_;
    Chunker& chunker_;
    ChunkSender& chunk_sender_;
    OnNodeTuning& tuning_;
    std::function<void(Operation&)> copy_ended_;
};

}  // namespace tl
