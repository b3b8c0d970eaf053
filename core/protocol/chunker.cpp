#include "core/protocol/chunker.hpp"

namespace tl {
namespace {

using Kind = Operation::Kind;
using Role = Chunk::Role;

constexpr unsigned kChunksPerTurn = 32;

// After this many broken transfers a chunk goes in frames, which the link replays by itself.
constexpr uint8_t kMostInterruptions = 4;

}  // namespace

// Only a chunk that serves a peer's get has no operation.
ChunkProtocol& Chunker::protocol_of(const Operation* operation) const noexcept {
    const bool is_message =
        operation != nullptr && (operation->kind == Kind::send || operation->kind == Kind::receive);
    return is_message ? *messages_ : *accesses_;
}

Chunk* Chunker::make(Role role, Operation* operation, Peer& peer, uint64_t offset, uint64_t length) noexcept {
    Chunk* chunk = chunks_.acquire();
    if (chunk == nullptr) {
        peers_.lose_for_memory(peer);
        return nullptr;
    }
    const Slot slot = *chunk;
    *chunk = {slot, role, Chunk::Stage::queued, 0, operation, &peer, offset, length};
    if (operation != nullptr) {
        ++operation->progress.chunks;
        chunk->remote = operation->remote;
        chunk->remote.address += offset;
        chunk->remote.offset += offset;
    }
    return chunk;
}

void Chunker::enqueue(Chunk& chunk) noexcept {
    Peer& peer = *chunk.peer;
    chunk.stage = Chunk::Stage::queued;
    if (peers_.route(peer)) {
        peer.chunks.push(chunks_, chunk);
        outbox_.schedule(peer);
    } else {
        end(chunk, peer.failure);
    }
}

void Chunker::move(Operation& operation, uint64_t length) noexcept {
    operation.stage = Operation::Stage::moving;
    operation.progress.back = length;
    advance(operation);
}

void Chunker::advance(Operation& operation) noexcept {
    const Operation::Progress& progress = operation.progress;
    const auto goes_on = [&] {
        return operation.status == Status::ok || operation.status == Status::truncated;
    };
    const auto has_more = [&] {
        return progress.front < progress.back || (operation.kind == Kind::send && progress.unreleased != 0);
    };
    // A stash that grew with each CTS would hold the whole message.
    if (goes_on() && progress.front < progress.back && progress.stashed == 0 && !stopped_ &&
        peers_.route(*operation.peer)) {
        protocol_of(&operation).cut(operation);
    }
    if (goes_on() && has_more() && operation.peer->failure != Status::ok) {
        operation.status = operation.peer->failure;
    }
    if (progress.chunks == 0 && progress.stashed == 0 && !(goes_on() && has_more())) {
        operation.reported_length = goes_on() ? operation.reported_length : 0;
        protocol_of(&operation).finish(operation);
    }
}

void Chunker::end(Chunk& chunk, Status status) noexcept {
    Operation* operation = chunk.operation;
    if (chunk.pin) {
        network_->unpin(*chunk.pin);
    }
    chunks_.release(chunk);
    if (operation == nullptr) {
        return;
    }
    --operation->progress.chunks;
    if (status != Status::ok) {
        operation->status = status;
        operation->envelope.peer = chunk.peer->rank;
    }
    advance(*operation);
}

bool Chunker::send_queued(Peer& peer) noexcept {
    bool moved = false;
    uint64_t bytes = 0;
    for (unsigned count = 0; count < kChunksPerTurn && bytes < kBytesPerTurn; ++count) {
        if (peer.chunks.empty() || peer.failure != Status::ok) {
            break;
        }
        bytes += chunks_[peer.chunks.front()].length;
        const ChunkStep step = send_first(peer);
        moved |= step != ChunkStep::blocked;
        if (step != ChunkStep::sent) {
            break;
        }
    }
    return moved;
}

ChunkStep Chunker::send_first(Peer& peer) noexcept {
    Chunk& chunk = chunks_[peer.chunks.front()];
    if (chunk.operation != nullptr && !may_use(chunk.operation->buffer)) {
        set_aside_.push(chunks_, dequeue(chunk));
        awaits_caller_ = true;
        return ChunkStep::sent;
    }
    ChunkProtocol& protocol = protocol_of(chunk.operation);
    switch (protocol.start_transfer(chunk)) {
        case Started::later:
            return ChunkStep::blocked;
        case Started::posted:
            dequeue(chunk).stage = Chunk::Stage::posted;
            return ChunkStep::sent;
        case Started::done:
            protocol.transferred(dequeue(chunk));
            return ChunkStep::sent;
        case Started::unavailable:
            break;
    }
    chunk.remote.reach = frame::Reach::none;
    return protocol.send_in_frames(chunk);
}

Started Chunker::start_copy(const Chunk& chunk, Transfer::Kind kind) noexcept {
    Link* link = chunk.peer->link;
    if (link == nullptr || chunk.remote.reach != reach_of(link->traits())) {
        return Started::unavailable;
    }
    return link->start(*chunk.peer, chunk.transfer(kind, chunk.operation->buffer.data + chunk.offset));
}

void Chunker::on_transfer_end(RecordId id, TransferEnd outcome) noexcept {
    Chunk* chunk = chunks_.find(id);
    if (chunk == nullptr || chunk->stage != Chunk::Stage::posted) {
        return;
    }
    if (outcome == TransferEnd::done) {
        protocol_of(chunk->operation).transferred(*chunk);
    } else if (outcome == TransferEnd::interrupted && chunk->role == Role::atomic) {
        end(*chunk, Status::outcome_unknown);
    } else {
        // A refusal may come from a revoked key or from a dead process. In frames, the owner itself says.
        if (outcome == TransferEnd::refused || ++chunk->interruptions == kMostInterruptions) {
            chunk->remote.reach = frame::Reach::none;
        }
        enqueue(*chunk);
    }
}

void Chunker::store(Operation& operation, uint64_t offset, Bytes bytes) noexcept {
    if (may_use(operation.buffer)) {
        operation.buffer.write(offset, bytes);
        return;
    }
    try {
        stash_.push_back({&operation, offset, {bytes.begin(), bytes.end()}});
        ++operation.progress.stashed;
        awaits_caller_ = true;
    } catch (const std::bad_alloc&) {
        operation.status = Status::no_resource;
        peers_.lose_for_memory(*operation.peer);
    }
}

void Chunker::stash_whole(Operation& receive, Bytes payload) noexcept {
    receive.progress = {};
    store(receive, 0, payload);
    move(receive, 0);
}

void Chunker::resume_streams() noexcept {
    awaits_caller_ = false;
    for (const Stashed& piece : std::exchange(stash_, {})) {
        piece.receive->buffer.write(piece.offset, piece.bytes);
        --piece.receive->progress.stashed;
        advance(*piece.receive);
    }
    while (!set_aside_.empty()) {
        enqueue(set_aside_.pop(chunks_));
    }
}

Chunk* Chunker::find_asked(const Peer& peer, RecordId id) const noexcept {
    Chunk* chunk = chunks_.find(id);
    return chunk != nullptr && chunk->peer == &peer && chunk->stage == Chunk::Stage::asked ? chunk : nullptr;
}

bool Chunker::on_data(Peer& peer, RecordId id, Bytes payload) noexcept {
    Chunk* chunk = find_asked(peer, id);
    if (chunk == nullptr || (chunk->role != Role::cleared && chunk->role != Role::get) ||
        payload.size() > chunk->length - chunk->moved) {
        return false;
    }
    store(*chunk->operation, chunk->offset + chunk->moved, payload);
    chunk->moved += payload.size();
    if (chunk->moved == chunk->length) {
        end(*chunk, Status::ok);
    }
    return true;
}

bool Chunker::on_fin(Peer& peer, const frame::Fin& fin) noexcept {
    Chunk* chunk = find_asked(peer, fin.chunk);
    if (chunk == nullptr || fin.status > Status::ok || fin.status < Status::outcome_unknown ||
        fin.status == Status::truncated) {
        return false;
    }
    if (chunk->role == Role::atomic) {
        chunk->operation->atomic.previous = fin.value;
    }
    end(*chunk, fin.status);
    return true;
}

void Chunker::abandon_lost() noexcept {
    chunks_.for_each([this](Chunk& chunk) {
        Peer& peer = *chunk.peer;
        if (peer.failure == Status::ok) {
            return;
        }
        if (chunk.stage == Chunk::Stage::asked) {
            end(chunk, peer.failure);
        }
        while (!peer.chunks.empty()) {
            end(peer.chunks.pop(chunks_), peer.failure);
        }
    });
}

bool Chunker::is_quiet() const noexcept {
    bool quiet = true;
    chunks_.for_each([&](const Chunk& chunk) {
        quiet = quiet && (chunk.role != Role::cleared || chunk.remote.reach != frame::Reach::cpu);
    });
    return quiet;
}

void Chunker::unpin_all() noexcept {
    chunks_.for_each([this](Chunk& chunk) {
        if (chunk.pin) {
            network_->unpin(*std::exchange(chunk.pin, std::nullopt));
        }
    });
}

}  // namespace tl
