// What travels on a TCP connection: a hello, its answer, and then records in both directions. docs/tcp.md
// draws them.
#pragma once

#include "core/network/wire.hpp"

namespace tl::tcp {

using network::bytes_of;
using network::value_in;

// They differ, so that a socket which has connected to itself does not take its hello for an answer.
inline constexpr uint32_t kHelloMagic = 0x3f4b5254;   // "TRK?"
inline constexpr uint32_t kAnswerMagic = 0x214b5254;  // "TRK!"

struct CallerHello {
    uint32_t magic = kHelloMagic;
    uint32_t address_length = 0;
    uint64_t secret = 0;  // from the address of the side that is called
    Rank sender{};
    uint32_t token = 0;
    std::array<std::byte, 256> address{};

    Bytes address_bytes() const noexcept {
        return Bytes(address).first(std::min<size_t>(address_length, address.size()));
    }
};
static_assert(sizeof(CallerHello) == 280 && kLongestAddress <= sizeof CallerHello::address);

enum class Admittance : uint32_t {
    welcome,
    busy,       // there is no room now, or the other side's call goes first
    forsaken,   // the caller has been given up
    restarted,  // another process has the caller's rank
    wrong_key,  // the two have different join keys
    stranger,   // the secret is not this listener's
};

constexpr Admittance admittance_for(network::Rebuff why) noexcept {
    return static_cast<Admittance>(static_cast<uint32_t>(Admittance::forsaken) + static_cast<uint32_t>(why));
}
static_assert(admittance_for(network::Rebuff::wrong_key) == Admittance::wrong_key);

struct CalleeAnswer {
    uint32_t magic = kAnswerMagic;
    Admittance admittance = Admittance::welcome;
    uint32_t token = 0;  // the hello's
};
static_assert(sizeof(CalleeAnswer) == 12);

// A hello or an answer that arrives in parts. Nothing behind it is read.
template <typename Message>
class Greeting {
public:
    std::span<std::byte> missing() noexcept {
        return std::as_writable_bytes(std::span(&message_, 1)).subspan(filled_);
    }
    void add(size_t bytes) noexcept { filled_ += bytes; }

    bool is_junk() const noexcept { return message_.magic != Message().magic; }
    const Message* whole() const noexcept { return filled_ == sizeof message_ ? &message_ : nullptr; }

private:
    Message message_;  // what has not come yet keeps its default, so that part of the magic number will do
    size_t filled_ = 0;
};

enum class RecordKind : uint8_t {
    note,     // nothing but its head
    frame,    // a whole frame follows
    control,  // a control message follows, and behind an announcement its sender's address

    // Requests, which are served and end in order.
    write,  // a target follows, and the payload
    read,   // a target follows
    flush,

    // For the oldest request that has not ended.
    data,     // the payload of a read follows
    refusal,  // its key or range is wrong. This is its sender's last record
};

struct RecordHead {
    static constexpr uint8_t kAcknowledges = 1;  // `acknowledged` is the last frame that has come this way
    static constexpr uint8_t kAnswerNow = 2;
    static constexpr uint8_t kLeaving = 4;  // its sender has nothing in flight, and will start nothing more
    static constexpr uint8_t kAllFlags = 7;

    RecordKind kind = RecordKind::note;
    uint8_t flags = 0;
    uint16_t served = 0;  // at least so many requests, from the connection's start; it wraps
    uint32_t length = 0;  // of what follows, without a target; or of what a read asks for
    network::Sequence acknowledged{};
};
static_assert(sizeof(RecordHead) == 12);

struct [[gnu::packed]] RecordTarget {
    uint32_t key = 0;
    uint64_t address = 0;
};
static_assert(sizeof(RecordTarget) == 12);

inline constexpr uint32_t kLongestPiece = 256 * kKiB;
inline constexpr uint32_t kMostRequests = 64;  // that have not ended

inline constexpr size_t kLongestControl = sizeof(network::ControlMessage) + kLongestAddress;
inline constexpr size_t kLongestBody = network::kClassSize[network::kLargestClass];

constexpr bool has_target(RecordKind kind) noexcept {
    return kind == RecordKind::write || kind == RecordKind::read;
}

constexpr bool has_payload(RecordKind kind) noexcept {
    return kind == RecordKind::write || kind == RecordKind::data;
}

// The bytes between the head and any payload. Empty if the head makes no sense.
constexpr std::optional<size_t> body_size(const RecordHead& head) noexcept {
    const auto if_length_in = [&](size_t least, size_t most, size_t size) {
        const bool is_valid =
            head.length >= least && head.length <= most && head.flags <= RecordHead::kAllFlags;
        return is_valid ? std::optional(size) : std::nullopt;
    };
    switch (head.kind) {
        case RecordKind::frame:
            return if_length_in(sizeof(network::FrameHeader) + 1, kLongestBody, head.length);
        case RecordKind::control:
            return if_length_in(sizeof(network::ControlMessage), kLongestControl, head.length);
        case RecordKind::write:
        case RecordKind::read:
            return if_length_in(0, kLongestPiece, sizeof(RecordTarget));
        case RecordKind::data:
            return if_length_in(0, kLongestPiece, 0);
        case RecordKind::note:
        case RecordKind::flush:
        case RecordKind::refusal:
            return if_length_in(0, 0, 0);
    }
    return std::nullopt;
}

}  // namespace tl::tcp
