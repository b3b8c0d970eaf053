// What travels on iWARP besides frames: the private data of rdma_cm, and notes. There are no datagrams, so
// control messages ride in notes.
#pragma once

#include "core/network/wire.hpp"

namespace tl::iwarp {

// With a request for a connection.
struct Hello {
    Rank sender{};
    uint32_t token = 0;
    uint32_t address_length = 0;
    std::array<std::byte, 164> address{};  // enough for the one port of an endpoint on iWARP

    Bytes address_bytes() const noexcept {
        return Bytes(address).first(std::min<size_t>(address_length, address.size()));
    }
};
static_assert(sizeof(Hello) == 176);

// With a rejection. One without it does not come from the peer: nobody of the job listens there any more.
struct Rejection {
    enum class Cause : uint32_t { forsaken, restarted, wrong_key, busy };  // first each Rebuff

    uint32_t token = 0;
    Cause cause = Cause::busy;
};

// The fields of a control message of liveness or parting.
struct ShortControl {
    network::ControlKind kind = network::ControlKind::keepalive;
    os::Life life = os::Life::alive;
    uint16_t reserved = 0;
    uint32_t end_or_subject = 0;
    os::ProcessId process;

    static ShortControl of(const network::ControlMessage& control) noexcept {
        const bool is_goodbye = control.kind == network::ControlKind::goodbye;
        return {.kind = control.kind,
                .life = control.life,
                .end_or_subject = is_goodbye ? static_cast<uint32_t>(control.end) : number(control.subject),
                .process = control.process};
    }

    // Empty if it is out of range.
    std::optional<network::ControlMessage> in_full() const noexcept {
        const network::ControlMessage control{.kind = kind,
                                              .life = life,
                                              .end = network::Sequence{end_or_subject},
                                              .subject = Rank{end_or_subject},
                                              .process = process};
        return kind < network::ControlKind::keepalive ? std::nullopt
                                                      : network::decode_control(network::bytes_of(control));
    }

    bool operator==(const ShortControl&) const = default;
};

// Its counts run from the connection's start, and wrap.
struct Note {
    static constexpr uint32_t kAnswerNow = 1;
    static constexpr uint32_t kLeaving = 2;  // its sender has nothing in flight, and will start nothing more
    static constexpr uint32_t kHasControl = 4;
    static constexpr uint32_t kBacklog = 8;  // frames wait at its sender, which will say when none do

    Rank mark = kAnyRank;  // where a frame has its sender
    uint32_t flags = 0;
    uint32_t limit = 0;   // the messages that its receiver may have sent in all
    uint32_t frames = 0;  // those that its sender has received
    ShortControl control;
};
static_assert(sizeof(Note) == 40 && std::has_unique_object_representations_v<Note>);

// The value that `bytes` start with, if they are long enough.
template <typename Value>
std::optional<Value> read_prefix(Bytes bytes) noexcept {
    return bytes.size() < sizeof(Value) ? std::nullopt : std::optional(network::value_in<Value>(bytes));
}

}  // namespace tl::iwarp
