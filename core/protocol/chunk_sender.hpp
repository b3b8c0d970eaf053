// Takes each peer's queued chunks to its link, in turns.
//
// A chunk goes by a direct transfer where the link, the memory and the peer allow, and in frames otherwise.
// The link takes it in pieces, and after a broken connection it goes on from the first that has not landed.
#pragma once

#include "core/protocol/chunker.hpp"

namespace tl {

class ChunkSender {
public:
    ChunkSender(Chunker& chunker, Outbox& outbox)
        : chunks_(chunker.slab()), chunker_(chunker), outbox_(outbox) {}

    // Sends some of the peer's queued chunks, and returns whether anything moved.
    bool send_queued(Peer& peer) noexcept;

    void on_transfer_end(RecordId id, size_t length, TransferEnd end) noexcept;

    // ---- For the protocols.

    // Writes or reads the chunk's part of its operation's buffer, if the peer's link can.
    Started start_copy(Chunk& chunk, Transfer::Kind kind) const noexcept;

    // Offers the link what is left of the chunk.
    Started start(Chunk& chunk, Link& link, Transfer transfer) const noexcept;

    // Registers the chunk's part of its buffer, and keeps the peer's link busy meanwhile.
    void pin(Chunk& chunk, PinUse use) noexcept;

    // Sends what is left of a chunk by `emit(length)`, at most `most` bytes at a time.
    template <typename Emit>
    static ChunkStep send_fragments(Chunk& chunk, uint64_t most, Emit emit) noexcept {
        const uint64_t before = chunk.moved;
        do {
            const uint64_t length = std::min(chunk.length - chunk.moved, most);
            chunk.peer->more_follows = chunk.moved + length < chunk.length;
            const bool has_left = chunk.moved - before < kBytesPerTurn && emit(length);
            chunk.peer->more_follows = false;
            if (!has_left) {
                return chunk.moved == before ? ChunkStep::blocked : ChunkStep::partly;
            }
            chunk.moved += length;
        } while (chunk.moved < chunk.length);
        return ChunkStep::sent;
    }

private:
    ChunkStep send_first(Peer& peer) noexcept;
    ChunkStep after_piece(Chunk& chunk) noexcept;
    void pin_second(Peer& peer) noexcept;
    void post_for_absence(Peer& peer, Duration absence) noexcept;
    void let_short_chunks_pass(Peer& peer) noexcept;
    void recover(Chunk& chunk) noexcept;

    Slab<Chunk>& chunks_;
    Chunker& chunker_;
    Outbox& outbox_;
};

}  // namespace tl
