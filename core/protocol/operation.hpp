// The record of an accepted operation, and the table that hands out its completion under its WRID.
// A record is completed once, and is free again when the caller has collected that completion.
#pragma once

#include <cstring>

#include "core/base/copy.hpp"
#include "core/peers/peer.hpp"
#include "core/protocol/frame.hpp"
#include "core/protocol/layout.hpp"
#include "core/protocol/matching.hpp"

namespace tl {

// The caller's side of an operation: contiguous bytes, or a stream.
struct Buffer {
    std::byte* data = nullptr;
    const Stream* stream = nullptr;
    uint64_t length = 0;

    const Layout* layout() const noexcept { return Layout::behind(stream); }
    bool needs_caller() const noexcept { return stream != nullptr && layout() == nullptr; }

    // Unless it needs the caller.
    std::byte* at(uint64_t offset) const noexcept {
        return stream == nullptr ? data + offset : layout()->address_of(offset);
    }

    // Into room that the peer's link has reserved.
    [[gnu::always_inline]] void read(Peer& to, uint64_t offset, std::byte* into,
                                     size_t count) const noexcept {
        if (stream != nullptr) [[unlikely]] {
            stream->copy(stream->state, offset, into, count);
        } else if (count < kBulkCopyFrom) [[likely]] {
            copy_bytes(into, data + offset, count);
        } else {
            to.link->fill(to, into, {data + offset, count});
        }
    }

    [[gnu::always_inline]] void write(uint64_t offset, Bytes bytes) const noexcept {
        if (bytes.empty()) {
            return;
        }
        if (stream == nullptr) [[likely]] {
            copy_bytes(data + offset, bytes.data(), bytes.size());
        } else {
            stream->copy(stream->state, offset, const_cast<std::byte*>(bytes.data()), bytes.size());
        }
    }
};

// The public tl_completion.
struct Completion {
    Wrid wrid{};
    uint64_t length = 0;
    Status status = Status::ok;
    Rank peer{};
    uint32_t context = 0;
    uint32_t tag = 0;
};

// The public tl_header.
struct Description {
    MatchEnvelope envelope;
    uint64_t ignore = 0;
    uint64_t data = 0;
    uint64_t length = 0;
    RecordId handle{};
    uint64_t has_data = 0;

    void describe(const MatchEnvelope& of_message, SideData its_data, uint64_t its_length) noexcept {
        *this = {of_message, ignore, its_data.value_or(0), its_length, {}, its_data ? 1U : 0U};
    }
};

// The far side of an operation that moves in chunks.
struct Remote {
    RecordId id{};  // the open send, or the region
    uint64_t address = 0;
    uint64_t offset = 0;  // into the region
    RemoteKeys keys;
    uint32_t secret = 0;
    frame::Reach reach = frame::Reach::none;
};

struct Atomic {
    frame::AtomicKind kind = frame::AtomicKind::fetch_add;
    uint64_t operand = 0;
    uint64_t expected = 0;
    bool is_narrow = false;  // of 32 bits
    uint64_t previous = 0;
    uint64_t guess = 0;     // of the word, where an adapter runs it as a compare-and-swap
    Peer* asker = nullptr;  // set if this endpoint runs it for a peer, whose chunk is `asker_chunk`
    RecordId asker_chunk{};
};

constexpr MatchPattern key_for(Wrid wrid) noexcept {
    return {.tag = static_cast<uint64_t>(wrid)};
}

struct Operation : Slot {
    enum Table : TableNumber { by_pattern, by_peer, by_wrid, tables };

    enum class Kind : uint8_t { send, receive, put, get, atomic, flush, news };

    enum class Stage : uint8_t {
        queued,  // a send whose header has not left, in its peer's `headers`
        open,    // a send that its receiver has not yet released
        posted,  // a receive in the posted queue
        behind,  // a flush that waits for earlier operations
        moving,  // in chunks
        complete,
    };

    Kind kind = Kind::send;
    Stage stage = Stage::complete;
    uint8_t indexed = 0;
    bool internal = false;    // the library's own: completing it tells the caller nothing
    bool has_extras = false;  // it owns its buffer's layout, if any, and a receive has a description
    Wrid wrid{};
    uint64_t reported_length = 0;
    Status status = Status::ok;
    MatchEnvelope envelope;
    uint64_t care = kWholeTag;  // a posted receive's
    Buffer buffer;
    Peer* peer = nullptr;  // null for a posted receive, and for a flush of all peers

    // ---- In one list at most: the posted receives, the open sends or the pending accesses.
    Index older = kNone;
    std::array<KeyRing, tables> rings;
    uint64_t age = 0;

