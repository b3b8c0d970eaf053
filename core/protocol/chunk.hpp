// One piece of an operation that is too large for a frame, or that acts on a peer's region.
#pragma once

#include "core/protocol/operation.hpp"

namespace tl {

struct Chunk : Slot {
    enum class Role : uint8_t {
        cleared,  // a receive has asked its sender for it
        pull,     // a receive reads it itself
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
};

}  // namespace tl
