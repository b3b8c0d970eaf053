#include "core/protocol/chunker.hpp"

#include "os/valgrind.hpp"

namespace tl {
namespace {

using Kind = Operation::Kind;
using Role = Chunk::Role;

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
    *chunk = blank_chunk_;
    static_cast<Slot&>(*chunk) = slot;
    chunk->role = role;
    chunk->operation = operation;
    chunk->peer = &peer;
    chunk->offset = offset;
    chunk->length = length;
    if (operation != nullptr) {
        ++operation->progress.chunks;
        chunk->remote = operation->remote;
        chunk->remote.address = operation->remote.address + offset;
        chunk->remote.offset = operation->remote.offset + offset;
    }
    return chunk;
}

void Chunker::enqueue(Chunk& chunk) noexcept {
    Peer& peer = *chunk.peer;
    chunk.stage = Chunk::Stage::queued;
    if (peers_.route(peer)) {
        peer.has_short_chunks = peer.has_short_chunks || (!peer.chunks.empty() && chunk.may_pass());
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
        const bool is_needed = progress.unreleased != 0 || progress.awaits_release;
        return progress.front < progress.back || (operation.kind == Kind::send && is_needed);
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

bool Chunker::make_room_for(Chunk& chunk) noexcept {
    Operation& receive = *chunk.operation;
    chunk.keeps_open = receive.is_copy() || (receive.buffer.needs_caller() && !stash_.reserve(chunk.length));
    if (!chunk.keeps_open || may_use(receive.buffer)) {
        return true;
    }
    receive.progress.takes_lead = false;
    chunk.role = Role::pull;
    set_aside(chunk);
    return false;
}

void Chunker::set_aside(Chunk& chunk) noexcept {
    set_aside_.push(chunks_, chunk);
    awaits_caller_ = true;
}

void Chunker::await_answer(Chunk& chunk) noexcept {
    chunk.stage = Chunk::Stage::asked;
    asked_.append(chunk);
    open_to_processes_ += chunk.is_open_to_a_process() ? 1 : 0;
}

void Chunker::stop_awaiting(Chunk& chunk) noexcept {
    open_to_processes_ -= chunk.is_open_to_a_process() ? 1 : 0;
    chunk.stage = Chunk::Stage::queued;
    chunk.peer->answered = true;
    asked_.remove(chunk);
    if (chunk.operation->buffer.needs_caller() && !chunk.keeps_open) {
        stash_.unreserve(chunk.length);
    }
}

void Chunker::end(Chunk& chunk, Status status) noexcept {
    Operation* operation = chunk.operation;
    if (chunk.stage == Chunk::Stage::asked) {
        stop_awaiting(chunk);
    }
    pins_.unpin(chunk);
    const bool comes_in = chunk.role == Role::cleared || chunk.role == Role::pull || chunk.role == Role::get;
    if (comes_in && status == Status::ok && chunk.remote.reach != frame::Reach::none &&
        (operation->buffer.data != nullptr || operation->buffer.layout() != nullptr)) {
        os::note_written_from_outside(operation->buffer.at(chunk.offset), chunk.length);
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

void Chunker::on_query(Peer& peer, const frame::Query& query) noexcept {
    const bool is_wanted = find_asked(peer, query.chunk) != nullptr;
    outbox_.reply(peer, frame::Fin{.chunk = query.asker, .value = is_wanted ? 1U : 0U});
}

void Chunker::fail_for_memory(Operation& receive) noexcept {
    receive.status = Status::no_resource;
    peers_.lose_for_memory(*receive.peer);
}

// Returns false for bytes that must be asked for again.
bool Chunker::store(const Chunk& chunk, Bytes bytes) noexcept {
    Operation& operation = *chunk.operation;
    const uint64_t offset = chunk.offset + chunk.moved;
    if (operation.is_copy() && operation.buffer.data == nullptr) {
        return true;  // it has been given up
    }
    if (may_use(operation.buffer)) {
        operation.buffer.write(offset, bytes);
        return true;
    }
    awaits_caller_ = true;
    if (chunk.keeps_open) {
        return stash_.has_unreserved_room(bytes.size()) && stash_.keep_piece(operation, offset, bytes);
    }
    if (!stash_.keep_piece(operation, offset, bytes)) {
        fail_for_memory(operation);
    }
    return true;
}

void Chunker::ask_again(Chunk& chunk) noexcept {
    stop_awaiting(chunk);
    chunk.role = Role::pull;
    chunk.offset += chunk.length - chunk.dropped;
    chunk.length = std::exchange(chunk.dropped, 0);
    chunk.moved = 0;
    set_aside(chunk);
}

void Chunker::stash_whole(Operation& receive, Bytes payload) noexcept {
    receive.progress = {};
    awaits_caller_ = true;
    if (!stash_.keep_whole(receive, payload)) {
        fail_for_memory(receive);
    }
    move(receive, 0);
}

void Chunker::resume_streams() noexcept {
    awaits_caller_ = false;
    stash_.empty([this](Operation& receive) { advance(receive); });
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
    if (chunk->dropped != 0 || !store(*chunk, payload)) {
        chunk->dropped += payload.size();
    } else if (chunk->keeps_open) {
        chunk->operation->progress.unreleased += payload.size();
    }
    chunk->moved += payload.size();
    if (chunk->moved == chunk->length && chunk->dropped != 0) {
        ask_again(*chunk);
    } else if (chunk->moved == chunk->length) {
        end(*chunk, Status::ok);
    }
    return true;
}

bool Chunker::on_part(Peer& peer, const frame::Part& part, Bytes payload) noexcept {
    Chunk* chunk = find_asked(peer, part.chunk);
    if (chunk == nullptr || chunk->role != Role::cleared || chunk->remote.reach == frame::Reach::none ||
        part.length > chunk->length - chunk->moved || part.offset > chunk->length - part.length ||
        (!payload.empty() && payload.size() != part.length)) {
        return false;
    }
    const Operation& receive = *chunk->operation;
    if (!receive.is_copy() || receive.buffer.data != nullptr) {
        receive.buffer.write(chunk->offset + part.offset, payload);
    }
    chunk->moved += part.length;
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
    if (chunk->role == Role::supply && fin.value != 0) {
        stop_awaiting(*chunk);
        enqueue(*chunk);
        return true;
    }
    if (chunk->role == Role::atomic) {
        chunk->operation->atomic.previous = fin.value;
    }
    end(*chunk, fin.status);
    return true;
}

void Chunker::forget(Peer& peer) noexcept {
    while (Chunk* chunk = asked_.oldest_with(0, key_for(peer.rank))) {
        end(*chunk, chunk->role == Role::supply ? fate_in_doubt(peer) : peer.failure);
    }
    while (!peer.chunks.empty()) {
        Chunk& chunk = peer.chunks.pop(chunks_);
        if (chunk.pieces == 0) {
            end(chunk, peer.failure);
        } else {
            chunk.stage = Chunk::Stage::posted;
        }
    }
}

}  // namespace tl
