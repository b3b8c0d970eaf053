#include "core/protocol/access_transfers.hpp"

#include "core/protocol/atomics.hpp"

namespace tl {
namespace {

using Kind = Operation::Kind;
using Role = Chunk::Role;

Role role_of(const Operation& access) noexcept {
    return access.kind == Kind::put ? Role::put : access.kind == Kind::get ? Role::get : Role::atomic;
}

// Asks for the `length` bytes that follow the first `skip` of the access. `answer` is the chunk to which the
// owner replies, if it does.
[[gnu::always_inline]] inline bool emit_request(Peer& owner, const Operation& access, uint64_t skip,
                                                uint64_t length, RecordId answer) noexcept {
    frame::Access request{.kind = access.kind == Kind::get ? frame::Kind::get : frame::Kind::flush,
                          .secret = access.remote.secret,
                          .region = access.remote.id,
                          .chunk = answer,
                          .offset = access.remote.offset + skip,
                          .operand = length};
    if (access.kind == Kind::put) {
        request.kind = frame::Kind::put;
        return frame::emit(owner, request, length,
                           [&](std::byte* into) { access.buffer.read(owner, skip, into, length); });
    }
    if (access.kind == Kind::atomic) {
        request.kind = frame::Kind::atomic;
        request.atomic = access.atomic.kind;
        request.is_narrow = static_cast<uint8_t>(access.atomic.is_narrow);
        request.operand = access.atomic.operand;
        request.expected = access.atomic.expected;
    }
    return frame::emit(owner, request);
}

}  // namespace

// The chunk is made while the frame travels.
bool AccessTransfers::send_whole(Operation& access) noexcept {
    Peer& owner = *access.peer;
    const LinkTraits& traits = owner.link->traits();
    const uint64_t length = access.buffer.length;
    const bool needs_frame =
        access.remote.reach == frame::Reach::none || (traits.cpu_copies && access.kind != Kind::atomic);
    const RecordId id =
        needs_frame && length != 0 && length <= traits.fragment ? chunker_.next_id() : RecordId{};
    if (id == RecordId{} || !emit_request(owner, access, 0, length, id)) {
        return false;
    }
    access.stage = Operation::Stage::moving;
    Chunk& chunk = *chunker_.make(role_of(access), &access, owner, 0, length);
    chunk.remote.reach = frame::Reach::none;
    chunker_.await_answer(chunk);
    return true;
}

void AccessTransfers::flush_towards(Operation& flush, Peer& peer) noexcept {
    Chunk* chunk = peer.failure == Status::ok ? chunker_.make(Role::flush, &flush, peer, 0, 0) : nullptr;
    if (chunk == nullptr) {
        flush.status = peer.failure;
        flush.envelope.peer = peer.rank;
        return;
    }
    chunk->remote.reach = frame::Reach::adapter;
    chunker_.enqueue(*chunk);
}

void AccessTransfers::serve_get(Peer& peer, const frame::Access& request) noexcept {
    if (Chunk* chunk = chunker_.make(Role::serve, nullptr, peer, 0, request.operand)) {
        chunk->partner = request.chunk;
        chunk->remote = {.id = request.region, .offset = request.offset, .secret = request.secret};
        chunker_.enqueue(*chunk);
    }
}

void AccessTransfers::cut(Operation& access) noexcept {
    const LinkTraits& traits = access.peer->link->traits();
    Operation::Progress& progress = access.progress;
    while (progress.front < progress.back && progress.chunks < traits.window) {
        const uint64_t length = std::min(chunk_size(access), progress.back - progress.front);
        Chunk* chunk = chunker_.make(role_of(access), &access, *access.peer, progress.front, length);
        if (chunk == nullptr) {
            return;
        }
        progress.front += length;
        chunker_.enqueue(*chunk);
    }
}

Started AccessTransfers::start_transfer(Chunk& chunk) noexcept {
    if (chunk.role == Role::atomic) {
        return start_atomic(chunk);
    }
    if (chunk.role == Role::flush) {
        Link* link = chunk.peer->link;
        const bool reads = link == chunker_.network() && chunk.remote.reach == frame::Reach::adapter;
        return reads ? chunk_sender_.start(chunk, *link, {.id = chunk.id(), .kind = Transfer::Kind::flush})
                     : Started::unavailable;
    }
    return chunk_sender_.start_copy(chunk,
                                    chunk.role == Role::get ? Transfer::Kind::read : Transfer::Kind::write);
}

// What adapters lack is a compare-and-swap of the whole word, until the guess at that is right.
Started AccessTransfers::start_atomic(Chunk& chunk) noexcept {
    Link* network = chunker_.network();
    if (network == nullptr || chunk.remote.reach != reach_of(network->traits())) {
        return Started::unavailable;
    }
    Atomic& atomic = chunk.operation->atomic;
    const bool is_native = is_native_to_adapters(atomic);
    const bool adds = is_native && atomic.kind == frame::AtomicKind::fetch_add;
    Transfer transfer = chunk.transfer(adds ? Transfer::Kind::fetch_add : Transfer::Kind::compare_swap,
                                       reinterpret_cast<std::byte*>(&atomic.previous));
    transfer.length = sizeof atomic.previous;
    transfer.remote_address -= transfer.remote_address % transfer.length;
    transfer.operand = is_native ? atomic.operand : word_after(atomic, chunk.remote.address, atomic.guess);
    transfer.expected = is_native ? atomic.expected : atomic.guess;
    return chunk_sender_.start(chunk, *network, transfer);
}

void AccessTransfers::transferred(Chunk& chunk) noexcept {
    Atomic& atomic = chunk.operation->atomic;
    if (chunk.role == Role::atomic && !is_native_to_adapters(atomic)) {
        if (std::exchange(atomic.guess, atomic.previous) != atomic.previous) {
            chunker_.enqueue(chunk);
            return;
        }
        atomic.previous = part_of_word(atomic, chunk.remote.address, atomic.previous);
    }
    if (chunk.role == Role::flush) {
        // Every write that has completed was ahead of it.
        chunk.peer->written_to = false;
    } else if (chunk.role != Role::get) {
        chunk.operation->progress.wrote_directly = true;
    }
    chunker_.end(chunk, Status::ok);
}

ChunkStep AccessTransfers::send_in_frames(Chunk& chunk) noexcept {
    if (chunk.role == Role::serve) {
        return send_served_data(chunk);
    }
    if (chunk.role == Role::flush && chunk.operation->stage == Operation::Stage::behind) {
        // A frame may overtake the writes, so it goes only once they have completed.
        chunker_.end(chunker_.dequeue(chunk), Status::ok);
        return ChunkStep::sent;
    }
    if (chunk.role == Role::atomic && chunk.operation->atomic.asker != nullptr) {
        // This is the owner already, and its CPU must not stand in for its adapter.
        const bool is_revoked = regions_.find(chunk.remote.id, chunk.remote.secret) == nullptr;
        chunker_.end(chunker_.dequeue(chunk), is_revoked ? Status::bad_key : Status::device);
        return ChunkStep::sent;
    }
    const uint64_t most = chunk.role == Role::put ? fragment_size(*chunk.peer, chunk.length) : chunk.length;
    const ChunkStep step = ChunkSender::send_fragments(chunk, most, [&](uint64_t length) {
        const RecordId answer = chunk.moved + length == chunk.length ? chunk.id() : RecordId{};
        return emit_request(*chunk.peer, *chunk.operation, chunk.offset + chunk.moved, length, answer);
    });
    if (step == ChunkStep::sent) {
        chunker_.await_answer(chunker_.dequeue(chunk));
        chunk.moved = 0;
    }
    return step;
}

ChunkStep AccessTransfers::send_served_data(Chunk& chunk) noexcept {
    Peer& peer = *chunk.peer;
    const Remote& own = chunk.remote;
    const std::byte* data = regions_.locate(own.id, own.secret, own.offset, chunk.length, false);
    ChunkStep step = ChunkStep::sent;
    if (data == nullptr) {
        outbox_.reply(peer, frame::Fin{.status = Status::bad_key, .chunk = chunk.partner});
    } else {
        step = ChunkSender::send_fragments(chunk, fragment_size(peer, chunk.length), [&](uint64_t length) {
            return frame::emit(peer, frame::Data{.chunk = chunk.partner}, length,
                               [&](std::byte* into) { std::memcpy(into, data + chunk.moved, length); });
        });
    }
    if (step == ChunkStep::sent) {
        chunker_.end(chunker_.dequeue(chunk), Status::ok);
    }
    return step;
}

}  // namespace tl