    // ---- Set only when the operation outlives its first frame.
    struct Progress {
        uint64_t front = 0;  // [front, back) is not yet in any chunk
        uint64_t back = 0;
        uint64_t unreleased = 0;  // a send: bytes still needed; a receive: bytes that it has yet to release
        uint32_t chunks = 0;      // the operation cannot end before they have
        uint32_t stashed = 0;     // pieces kept for a stream until the caller is back; likewise
        uint32_t lead = 0;        // a send: bytes that followed its RTS unasked
        uint32_t segmented = 0;   // a send: bytes that have left in segments
        bool is_alone = false;    // a send: nothing else was under way when it was made
        bool prefers_eager = false;       // a send above the eager limit
        bool avoids_pin = false;          // likewise
        bool takes_lead = false;          // a receive: its RTS has only just arrived
        std::optional<uint8_t> timed_as;  // a receive: its class in the CopyChoice
        bool awaits_release =
            false;  // an empty send that was fetched again, and has no bytes to stay open for
        bool pulling = false;
        bool pulls_all = false;  // a receive: if it goes directly, its sender copies none of it
        bool synchronous = false;
        bool confirms = false;  // a send: it stays open for one byte more, which stands for its arrival
        bool notifies = false;
        bool flushes_all = false;     // its envelope may come to name a peer that has failed it
        bool wrote_directly = false;  // by RDMA, whose acknowledgement can come before the data is visible
    } progress;
    uint64_t message_length = 0;  // of a truncated message
    uint32_t seen_waiting = 0;    // the generation that the last liveness round found here
    SideData data;                // a send's; a receive's only with a description
    Description* description = nullptr;
    Remote remote;
    Atomic atomic;

    // What a send's receiver must account for.
    uint64_t open_bytes() const noexcept { return buffer.length + (progress.confirms ? 1 : 0); }

    bool is_flush_of_all() const noexcept { return kind == Kind::flush && progress.flushes_all; }

    // A receive that leaves its message with the sender, and so may be given up at any time.
    bool is_copy() const noexcept { return kind == Kind::receive && internal; }

    MatchPattern key(TableNumber table) const noexcept {
        if (table == by_pattern) {
            return with_wildcards(envelope, {false, care});
        }
        return table == by_wrid ? key_for(wrid) : key_for(is_flush_of_all() ? kAnyRank : envelope.peer);
    }
};

using OperationList = MatchList<Operation, Operation::tables>;

class Operations {
public:
    Operations() = default;
    Operations(const Operations&) = delete;
    Operations& operator=(const Operations&) = delete;
    ~Operations() {
        slab_.for_each([](const Operation& abandoned) { free_layout(abandoned); });
    }

    // Null when memory is exhausted.
    Operation* begin(Operation::Kind kind, Wrid wrid, const MatchEnvelope& envelope,
                     const Buffer& buffer) noexcept {
        Operation* operation = slab_.acquire();
        return operation == nullptr ? nullptr : &prepare(*operation, kind, wrid, envelope, buffer);
    }

    Operation& begin_in_spare(Operation::Kind kind, Wrid wrid, const MatchEnvelope& envelope,
                              const Buffer& buffer) noexcept {
        return prepare(slab_.acquire_spare(), kind, wrid, envelope, buffer);
    }

    void complete(Operation& operation) noexcept {
        operation.stage = Operation::Stage::complete;
        if (!operation.internal) [[likely]] {
            completed_.push(slab_, operation);
        }
    }

    void fail(Operation& operation, Status status) noexcept {
        operation.status = status;
        operation.reported_length = 0;
        complete(operation);
    }

    bool any_completed() const noexcept { return !completed_.empty(); }

    // Frees up to `out.size()` completed operations, and shows each that failed to `explain` first.
    template <typename Explain>
    size_t collect(std::span<Completion> out, Explain explain) noexcept {
        size_t count = 0;
        while (any_completed() && count < out.size()) {
            Operation& operation = completed_.pop(slab_);
            const MatchEnvelope& envelope = operation.envelope;
            out[count++] = {operation.wrid, operation.reported_length, operation.status,
                            envelope.peer,  envelope.context,          static_cast<uint32_t>(envelope.tag)};
            if (operation.has_extras) [[unlikely]] {
                hand_over_extras(operation);
            }
            if (operation.status != Status::ok) [[unlikely]] {
                explain(operation);
            }
            slab_.release(operation);
        }
        return count;
    }

    template <typename Visit>
    void for_each_pending(Visit visit) const {
        slab_.for_each([&](Operation& operation) {
            if (operation.stage != Operation::Stage::complete) {
                visit(operation);
            }
        });
    }

    OperationList& open_sends() noexcept { return open_sends_; }

    Slab<Operation>& slab() noexcept { return slab_; }
    const Slab<Operation>& slab() const noexcept { return slab_; }

private:
    static void free_layout(const Operation& operation) noexcept {
        if (operation.has_extras) {
            delete operation.buffer.layout();
        }
    }

    [[gnu::noinline]] static void hand_over_extras(const Operation& operation) noexcept {
        if (operation.kind == Operation::Kind::receive) {
            const bool is_cut = operation.status == Status::truncated;
            operation.description->describe(operation.envelope, operation.data,
                                            is_cut ? operation.message_length : operation.reported_length);
        }
        free_layout(operation);
    }

    static Operation& prepare(Operation& operation, Operation::Kind kind, Wrid wrid,
                              const MatchEnvelope& envelope, const Buffer& buffer) noexcept {
        operation.kind = kind;
        operation.internal = false;
        operation.has_extras = false;
        operation.wrid = wrid;
        operation.status = Status::ok;
        operation.envelope = envelope;
        operation.buffer = buffer;
        operation.peer = nullptr;
        return operation;
    }

    Slab<Operation> slab_;
    Queue completed_;
    OperationList open_sends_{slab_};
};

}  // namespace tl
