// What the network adds to the protocols' bytes: the header of a frame, and the control messages by which two
// endpoints connect, ask after each other and part. docs/network.md draws them.
#pragma once

#include <cstring>
#include <optional>

#include "core/peers/link.hpp"

namespace tl::network {

// Numbers one direction's frames between two endpoints, whatever link carries them.
enum class Sequence : uint32_t {};

// Just under the wrap, so that every run crosses it.
inline constexpr Sequence kFirstSequence{UINT32_MAX - 20};

constexpr Sequence after(Sequence sequence) noexcept {
    return Sequence{static_cast<uint32_t>(sequence) + 1};
}

// Negative if `to` comes before `from`.
constexpr int32_t distance(Sequence from, Sequence to) noexcept {
    return static_cast<int32_t>(static_cast<uint32_t>(to) - static_cast<uint32_t>(from));
}

struct FrameHeader {
    Rank sender{};
    uint32_t token = 0;
    Sequence sequence{};
};
static_assert(sizeof(FrameHeader) == 12);

// The same in both directions. It covers the receiver too, because a queue's number outlives its process.
uint32_t token_between(uint64_t key, const AddressHead& one, const AddressHead& other) noexcept;

// With the job's key or the join key, whichever the two share.
uint32_t token_towards(const LinkHost& host, const AddressHead& other) noexcept;

// What `from` calls itself in packets to `to`: its rank, or to a guest an alias, which is no rank.
Rank sender_name(const AddressHead& from, const AddressHead& to) noexcept;

constexpr bool is_alias(Rank sender) noexcept {
    return number(sender) >> 31 != 0;
}

// Why an endpoint will have nothing to do with another.
enum class Rebuff : uint8_t { given_up, restarted, wrong_key };

// Retained frames and receive buffers come in these sizes, header included. They are part of the wire
// version, since a frame that is longer than its buffer breaks the connection.
inline constexpr size_t kEagerLimit = 8 * kKiB;
inline constexpr size_t kSizeClasses = 3;
inline constexpr std::array<uint32_t, kSizeClasses> kClassSize{256, 2 * kKiB + 64, kEagerLimit + 64};
inline constexpr size_t kLargestClass = kSizeClasses - 1;
static_assert(sizeof(FrameHeader) + kMaxHeaderSize + kEagerLimit <= kClassSize[kLargestClass]);

constexpr size_t class_of(size_t length) noexcept {
    if (length <= kClassSize[0]) [[likely]] {
        return 0;
    }
    return length <= kClassSize[1] ? 1 : 2;
}

// What Link::send_short makes.
inline constexpr size_t kLongestShortFrame = sizeof(FrameHeader) + kEagerHeaderSize + kShortPayload;

// An eager buffer takes frames with payloads of up to kMostBuffered, and ud takes those over after a break.
inline constexpr size_t kEagerBufferSize = 256 * kKiB;
inline constexpr size_t kLongestFrame = sizeof(FrameHeader) + kMaxHeaderSize + Settings::kMostBuffered;

// The most frames in an eager buffer at one time.
inline constexpr uint32_t kEagerBufferFrames = 128;

// Follows the write of a frame into an eager buffer, and travels in its place.
struct Notice {
    Rank mark = kAnyRank;  // where a frame names its sender
    FrameHeader header;
    uint32_t offset = 0;
    uint32_t length = 0;
};
static_assert(sizeof(Notice) == 24);

// One end of a connection. The first packet's number is random, and so tells a reused queue pair's lives
// apart.
struct QueuePairEnd {
    uint32_t number = 0;
    uint32_t first_packet = 0;

    explicit operator bool() const noexcept { return number != 0; }
    bool operator==(const QueuePairEnd&) const = default;
};

enum class ControlKind : uint8_t {
    // Handshakes. `epoch` is always the sender-of-frames' own, and rises with each new request.
    request,   // let me send to you from `own`; `other` is the far end that it is connected to, if any
    accept,    // `own` is the receiving end, `pools` the queues to address, and `remote_key` for flushes
    busy,      // no room now
    unable,    // the device refused
    stale,     // the request's `other` no longer exists
    release,   // the queue pair `own` is gone
    released,  // the answer to that
    leave,     // please release the queue pair `other`

    // Eager buffers. `epoch` numbers a loan, and the borrower never uses a number again.
    borrow,     // lend me a buffer, or tell me of its state again
    lend,       // it is at `address` with `remote_key`, and I have taken the frames before `end`
    recall,     // please give it back
    give_back,  // no frame from `end` on is in it

    // Liveness and parting.
    keepalive,  // if `weight` is 1: I know revision `epoch` of your address, and retain no frame before `end`
    keepalive_ack,  // likewise
    announcement,   // my address travels with this message, since it has changed
    inquiry,        // does `process`, which is rank `subject` on your host, live?
    verdict,
    forsaken,  // I have given you up, and will answer nothing else
    goodbye,   // `end` follows my last frame
    farewell,
};

// Every control message may be lost, doubled or late. Fields that a kind does not name are zero.
struct ControlMessage {
    ControlKind kind = ControlKind::keepalive;
    LinkKind link = LinkKind::shm;  // request: xrc or rc
    os::Life life = os::Life::alive;

    // request: how much traffic waits for it, or 0 if the sender has no other way. release: 1 if it was cut
    // off. unable: 1 if the cause may pass. forsaken: a Rebuff.
    uint8_t weight = 0;

    uint32_t epoch = 0;
    QueuePairEnd own;
    QueuePairEnd other;
    std::array<uint32_t, kSizeClasses> pools{};
    Sequence end{};
    Rank subject{};
    uint32_t remote_key = 0;
    uint64_t address = 0;
    os::ProcessId process;

    bool is_handshake() const noexcept { return kind < ControlKind::borrow; }
    bool is_liveness() const noexcept { return kind >= ControlKind::keepalive && !is_parting(); }
    bool is_parting() const noexcept { return kind >= ControlKind::forsaken; }
};
static_assert(sizeof(ControlMessage) == 72 && std::has_unique_object_representations_v<ControlMessage>);

// Empty unless `bytes` are exactly one control message with every enumeration in range.
std::optional<ControlMessage> decode_control(Bytes bytes) noexcept;

// A wire structure as it travels, and the one that `bytes` start with. They must be long enough.
template <typename Value>
Bytes bytes_of(const Value& value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

template <typename Value>
Value value_in(Bytes bytes) noexcept {
    Value value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    return value;
}

}  // namespace tl::network
