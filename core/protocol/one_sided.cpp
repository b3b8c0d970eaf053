#include "core/protocol/one_sided.hpp"

namespace tl {
namespace {

using frame::AtomicKind;
using Kind = Operation::Kind;

constexpr uint64_t kWord = sizeof(uint64_t);

// In place: a copy would load what has only just been stored in smaller parts, which stalls the processor.
void aim(Remote& remote, const Key& key, uint64_t offset, bool direct) noexcept {
    remote.id = key.region;
    remote.address = key.address + offset;
    remote.offset = offset;
    remote.keys = key.keys;
    remote.secret = key.secret();
    remote.reach = direct ? frame::Reach::adapter : frame::Reach::none;
}

}  // namespace

OneSided::OneSided(Operations& operations, PeerTable& peers, Outbox& outbox, const Regions& regions,
                   Chunker& chunker, ChunkSender& chunk_sender, Sender& sender, LinkHost& host,
                   LastError& error)
    : views_(regions, host.own_address()),
      direct_(host.counters()),
      pending_(operations.slab()),
      operations_(operations),
      peers_(peers),
      outbox_(outbox),
      regions_(regions),
      chunker_(chunker),
      chunk_sender_(chunk_sender),
      sender_(sender),
      host_(host),
      error_(error),
      transfers_(outbox, regions, chunker, chunk_sender, [this](Operation& access) { on_ended(access); }) {}

// Null if the access is refused.
Peer* OneSided::check(Kind kind, const char* name, const Key& key, uint64_t offset, uint64_t length,
                      Status& refusal) noexcept {
    const auto refuse = [&](const auto&... why) -> Peer* {
        refusal = error_.set(Status::bad_key, name, ": ", why...);
        return nullptr;
    };
    const std::optional<Rank> owner_rank =
        key.is_whole() ? peers_.number_of(key.owner, key.incarnation) : std::nullopt;
    if (!owner_rank) {
        return refuse("the key is damaged, or from another version or job");
    }
    if (!key.covers(offset, length)) {
        return refuse(length, " bytes at offset ", offset, " are outside the region of ", *owner_rank,
                      ", which has ", key.length);
    }
    if (kind != Kind::get && key.has(Key::read_only)) {
        return refuse("the region of ", *owner_rank, " is read-only");
    }
    Peer* owner = peers_.connect(*owner_rank, name, refusal);
    if (owner == nullptr) {
        return nullptr;
    }
    if (static_cast<uint32_t>(owner->address.incarnation) != key.incarnation) {
        return refuse("the key is from another job, or from an earlier life of ", *owner_rank);
    }
    checked_key_ = key;
    // A guest can be removed.
    checked_owner_ = peers_.in_range(owner->rank) ? owner : nullptr;
    return owner;
}

Operation* OneSided::begin(Kind kind, const char* name, const Key& key, uint64_t offset, const Buffer& buffer,
                           Wrid wrid, Status& refusal) noexcept {
    const bool is_known_good = checked_owner_ != nullptr && checked_key_ == key && !key.has(Key::read_only) &&
                               key.covers(offset, buffer.length) && peers_.route(*checked_owner_);
    Peer* owner = is_known_good ? checked_owner_ : check(kind, name, key, offset, buffer.length, refusal);
    if (owner == nullptr) {
        return nullptr;
    }
    Operation* access = operations_.begin(kind, wrid, {.peer = owner->rank}, buffer);
    if (access == nullptr) {
        refusal = error_.out_of_memory(name);
        return nullptr;
    }
    access->peer = owner;
    access->reported_length = buffer.length;
    access->progress = {};
    aim(access->remote, key, offset, key.has(kind == Kind::atomic ? Key::adapter_atomics : Key::registered));
    return access;
}

void OneSided::start(Operation& access) noexcept {
    Peer& owner = *access.peer;
    // With nothing queued before it, the access leaves now rather than at the next poll.
    const bool first_in_line = owner.controls.empty() && owner.chunks.empty();
    const bool has_left = first_in_line && transfers_.send_whole(access);
    pending_.append(access);
    count_operation(host_.counters(), owner, access.buffer.length);
    if (has_left) {
        return;
    }
    chunker_.move(access, access.buffer.length);
    if (first_in_line) {
        chunk_sender_.send_queued(owner);
    }
}

View* OneSided::view_for(const Key& key, const Operation& access) noexcept {
    View* view = views_.find(KeyBytes(&key));
    return view != nullptr ? view : views_.add(key, *access.peer);
}

Status OneSided::end_at_once(Operation& access) noexcept {
    if (access.progress.notifies) {
        sender_.notify(access);
        return Status::ok;
    }
    if (!finishes_in_calls_) {
        operations_.complete(access);
        return Status::ok;
    }
    access.stage = Operation::Stage::complete;
    operations_.slab().release(access);
    return Status::done;
}

Status OneSided::start_put(const Key& key, uint64_t offset, const Buffer& data, const MatchEnvelope* notice,
                           Wrid wrid) noexcept {
    Status refusal = Status::ok;
    Operation* put = begin(Kind::put, "put", key, offset, data, wrid, refusal);
    if (put == nullptr) {
        return refusal;
    }
    if (notice != nullptr) {
        put->envelope = {put->peer->rank, notice->context, notice->tag};
        put->progress.notifies = true;
    }
    if (View* view = view_for(key, *put);
        view != nullptr && direct_.put(*view, offset, {data.data, data.length})) {
        return end_at_once(*put);
    }
    put->peer->put_since_flush = put->remote.reach == frame::Reach::adapter || put->peer->put_since_flush;
    start(*put);
    return Status::ok;
}

Status OneSided::start_get(const Key& key, uint64_t offset, const Buffer& buffer, Wrid wrid) noexcept {
    Status refusal = Status::ok;
    Operation* get = begin(Kind::get, "get", key, offset, buffer, wrid, refusal);
    if (get == nullptr) {
        return refusal;
    }
    if (View* view = view_for(key, *get);
        view != nullptr && direct_.get(*view, offset, {buffer.data, buffer.length})) {
        return end_at_once(*get);
    }
    start(*get);
    return Status::ok;
}

Status OneSided::start_atomic(const Key& key, uint64_t offset, const Atomic& atomic, void* previous,
                              Wrid wrid) noexcept {
    const uint64_t width = width_of(atomic);
    if (((key.address + offset) & (width - 1)) != 0 && key.is_whole()) {
        return error_.set(Status::bad_argument, "atomic: the word at offset ", offset, " is not aligned to ",
                          width, " bytes");
    }
    if (key.has(Key::adapter_atomics) && key.is_whole() && key.covers(offset, width) &&
        !key.covers(offset - (key.address + offset) % kWord, kWord)) {
        return error_.set(Status::bad_argument,
                          "atomic: the adapter needs all of the 64-bit word around offset ", offset,
                          " to be in the region");
    }
    Status refusal = Status::ok;
    const Buffer result{.data = static_cast<std::byte*>(previous), .length = width};
    Operation* access = begin(Kind::atomic, "atomic", key, offset, result, wrid, refusal);
    if (access == nullptr) {
        return refusal;
    }
    if (View* view = view_for(key, *access);
        view != nullptr && direct_.atomic(*view, offset, atomic, previous)) {
        return end_at_once(*access);
    }
    access->atomic = atomic;
    start(*access);
    return Status::ok;
}

bool OneSided::has_nothing_to_flush(Rank rank) const noexcept {
    const Peer* peer = peers_.find(rank);
    return pending_.empty() && (rank == kAnyRank ? written_.empty() : peer == nullptr || !peer->written_to);
}

Status OneSided::flush(Rank peer, Wrid wrid) noexcept {
    if (peer != kAnyRank && !peers_.exists(peer)) {
        return peers_.refuse(peer, "flush");
    }
    direct_.flush();
    if (finishes_in_calls_ && has_nothing_to_flush(peer)) {
        return Status::done;
    }
    Operation* flush = operations_.begin(Kind::flush, wrid, {.peer = peer}, {});
    if (flush == nullptr) {
        return error_.out_of_memory("flush");
    }
    flush->reported_length = 0;
    flush->progress = {.flushes_all = peer == kAnyRank};
    flush->remote = {};
    flush->stage = Operation::Stage::behind;
    pending_.append(*flush);
    ++flushes_behind_;
    flushes_of_all_ += peer == kAnyRank ? 1 : 0;
    start_flushes(peer);
    if (Peer* owner = peers_.find(peer)) {
        flush_behind_puts(*flush, *owner);
    }
    return Status::ok;
}

// If the read succeeds, the flush finds nothing left to do when its turn comes.
void OneSided::flush_behind_puts(Operation& flush, Peer& owner) noexcept {
    const bool has_puts = owner.put_since_flush;
    owner.put_since_flush = false;
    if (has_puts && flush.stage == Operation::Stage::behind && owner.link == chunker_.network()) {
        const bool first_in_line = owner.controls.empty() && owner.chunks.empty();
        transfers_.flush_towards(flush, owner);
        if (first_in_line) {
            chunk_sender_.send_queued(owner);
        }
    }
}

// Starts those that a change for this rank has made the oldest.
void OneSided::start_flushes(Rank rank) noexcept {
    const auto is_behind = [](const Operation* each) {
        return each != nullptr && each->stage == Operation::Stage::behind && each->progress.chunks == 0;
    };
    while (flushes_behind_ != 0) {
        Operation* flush = &pending_.head();
        if (!is_behind(flush) && rank != kAnyRank) {
            flush = pending_.oldest_with(Operation::by_peer, key_for(rank));
        }
        if (!is_behind(flush)) {
            return;
        }
        --flushes_behind_;
        flush->stage = Operation::Stage::moving;
        if (flush->is_flush_of_all()) {
            flush_all(*flush);
        } else {
            flush_one(*flush);
        }
        if (flush->progress.chunks == 0) {
            retire(*flush);
        }
    }
}

void OneSided::flush_one(Operation& flush) noexcept {
    Peer* peer = peers_.find(flush.envelope.peer);
    if (peer == nullptr || !(peer->written_to || peer->in_flush_of_all)) {
        return;
    }
    // An earlier flush of all does not wait for this one, and so must still see the writes.
    peer->written_to = peer->written_to && flushes_of_all_ != 0;
    transfers_.flush_towards(flush, *peer);
}

void OneSided::flush_all(Operation& flush) noexcept {
    --flushes_of_all_;
    flushing_.swap(written_);
    for (Peer* peer : flushing_) {
        peer->listed_as_written = false;
        peer->in_flush_of_all = peer->written_to;
        peer->written_to = false;
        if (peer->in_flush_of_all) {
            transfers_.flush_towards(flush, *peer);
        }
    }
}

void OneSided::note_direct_write(Operation& access) noexcept {
    Peer& owner = *access.peer;
    if (!owner.listed_as_written && !try_append(written_, &owner)) {
        access.status = Status::no_resource;
        return;
    }
    owner.listed_as_written = true;
    owner.written_to = true;
}

void OneSided::retire(Operation& access) noexcept {
    pending_.remove(access);
    if (access.is_flush_of_all()) {
        for (Peer* peer : flushing_) {
            peer->in_flush_of_all = false;
        }
        flushing_.clear();
    }
    if (access.progress.notifies && access.status == Status::ok) {
        sender_.notify(access);
    } else {
        operations_.complete(access);
    }
}

void OneSided::on_ended(Operation& access) noexcept {
    if (access.stage == Operation::Stage::behind) {
        start_flushes(access.envelope.peer);
        return;
    }
    Slab<Operation>& slab = operations_.slab();
    const Atomic& atomic = access.atomic;
    if (access.internal) {
        outbox_.reply(
            *atomic.asker,
            frame::Fin{.status = access.status, .chunk = atomic.asker_chunk, .value = atomic.previous});
        access.stage = Operation::Stage::complete;
        slab.release(access);
        return;
    }
    if (access.progress.wrote_directly) {
        note_direct_write(access);
    }
    if (access.kind == Kind::atomic && access.status == Status::ok && access.buffer.data != nullptr) {
        std::memcpy(access.buffer.data, &atomic.previous, access.buffer.length);
    }
    const Rank rank = access.key(Operation::by_peer).peer;
    retire(access);
    start_flushes(rank);
}

bool OneSided::on_access(Peer& peer, const frame::Access& access, Bytes payload) noexcept {
    if ((access.kind != frame::Kind::put && !payload.empty()) || access.atomic > AtomicKind::fetch_xor) {
        return false;
    }
    if (access.kind == frame::Kind::get) {
        transfers_.serve_get(peer, access);
    } else if (access.kind == frame::Kind::atomic) {
        run_atomic(peer, access);
    } else if (access.kind == frame::Kind::flush) {
        outbox_.reply(peer, frame::Fin{.chunk = access.chunk});
    } else {
        std::byte* place = regions_.locate(access.region, access.secret, access.offset, payload.size(), true);
        if (place != nullptr) {
            std::memcpy(place, payload.data(), payload.size());
        }
        if (access.chunk != RecordId{}) {
            const Status status = place != nullptr ? Status::ok : Status::bad_key;
            outbox_.reply(peer, frame::Fin{.status = status, .chunk = access.chunk});
        }
    }
    return true;
}

void OneSided::run_atomic(Peer& peer, const frame::Access& request) noexcept {
    const Atomic atomic{.kind = request.atomic,
                        .operand = request.operand,
                        .expected = request.expected,
                        .is_narrow = request.is_narrow != 0,
                        .asker = &peer,
                        .asker_chunk = request.chunk};
    std::byte* word = regions_.locate(request.region, request.secret, request.offset, width_of(atomic), true);
    if (word == nullptr || reinterpret_cast<uintptr_t>(word) % width_of(atomic) != 0) {
        outbox_.reply(peer, frame::Fin{.status = Status::bad_key, .chunk = request.chunk});
        return;
    }
    const Key& key = *regions_.find(request.region, request.secret);
    // An adapter that has gone for good leaves the CPU as the one executor.
    if (!key.has(Key::adapter_atomics) || !chunker_.network()->runs_atomics_on(key.keys)) {
        const uint64_t previous = run_on_cpu(atomic, word);
        outbox_.reply(peer, frame::Fin{.chunk = request.chunk, .value = previous});
        return;
    }
    // The asker has no connection to this adapter, so this side goes through it on the asker's behalf.
    Operation* proxy = operations_.begin(Kind::atomic, {}, {.peer = host_.own_address().rank}, {});
    if (proxy == nullptr) {
        outbox_.reply(peer, frame::Fin{.status = Status::no_resource, .chunk = request.chunk});
        return;
    }
    proxy->internal = true;
    proxy->peer = peers_.find(proxy->envelope.peer);
    proxy->progress = {};
    aim(proxy->remote, key, request.offset, true);
    proxy->atomic = atomic;
    chunker_.move(*proxy, width_of(atomic));
}

void OneSided::drop_peers() noexcept {
    const auto is_going = [](const Peer* peer) { return peer->is_going; };
    std::erase_if(written_, is_going);
    std::erase_if(flushing_, is_going);
}

}  // namespace tl
