#include "core/protocol/chunker.hpp"

#include "os/valgrind.hpp"

namespace tl {
namespace {

using Kind = Operation::Kind;
using Role = Chunk::Role;

constexpr unsigned kChunksPerTurn = 32;

// After this many broken transfers a chunk goes in frames, which the link replays by itself.
constexpr uint8_t kMostInterruptions = 4;

// For a chunk whose FIN may have arrived. A receiver that has closed did not answer, since it had all that it
// wanted.
Status fate_in_doubt(const Peer& lost) noexcept {
    return lost.has_closed ? Status::ok : lost.failure;
}

// A flush stays behind the writes that it is for.
bool may_pass(const Chunk& chunk) noexcept {
    return chunk.length <= Chunker::kBytesPerTurn && chunk.role != Role::flush;
}

bool is_written_by_adapter(const Chunk& chunk) noexcept {
    return (chunk.role == Role::supply || chunk.role == Role::put) &&
           chunk.remote.reach == frame::Reach::adapter;
}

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
        peer.has_short_chunks = peer.has_short_chunks || (!peer.chunks.empty() && may_pass(chunk));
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

bool Chunker::send_queued(Peer& peer) noexcept {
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
    if (moved && peer.has_short_chunks && !peer.chunks.empty() && !may_pass(chunks_[peer.chunks.front()])) {
        let_short_chunks_pass(peer);
    }
    return moved;
}

// The long chunk has had its turn, so neither kind can starve the other.
void Chunker::let_short_chunks_pass(Peer& peer) noexcept {
    peer.has_short_chunks = false;
    Queue all = std::exchange(peer.chunks, {});
    Queue passed;
    while (!all.empty()) {
        Chunk& chunk = all.pop(chunks_);
        (may_pass(chunk) ? peer.chunks : passed).push(chunks_, chunk);
    }
    while (!passed.empty()) {
        peer.chunks.push(chunks_, passed.pop(chunks_));
    }
}

ChunkStep Chunker::send_first(Peer& peer) noexcept {
    Chunk& chunk = chunks_[peer.chunks.front()];
    if (chunk.operation != nullptr && !may_use(chunk.operation->buffer)) {
        set_aside(dequeue(chunk));
        return ChunkStep::sent;
    }
    if (chunk.outcome != TransferEnd::done) {
        return ChunkStep::blocked;  // until its other pieces have failed too
    }
    ChunkProtocol& protocol = protocol_of(chunk.operation);
    switch (protocol.start_transfer(chunk)) {
        case Started::later:
            return ChunkStep::blocked;
        case Started::posted:
            return after_piece(chunk);
        case Started::done:
            protocol.transferred(dequeue(chunk));
            return ChunkStep::sent;
        case Started::unavailable:
            break;
    }
    if (chunk.pieces != 0) {
        return ChunkStep::blocked;
    }
    pins_.unpin(chunk);
    chunk.remote.reach = frame::Reach::none;
    return protocol.send_in_frames(chunk);
}

ChunkStep Chunker::after_piece(Chunk& chunk) noexcept {
    if (chunk.posted < chunk.length) {
        return ChunkStep::piece;
    }
    dequeue(chunk).stage = Chunk::Stage::posted;
    return ChunkStep::sent;
}

// It is registered while the first is written. If that fails, the link tries again when its turn comes.
void Chunker::pin_second(Peer& peer) noexcept {
    const Index index = chunks_[peer.chunks.front()].next;
    if (index == kNone) {
        return;
    }
    Chunk& second = chunks_[index];
    if (is_written_by_adapter(second) && !second.pin && !may_pass(second) &&
        !std::exchange(second.was_pinned_ahead, true)) {
        pin(second, PinUse::source);
    }
}

void Chunker::pin(Chunk& chunk, PinUse use) noexcept {
    Peer& peer = *chunk.peer;
    chunk.pin = pins_.pin(peer, {chunk.operation->buffer.at(chunk.offset), chunk.length}, use,
                          [&](Duration absence) { post_for_absence(peer, absence); });
}

// It ends no chunk, so that no protocol is entered again.
void Chunker::post_for_absence(Peer& peer, Duration absence) noexcept {
    while (!peer.chunks.empty() && peer.failure == Status::ok) {
        Chunk& chunk = chunks_[peer.chunks.front()];
        if (peer.link != network_ || !chunk.pin || !is_written_by_adapter(chunk) ||
            chunk.outcome != TransferEnd::done) {
            return;
        }
        Transfer transfer = chunk.transfer(Transfer::Kind::write, chunk.operation->buffer.at(chunk.offset));
        transfer.absence = absence;
        if (start(chunk, *network_, transfer) != Started::posted) {
            return;
        }
        after_piece(chunk);
    }
}

Started Chunker::start_copy(Chunk& chunk, Transfer::Kind kind) const noexcept {
    Link* link = chunk.peer->link;
    if (link == nullptr || chunk.remote.reach != reach_of(link->traits())) {
        return Started::unavailable;
    }
    return start(chunk, *link, chunk.transfer(kind, chunk.operation->buffer.at(chunk.offset)));
}

Started Chunker::start(Chunk& chunk, Link& link, Transfer transfer) const noexcept {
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

void Chunker::on_transfer_end(RecordId id, size_t length, TransferEnd outcome) noexcept {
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
        end(*chunk, chunk->peer->failure);  // `forget` has taken it out of the queue
    } else if (chunk->stage == Chunk::Stage::posted) {
        chunk->posted = 0;
        chunk->landed = 0;
        protocol_of(chunk->operation).transferred(*chunk);
    }
}

void Chunker::recover(Chunk& chunk) noexcept {
    const TransferEnd outcome = std::exchange(chunk.outcome, TransferEnd::done);
    if (outcome == TransferEnd::interrupted && chunk.role == Role::atomic) {
        end(chunk, Status::outcome_unknown);
        return;
    }
    pins_.unpin(chunk);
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
        network_->retract(peer, std::as_bytes(std::span(&fin, 1)));
    }
    if (was_announced && outcome == TransferEnd::interrupted && peer.failure == Status::ok) {
        // If the FIN has arrived, the receiver's buffer is its caller's again.
        await_answer(chunk);
        outbox_.reply(peer, frame::Query{.chunk = chunk.partner, .asker = chunk.id()});
    } else if (was_announced && outcome == TransferEnd::interrupted) {
        end(chunk, fate_in_doubt(peer));
    } else if (chunk.stage == Chunk::Stage::posted) {
        enqueue(chunk);
    }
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
