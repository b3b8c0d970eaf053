#include "core/protocol/chunker.hpp"

namespace tl {
namespace {

using Kind = Operation::Kind;
using Role = Chunk::Role;

}  // namespace

Chunker::Chunker(Operations& operations, PeerTable& peers, Outbox& outbox, const Regions& regions,
                 LinkHost& host, std::function<void(Operation&)> access_ended)
    : operations_(operations),
      peers_(peers),
      outbox_(outbox),
      regions_(regions),
      host_(host),
      access_ended_(std::move(access_ended)) {}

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

void Chunker::flush_towards(Operation& flush, Peer& peer) noexcept {
    Chunk* chunk = peer.failure == Status::ok ? make(Role::flush, &flush, peer, 0, 0) : nullptr;
    if (chunk == nullptr) {
        flush.status = peer.failure;
        flush.envelope.peer = peer.rank;
        return;
    }
    enqueue(*chunk);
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
        operation.kind == Kind::receive ? cut_receive(operation) : cut_access(operation);
    }
    if (goes_on() && has_more() && operation.peer->failure != Status::ok) {
        operation.status = operation.peer->failure;
    }
    if (progress.chunks == 0 && progress.stashed == 0 && !(goes_on() && has_more())) {
        finish(operation);
    }
}

void Chunker::cut_access(Operation& access) noexcept {
    const LinkTraits& traits = access.peer->link->traits();
    const Role role = access.kind == Kind::put   ? Role::put
                      : access.kind == Kind::get ? Role::get
                                                 : Role::atomic;
    Operation::Progress& progress = access.progress;
    while (progress.front < progress.back && progress.chunks < traits.window) {
        const uint64_t length = std::min<uint64_t>(traits.chunk, progress.back - progress.front);
        Chunk* chunk = make(role, &access, *access.peer, progress.front, length);
        if (chunk == nullptr) {
            return;
        }
        progress.front += length;
        enqueue(*chunk);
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
    Operation::Progress& progress = operation->progress;
    --progress.chunks;
    if (status != Status::ok) {
        operation->status = status;
        operation->envelope.peer = chunk.peer->rank;
    } else if (chunk.role == Role::pull) {
        progress.pulling = false;
        progress.unreleased += chunk.length;
    }
    advance(*operation);
}

void Chunker::finish(Operation& operation) noexcept {
    if (operation.status != Status::ok && operation.status != Status::truncated) {
        operation.reported_length = 0;
    }
    if (operation.kind != Kind::send && operation.kind != Kind::receive) {
        access_ended_(operation);
        return;
    }
    if (const auto size = std::exchange(operation.progress.timed_as, std::nullopt)) {
        copy_choice_.end(*size, operation.reported_length, host_.now());
    }
    if (const uint64_t pulled = operation.progress.unreleased;
        operation.kind == Kind::receive && pulled != 0) {
        outbox_.reply(*operation.peer, frame::Release{.send = operation.remote.id, .bytes = pulled});
    }
    operations_.complete(operation);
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

void Chunker::serve_get(Peer& peer, const frame::Access& request) noexcept {
    if (Chunk* chunk = make(Role::serve, nullptr, peer, 0, request.operand)) {
        chunk->partner = request.chunk;
        chunk->remote = {.id = request.region, .offset = request.offset, .secret = request.secret};
        enqueue(*chunk);
    }
}

Chunk* Chunker::find_asked(const Peer& peer, RecordId id) const noexcept {
    Chunk* chunk = chunks_.find(id);
    return chunk != nullptr && chunk->peer == &peer && chunk->stage == Chunk::Stage::asked ? chunk : nullptr;
}

bool Chunker::on_data(Peer& peer, const frame::Data& data, Bytes payload) noexcept {
    const bool is_lead = data.chunk == RecordId{};
    if (is_lead && peer.lead_chunk == kNone) {
        return true;
    }
    Chunk* chunk = find_asked(peer, is_lead ? chunks_[peer.lead_chunk].id() : data.chunk);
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
