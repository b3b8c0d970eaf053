// Puts queued chunks on a link: as one direct transfer each, or as frames.
#include "core/protocol/chunker.hpp"

namespace tl {
namespace {

using frame::Reach;
using Role = Chunk::Role;

// What one turn may copy or post, so that arrivals and other peers are looked at in between.
constexpr uint64_t kBytesPerTurn = 256 * kKiB;
constexpr unsigned kChunksPerTurn = 32;

// After this many broken transfers a chunk goes in frames, which the link replays by itself.
constexpr uint8_t kMostInterruptions = 4;

}  // namespace

bool Chunker::send_queued(Peer& peer) noexcept {
    bool moved = false;
    uint64_t bytes = 0;
    for (unsigned count = 0; count < kChunksPerTurn && bytes < kBytesPerTurn; ++count) {
        if (peer.chunks.empty() || peer.failure != Status::ok) {
            break;
        }
        bytes += chunks_[peer.chunks.front()].length;
        const Step step = send_first(peer);
        moved |= step != Step::blocked;
        if (step != Step::sent) {
            break;
        }
    }
    return moved;
}

Chunker::Step Chunker::send_first(Peer& peer) noexcept {
    Chunk& chunk = chunks_[peer.chunks.front()];
    if (chunk.operation != nullptr && !may_use(chunk.operation->buffer)) {
        set_aside_.push(chunks_, peer.chunks.pop(chunks_));
        awaits_caller_ = true;
        return Step::sent;
    }
    switch (start_transfer(chunk)) {
        case Started::later:
            return Step::blocked;
        case Started::posted:
            peer.chunks.pop(chunks_).stage = Chunk::Stage::posted;
            return Step::sent;
        case Started::done:
            transferred(peer.chunks.pop(chunks_));
            return Step::sent;
        case Started::unavailable:
            break;
    }
    chunk.remote.reach = Reach::none;
    return send_frames(chunk);
}

Started Chunker::start_transfer(Chunk& chunk) noexcept {
    Link* link = chunk.role == Role::atomic ? network_ : chunk.peer->link;
    if (link == nullptr || chunk.remote.reach != (link->traits().cpu_copies ? Reach::cpu : Reach::adapter)) {
        return Started::unavailable;
    }
    Transfer transfer{.id = chunk.id(),
                      .remote_key = chunk.remote.key,
                      .remote_address = chunk.remote.address,
                      .length = chunk.length};
    if (chunk.role == Role::atomic) {
        // Adapters have no swap, so that is a compare-and-swap until the guess in `expected` is right.
        Atomic& atomic = chunk.operation->atomic;
        const bool adds = atomic.kind == frame::AtomicKind::fetch_add;
        transfer.kind = adds ? Transfer::Kind::fetch_add : Transfer::Kind::compare_swap;
        transfer.local = reinterpret_cast<std::byte*>(&atomic.previous);
        transfer.operand = atomic.operand;
        transfer.expected = atomic.expected;
    } else {
        const bool reads = chunk.role == Role::pull || chunk.role == Role::get;
        transfer.kind = reads ? Transfer::Kind::read : Transfer::Kind::write;
        transfer.local = chunk.operation->buffer.data + chunk.offset;
    }
    return link->start(*chunk.peer, transfer);
}

void Chunker::transferred(Chunk& chunk) noexcept {
    Atomic& atomic = chunk.operation->atomic;
    if (chunk.role == Role::atomic && atomic.kind == frame::AtomicKind::swap &&
        std::exchange(atomic.expected, atomic.previous) != atomic.previous) {
        enqueue(chunk);
        return;
    }
    if (chunk.role == Role::supply) {
        outbox_.reply(*chunk.peer, frame::Fin{.chunk = chunk.partner});
    }
    if (chunk.role == Role::put || chunk.role == Role::atomic) {
        chunk.operation->progress.wrote_directly = true;
    }
    end(chunk, Status::ok);
}

void Chunker::on_transfer_end(RecordId id, TransferEnd outcome) noexcept {
    Chunk* chunk = chunks_.find(id);
    if (chunk == nullptr || chunk->stage != Chunk::Stage::posted) {
        return;
    }
    if (outcome == TransferEnd::done) {
        transferred(*chunk);
    } else if (outcome == TransferEnd::interrupted && chunk->role == Role::atomic) {
        end(*chunk, Status::outcome_unknown);
    } else {
        // A refusal may come from a revoked key or from a dead process. In frames, the owner itself says.
        if (outcome == TransferEnd::refused || ++chunk->interruptions == kMostInterruptions) {
            chunk->remote.reach = Reach::none;
        }
        enqueue(*chunk);
    }
}

frame::Access Chunker::access_frame(frame::Kind kind, const Chunk& chunk) noexcept {
    return {.kind = kind,
            .secret = chunk.remote.secret,
            .region = chunk.remote.id,
            .chunk = chunk.id(),
            .offset = chunk.remote.offset + chunk.moved,
            .operand = chunk.length};
}

Chunker::Step Chunker::send_frames(Chunk& chunk) noexcept {
    Peer& peer = *chunk.peer;
    const auto dequeue = [&]() -> Chunk& { return peer.chunks.pop(chunks_); };
    const Remote& remote = chunk.remote;
    if (chunk.role == Role::pull) {
        // Pulling was refused, so all the rest is the sender's to move.
        chunk.operation->remote.reach = Reach::none;
        chunk.operation->progress.pulling = false;
        send_cts(dequeue());
        return Step::sent;
    }
    if (chunk.role == Role::atomic && chunk.operation->atomic.asker != nullptr) {
        // This is the owner already, and its CPU must not stand in for its adapter.
        end(dequeue(), regions_.find(remote.id, remote.secret) == nullptr ? Status::bad_key : Status::device);
        return Step::sent;
    }
    if (chunk.role == Role::serve &&
        regions_.locate(remote.id, remote.secret, remote.offset, chunk.length, false) == nullptr) {
        outbox_.reply(peer, frame::Fin{.status = Status::bad_key, .chunk = chunk.partner});
        end(dequeue(), Status::ok);
        return Step::sent;
    }

    const bool answers =
        chunk.role == Role::supply || chunk.role == Role::refill || chunk.role == Role::serve;
    const bool is_cut = chunk.role == Role::supply || chunk.role == Role::serve || chunk.role == Role::put;
    const uint64_t before = chunk.moved;
    do {
        const uint64_t left = chunk.length - chunk.moved;
        const uint64_t length = is_cut ? std::min<uint64_t>(left, peer.link->traits().fragment) : left;
        if (chunk.moved - before >= kBytesPerTurn || !send_fragment(chunk, length)) {
            return chunk.moved == before ? Step::blocked : Step::partly;
        }
        chunk.moved += length;
    } while (chunk.moved < chunk.length);

    dequeue();
    if (answers) {
        end(chunk, Status::ok);
    } else {
        chunk.moved = 0;
        chunk.stage = Chunk::Stage::asked;
    }
    return Step::sent;
}

bool Chunker::send_fragment(Chunk& chunk, size_t length) noexcept {
    Peer& peer = *chunk.peer;
    const auto from_buffer = [&](std::byte* into) {
        chunk.operation->buffer.read(peer, chunk.offset + chunk.moved, into, length);
    };
    switch (chunk.role) {
        case Role::supply:
            return frame::emit(peer, frame::Data{.chunk = chunk.partner}, length, from_buffer);
        case Role::refill:
            return frame::emit(peer, frame::Refill{.kind = frame::Kind::refill, .message = chunk.partner},
                               length, from_buffer);
        case Role::serve:
            return frame::emit(peer, frame::Data{.chunk = chunk.partner}, length, [&](std::byte* into) {
                const Remote& own = chunk.remote;
                std::memcpy(into,
                            regions_.locate(own.id, own.secret, own.offset + chunk.moved, length, false),
                            length);
            });
        case Role::put: {
            frame::Access put = access_frame(frame::Kind::put, chunk);
            put.chunk = chunk.moved + length == chunk.length ? chunk.id() : RecordId{};
            return frame::emit(peer, put, length, from_buffer);
        }
        case Role::atomic: {
            frame::Access request = access_frame(frame::Kind::atomic, chunk);
            request.atomic = chunk.operation->atomic.kind;
            request.operand = chunk.operation->atomic.operand;
            request.expected = chunk.operation->atomic.expected;
            return frame::emit(peer, request);
        }
        default:
            return frame::emit(
                peer, access_frame(chunk.role == Role::get ? frame::Kind::get : frame::Kind::flush, chunk));
    }
}

}  // namespace tl
