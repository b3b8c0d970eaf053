// One piece of an operation that is too large for a frame, or that acts on a peer's region.
#pragma once

#include "core/protocol/operation.hpp"

namespace tl {

// What one turn may copy or post, so that arrivals and other peers are looked at in between.
inline constexpr uint64_t kBytesPerTurn = 256 * kKiB;

struct Chunk : Slot {
    enum class Role : uint8_t {
        cleared,  // a receive has asked its sender for it
        pull,     // a receive reads it itself, or else has yet to ask for it
        supply,   // a send answers a CTS
        refill,   // a short send's payload goes again
        put,
        get,
        serve,  // answers a peer's get, and has no operation here
        atomic,
        flush,
    };

    enum class Stage : uint8_t {
        queued,  // in its peer's `chunks`, or set aside for the caller
        posted,  // out of the queue, while the link has pieces of it
        asked,   // the peer's frames will end it
    };

    Role role = Role::cleared;
    Stage stage = Stage::queued;
    uint8_t interruptions = 0;
    Operation* operation = nullptr;
    Peer* peer = nullptr;
    uint64_t offset = 0;  // in the operation's buffer
    uint64_t length = 0;
    uint64_t moved = 0;  // in frames
    RecordId partner{};  // the peer's chunk or message that it answers
    Remote remote;       // of its first byte; with no reach, it goes in frames
    std::optional<Pin> pin;
    std::optional<uint64_t> part_at;  // in the peer's chunk, if it supplies only a part of that

    // ---- By transfers. While any piece is in flight, the link may touch its memory, and it cannot end.
    uint64_t posted = 0;
    uint64_t landed = 0;
    uint32_t pieces = 0;
    TransferEnd outcome = TransferEnd::done;  // of the first piece that has failed
    bool is_announced = false;                // its FIN has been sent behind the last piece
    bool is_striped = false;                  // so `landed` need not be its first bytes
    bool was_pinned_ahead = false;            // or that has been tried

    // ---- While it is `asked`.
    bool keeps_open = false;   // its sender can be asked for it again
    uint8_t silent_looks = 0;  // at the pins, since its peer last answered
    uint8_t indexed = 0;
    Index older = kNone;
    std::array<KeyRing, 1> rings;
    uint64_t dropped = 0;  // of the bytes that have moved, the last so many found no room

    MatchPattern key(TableNumber /*table*/) const noexcept { return key_for(peer->rank); }

    // Whether it may overtake long chunks. A flush stays behind the writes that it is for.
    bool may_pass() const noexcept { return length <= kBytesPerTurn && role != Role::flush; }

    // Another process may copy into its memory.
    bool is_open_to_a_process() const noexcept {
        return stage == Stage::asked && role == Role::cleared && remote.reach == frame::Reach::cpu;
    }

    // The bytes of its operation's buffer that follow those that have moved, into a frame.
    void read_next(std::byte* into, size_t count) const noexcept {
        operation->buffer.read(*peer, offset + moved, into, count);
    }

    // For what has not been posted yet. `local` is that of its first byte.
    Transfer transfer(Transfer::Kind kind, std::byte* local) const noexcept {
        return {.id = id(),
                .kind = kind,
                .keys = remote.keys,
                .remote_address = remote.address + posted,
                .local = local + posted,
                .length = length - posted,
                .pin = pin};
    }
};

// For a chunk whose FIN may have arrived. A receiver that has closed did not answer, since it had all that it
// wanted.
inline Status fate_in_doubt(const Peer& lost) noexcept {
    return lost.has_closed ? Status::ok : lost.failure;
}

// How a link's transfers use an address.
inline frame::Reach reach_of(const LinkTraits& traits) noexcept {
    return traits.cpu_copies ? frame::Reach::cpu : frame::Reach::adapter;
}

// Whether registering a message's buffer costs less than copying it, now or over its uses to come.
inline bool pays_to_pin(Link& link, Bytes memory, PinUse use) noexcept {
    return memory.size() >= link.traits().pins_fresh_from || link.outlook(memory, use) != PinOutlook::fresh;
}

// The length of an operation's chunks, unless both sides copy them.
inline uint64_t chunk_size(const Operation& operation) noexcept {
    const LinkTraits& traits = operation.peer->link->traits();
    return operation.remote.reach == frame::Reach::adapter ? std::max(traits.span, traits.chunk)
                                                           : traits.chunk;
}

// The payload of the data frames of so many bytes. The receiver starts to copy one fragment after the sender,
// but each also costs both of them a wait for the other's cache.
inline uint64_t fragment_size(const Peer& peer, uint64_t length) noexcept {
    constexpr uint64_t kFragments = 3;
    constexpr uint64_t kAlignment = 512;
    const Link& link = *peer.link;
    return std::clamp<uint64_t>((length / kFragments + kAlignment) / kAlignment * kAlignment,
                                link.traits().fragment, link.longest_fragment(peer));
}

// After a piece, which costs the processor little, the turn goes on.
enum class ChunkStep : uint8_t { sent, piece, partly, blocked };

// What a protocol that moves its data in chunks decides for itself.
class ChunkProtocol {
public:
    // Makes as many more chunks as the window allows.
    virtual void cut(Operation& operation) noexcept = 0;

    virtual Started start_transfer(Chunk& chunk) noexcept = 0;

    // It must end the chunk, or enqueue it again.
    virtual void transferred(Chunk& chunk) noexcept = 0;

    // For the first chunk of a peer's queue. If it returns `sent`, it has dequeued it.
    virtual ChunkStep send_in_frames(Chunk& chunk) noexcept = 0;

    // No chunk of it is left, and none will be cut.
    virtual void finish(Operation& operation) noexcept = 0;

protected:
    ~ChunkProtocol() = default;
};

}  // namespace tl
