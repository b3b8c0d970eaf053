// One piece of an operation that is too large for a frame, or that acts on a peer's region.
#pragma once

#include "core/protocol/operation.hpp"

namespace tl {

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
        posted,  // the link has a transfer for it, and may touch its memory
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

    // ---- While it is `asked`.
    bool keeps_open = false;   // its sender can be asked for it again
    uint8_t silent_looks = 0;  // at the pins, since its peer last answered
    uint8_t indexed = 0;
    Index older = kNone;
    std::array<KeyRing, 1> rings;
    uint64_t dropped = 0;  // of the bytes that have moved, the last so many found no room

    MatchEnvelope key(Shape /*table*/) const noexcept { return key_for(peer->rank); }

    // The bytes of its operation's buffer that follow those that have moved, into a frame.
    void read_next(std::byte* into, size_t count) const noexcept {
        operation->buffer.read(*peer, offset + moved, into, count);
    }

    Transfer transfer(Transfer::Kind kind, std::byte* local) const noexcept {
        return {.id = id(),
                .kind = kind,
                .remote_key = remote.key,
                .remote_address = remote.address,
                .local = local,
                .length = length};
    }
};

// How a link's transfers use an address.
inline frame::Reach reach_of(const LinkTraits& traits) noexcept {
    return traits.cpu_copies ? frame::Reach::cpu : frame::Reach::adapter;
}

enum class ChunkStep : uint8_t { sent, partly, blocked };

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
