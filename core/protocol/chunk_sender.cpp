#include "core/protocol/chunk_sender.hpp"

namespace tl {
namespace {

using Role = Chunk::Role;

constexpr unsigned kChunksPerTurn = 32;

// After this many broken transfers a chunk goes in frames, which the link replays by itself.
constexpr uint8_t kMostInterruptions = 4;

bool is_written_by_adapter(const Chunk& chunk) noexcept {
    return (chunk.role == Role::supply || chunk.role == Role::put) &&
           chunk.remote.reach == frame::Reach::adapter;
}

}  // namespace

bool ChunkSender::send_queued(Peer& peer) noexcept {
    bool moved = false;
    uint64_t bytes = 0;
    for (unsigned count = 0; count < kChunksPerTurn && bytes < kBytesPerTurn; ++count) {
        if (peer.chunks.empty() || peer.failure != Status::ok) {
            break;
        }
        const uint64_t length = chunks_[peer.chunks.front()].length;
        const ChunkStep step = send_first(peer);
        moved |= step != ChunkStep::blocked;
        if (step == ChunkStep::sent) {
            bytes += length;
        } else if (step == ChunkStep::piece) {
            pin_second(peer);
        } else {
            break;
        }
    }
    if (moved && peer.has_short_chunks && !peer.chunks.empty() && !chunks_[peer.chunks.front()].may_pass()) {
        let_short_chunks_pass(peer);
    }
    return moved;
}

// The long chunk has had its turn, so neither kind can starve the other.
void ChunkSender::let_short_chunks_pass(Peer& peer) noexcept {
    peer.has_short_chunks = false;
    Queue all = std::exchange(peer.chunks, {});
    Queue passed;
    while (!all.empty()) {
        Chunk& chunk = all.pop(chunks_);
        (chunk.may_pass() ? peer.chunks : passed).push(chunks_, chunk);
    }
    while (!passed.empty()) {
        peer.chunks.push(chunks_, passed.pop(chunks_));
    }
}

ChunkStep ChunkSender::send_first(Peer& peer) noexcept {
    Chunk& chunk = chunks_[peer.chunks.front()];
    if (chunk.operation != nullptr && !chunker_.may_use(chunk.operation->buffer)) {
        chunker_.set_aside(chunker_.dequeue(chunk));
        return ChunkStep::sent;
    }
    if (chunk.outcome != TransferEnd::done) {
        return ChunkStep::blocked;  // until its other pieces have failed too
    }
    ChunkProtocol& protocol = chunker_.protocol_of(chunk.operation);
    switch (protocol.start_transfer(chunk)) {
        case Started::later:
            return ChunkStep::blocked;
        case Started::posted:
            return after_piece(chunk);
        case Started::done:
            protocol.transferred(chunker_.dequeue(chunk));
            return ChunkStep::sent;
        case Started::unavailable:
            break;
    }
    if (chunk.pieces != 0) {
        return ChunkStep::blocked;
    }
    chunker_.pins().unpin(chunk);
    chunk.remote.reach = frame::Reach::none;
    return protocol.send_in_frames(chunk);
}

ChunkStep ChunkSender::after_piece(Chunk& chunk) noexcept {
    if (chunk.posted < chunk.length) {
        return ChunkStep::piece;
    }
    chunker_.dequeue(chunk).stage = Chunk::Stage::posted;
    return ChunkStep::sent;
}

// It is registered while the first is written. If that fails, the link tries again when its turn comes.
void ChunkSender::pin_second(Peer& peer) noexcept {
    const Index index = chunks_[peer.chunks.front()].next;
    if (index == kNone) {
        return;
    }
    Chunk& second = chunks_[index];
    if (is_written_by_adapter(second) && !second.pin && !second.may_pass() &&
        !std::exchange(second.was_pinned_ahead, true)) {
        pin(second, PinUse::source);
    }
}

void ChunkSender::pin(Chunk& chunk, PinUse use) noexcept {
    Peer& peer = *chunk.peer;
    chunk.pin = chunker_.pins().pin(peer, {chunk.operation->buffer.at(chunk.offset), chunk.length}, use,
                                    [&](Duration absence) { post_for_absence(peer, absence); });
}

// It ends no chunk, so that no protocol is entered again.
void ChunkSender::post_for_absence(Peer& peer, Duration absence) noexcept {
    while (!peer.chunks.empty() && peer.failure == Status::ok) {
        Chunk& chunk = chunks_[peer.chunks.front()];
        if (peer.link != chunker_.network() || !chunk.pin || !is_written_by_adapter(chunk) ||
            chunk.outcome != TransferEnd::done) {
            return;
        }
        Transfer transfer = chunk.transfer(Transfer::Kind::write, chunk.operation->buffer.at(chunk.offset));
        transfer.absence = absence;
        if (start(chunk, *chunker_.network(), transfer) != Started::posted) {
            return;
        }
        after_piece(chunk);
    }
}

Started ChunkSender::start_copy(Chunk& chunk, Transfer::Kind kind) const noexcept {
    Link* link = chunk.peer->link;
    if (link == nullptr || chunk.remote.reach != reach_of(link->traits())) {
        return Started::unavailable;
    }
    return start(chunk, *link, chunk.transfer(kind, chunk.operation->buffer.at(chunk.offset)));
}

Started ChunkSender::start(Chunk& chunk, Link& link, Transfer transfer) const noexcept {
    Peer& peer = *chunk.peer;
    peer.more_follows = chunk.role == Role::supply;
    const Started started = link.start(peer, transfer);
    peer.more_follows = false;
    chunk.pin = transfer.pin;
    if (started != Started::posted) {
        return started;
    }
    chunk.posted += transfer.length;
    ++chunk.pieces;
    chunk.is_striped = chunk.is_striped || transfer.is_striped;
    chunk.is_announced = chunk.role == Role::supply && chunk.posted == chunk.length && !chunk.is_striped &&
                         !chunk.part_at && transfer.leads_frames &&
                         outbox_.reply_now(peer, frame::Fin{.chunk = chunk.partner});
    return started;
}

void ChunkSender::on_transfer_end(RecordId id, size_t length, TransferEnd outcome) noexcept {
    Chunk* chunk = chunks_.find(id);
    if (chunk == nullptr || chunk->pieces == 0) {
        return;
    }
    if (chunk->outcome == TransferEnd::done) {
        chunk->outcome = outcome;
        chunk->landed += outcome == TransferEnd::done ? length : 0;
        if (outcome != TransferEnd::done) {
            ++chunk->interruptions;
        } else if (!chunk->is_striped) {
            chunk->interruptions = 0;
        }
    }
    if (--chunk->pieces != 0) {
        return;
    }
    if (chunk->outcome != TransferEnd::done) {
        recover(*chunk);
    } else if (chunk->stage == Chunk::Stage::posted && chunk->landed < chunk->length) {
        chunker_.end(*chunk, chunk->peer->failure);  // `forget` has taken it out of the queue
    } else if (chunk->stage == Chunk::Stage::posted) {
        chunk->posted = 0;
        chunk->landed = 0;
        chunker_.protocol_of(chunk->operation).transferred(*chunk);
    }
}

void ChunkSender::recover(Chunk& chunk) noexcept {
    const TransferEnd outcome = std::exchange(chunk.outcome, TransferEnd::done);
    if (outcome == TransferEnd::interrupted && chunk.role == Role::atomic) {
        chunker_.end(chunk, Status::outcome_unknown);
        return;
    }
    chunker_.pins().unpin(chunk);
    chunk.landed = chunk.is_striped ? 0 : chunk.landed;
    chunk.posted = chunk.landed;
    // A refusal may come from a revoked key or from a dead process. In frames, the owner itself says.
    if (outcome == TransferEnd::refused || chunk.interruptions == kMostInterruptions) {
        chunk.remote.reach = frame::Reach::none;
    }
    Peer& peer = *chunk.peer;
    const bool was_announced = std::exchange(chunk.is_announced, false);
    if (was_announced) {
        const frame::Fin fin{.chunk = chunk.partner};
        chunker_.network()->retract(peer, std::as_bytes(std::span(&fin, 1)));
    }
    if (was_announced && outcome == TransferEnd::interrupted && peer.failure == Status::ok) {
        // If the FIN has arrived, the receiver's buffer is its caller's again.
        chunker_.await_answer(chunk);
        outbox_.reply(peer, frame::Query{.chunk = chunk.partner, .asker = chunk.id()});
    } else if (was_announced && outcome == TransferEnd::interrupted) {
        chunker_.end(chunk, fate_in_doubt(peer));
    } else if (chunk.stage == Chunk::Stage::posted) {
        chunker_.enqueue(chunk);
    }
}

}  // namespace tl
