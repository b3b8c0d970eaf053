// Holds what arrives for streams while the caller, who alone may run them, is away.
//
// A whole message is charged to the unexpected budget. A chunk has room reserved before it is asked for, if
// there is any; otherwise its sender keeps the bytes, and what does not fit here is asked for again. So
// silent senders can use up the reservations, but nobody needs one. Chunks take at most twice kRoom.
#pragma once

#include "core/protocol/flow_control.hpp"
#include "core/protocol/operation.hpp"

namespace tl {

class Stash {
public:
    Stash(FlowControl& flow, Counters& counters) : flow_(flow), held_(counters.stashed_bytes) {}

    bool reserve(uint64_t length) noexcept;
    void unreserve(uint64_t length) noexcept { reserved_ -= length; }
    bool has_unreserved_room(uint64_t length) const noexcept { return held_.now + length <= kRoom; }

    // Both return false when memory is exhausted. The caller has made sure of room.
    bool keep_whole(Operation& receive, Bytes payload) noexcept;
    bool keep_piece(Operation& receive, uint64_t offset, Bytes bytes) noexcept;

    // Gives everything to its stream, and calls `written(receive)` after each piece.
    template <typename Written>
    void empty(Written written) noexcept {
        for (const Piece& piece : std::exchange(pieces_, {})) {
            write(piece);
            written(*piece.receive);
        }
    }

private:
    static constexpr uint64_t kRoom = 8 * kMiB;

    struct Piece {
        Operation* receive;
        uint64_t offset;
        bool is_whole;
        std::vector<std::byte> bytes;
    };

    bool add(Operation& receive, uint64_t offset, bool is_whole, Bytes bytes) noexcept;
    void write(const Piece& piece) noexcept;

    uint64_t reserved_ = 0;
    std::vector<Piece> pieces_;
    FlowControl& flow_;
    Gauge& held_;
};

}  // namespace tl
