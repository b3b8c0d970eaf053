// The protocols' wire format: each frame is one of these headers, and for some kinds a payload after it.
// A link adds what it needs to name the sender and keep the order. Ids are the RecordIds of the side that
// issued them, and are only ever looked up, so a stale or invented one finds nothing.
#pragma once

#include <cstring>

#include "core/base/types.hpp"
#include "core/peers/bundle.hpp"
#include "core/peers/link.hpp"

namespace tl::frame {

enum class Kind : uint8_t {
    bundle = static_cast<uint8_t>(bundle::kMark),
    eager,
    rts,
    release,
    credit,
    recall_credit,
    return_credit,
    fetch,
    refill,
    cts,
    data,
    fin,
    put,
    get,
    atomic,
    flush,
    first_segment,
    segment,
    query,
    wide_eager,
    part,
    withdraw,
};

// How the address in a frame may be used.
enum class Reach : uint8_t { none, cpu, adapter };

enum class AtomicKind : uint8_t { fetch_add, swap, compare_swap, fetch_and, fetch_or, fetch_xor };

// A whole message, paid for from the sender's credit. Its send has completed.
struct Eager {
    Kind kind = Kind::eager;
    std::array<uint8_t, 3> unused{};
    uint32_t context = 0;
    uint32_t tag = 0;
};

// Likewise, with a tag of 64 bits or with data beside it.
struct WideEager {
    Kind kind = Kind::wide_eager;
    uint8_t has_data = 0;
    std::array<uint8_t, 2> unused{};
    uint32_t context = 0;
    uint64_t tag = 0;
    uint64_t data = 0;
};

// The start of an eager message that is longer than a frame. The rest follows before any other message.
struct FirstSegment {
    Kind kind : 8 = Kind::first_segment;
    uint32_t length : 22 = 0;
    bool has_data : 1 = false;
    bool avoids_pin : 1 = false;  // the next use of the same buffers may go by RDMA
    uint32_t context = 0;
    uint64_t tag = 0;
    uint64_t data = 0;
};

struct NextSegment {
    Kind kind = Kind::segment;
    std::array<uint8_t, 3> unused{};
};

// Stands for the whole of a bundle, which is passed as its payload.
struct Bundle {};

// A message whose send stays open. If `whole`, the payload follows, but the receiver need not keep it.
struct Rts {
    Kind kind = Kind::rts;
    uint8_t whole = 0;
    uint8_t synchronous : 1 = 0;
    uint8_t confirms : 1 = 0;      // the send stays open for one byte more, until all has arrived
    uint8_t wants_credit : 1 = 0;  // with some, it could have gone as an Eager frame
    uint8_t has_data : 1 = 0;
    uint8_t unused : 4 = 0;
    Reach reach = Reach::none;
    uint32_t context = 0;
    uint64_t tag = 0;
    uint64_t data = 0;
    RecordId send{};
    uint64_t length = 0;
    uint64_t address = 0;  // 0 if the message is in pieces
};

template <typename Header>
std::optional<uint64_t> side_data_of(const Header& header) noexcept {
    return header.has_data ? std::optional<uint64_t>(header.data) : std::nullopt;
}

// Please drop this send's message, unless it has matched.
struct Withdraw {
    Kind kind = Kind::withdraw;
    std::array<uint8_t, 7> unused{};
    RecordId send{};
};

// The receiver no longer needs `bytes` of an open send, which ends when no byte is left.
struct Release {
    Kind kind = Kind::release;
    uint8_t is_withdrawn = 0;
    std::array<uint8_t, 6> unused{};
    RecordId send{};
    uint64_t bytes = 0;
};

// credit: use `bytes` more of my budget. recall_credit: you seem idle. return_credit: take `bytes` back.
struct Credit {
    Kind kind = Kind::credit;
    std::array<uint8_t, 3> unused{};
    uint32_t bytes = 0;
};

// fetch: I may have room now for the payload that I dropped. refill: here it is. The send stays open.
struct Refill {
    Kind kind = Kind::fetch;
    std::array<uint8_t, 7> unused{};
    RecordId send{};
    RecordId message{};
};

// Asks for one chunk of an open send: written to `address` and reported by a FIN, or in Data frames.
struct Cts {
    Kind kind = Kind::cts;
    Reach reach = Reach::none;
    uint8_t takes_lead = 0;  // the chunk starts with the send's lead, so only the rest is asked for
    uint8_t keeps_open = 0;  // the bytes may be asked for again, until a Release
    RemoteKeys keys;
    uint32_t unused = 0;
    RecordId send{};
    RecordId chunk{};
    uint64_t offset = 0;
    uint64_t length = 0;
    uint64_t address = 0;
};

// The next bytes of a chunk. If it names none, they are the lead of the latest RTS.
struct Data {
    Kind kind = Kind::data;
    std::array<uint8_t, 7> unused{};
    RecordId chunk{};
};

// Bytes of a chunk that lie in several pieces at their sender, and so come in any order. They follow, or else
// they have been written. The chunk ends when none is missing.
struct Part {
    Kind kind = Kind::part;
    std::array<uint8_t, 7> unused{};
    RecordId chunk{};
    uint64_t offset = 0;
    uint64_t length = 0;
};

// Ends a chunk that Data frames do not.
struct Fin {
    Kind kind = Kind::fin;
    std::array<uint8_t, 3> unused{};
    Status status = Status::ok;
    RecordId chunk{};
    uint64_t value = 0;
};

// The connection broke with a write and its FIN in flight. A FIN for `asker` answers, whose value is 1 if
// `chunk` is still wanted. Only then may it be written again.
struct Query {
    Kind kind = Kind::query;
    std::array<uint8_t, 7> unused{};
    RecordId chunk{};
    RecordId asker{};
};

// put (with a payload), get, atomic or flush, for the region's owner to run. Only a chunk's last put frame
// names the chunk, and only that one is answered.
struct Access {
    Kind kind = Kind::put;
    AtomicKind atomic = AtomicKind::fetch_add;
    uint8_t is_narrow = 0;  // an atomic of 32 bits
    uint8_t unused = 0;
    uint32_t secret = 0;
    RecordId region{};
    RecordId chunk{};
    uint64_t offset = 0;
    uint64_t operand = 0;  // for a get, its length
    uint64_t expected = 0;
};

static_assert(sizeof(Eager) == kEagerHeaderSize && sizeof(Rts) == kMaxHeaderSize && sizeof(Release) == 24);
static_assert(sizeof(Credit) == 8 && sizeof(Refill) == 24 && sizeof(Cts) == 72);
static_assert(sizeof(Data) == 16 && sizeof(Fin) == 24 && sizeof(Access) == kMaxHeaderSize);
static_assert(sizeof(WideEager) == 24 && sizeof(Part) == 32 && sizeof(Withdraw) == 16);
static_assert(sizeof(FirstSegment) == 24 && sizeof(NextSegment) == 4 && sizeof(Query) == 24);

namespace detail {

template <typename Header, bool HasPayload, typename Receiver>
[[gnu::always_inline]] inline bool decode_as(Bytes frame, Receiver& receiver) noexcept {
    if (HasPayload ? frame.size() < sizeof(Header) : frame.size() != sizeof(Header)) [[unlikely]] {
        return false;
    }
    Header header;
    std::memcpy(static_cast<void*>(&header), frame.data(), sizeof header);
    if constexpr (HasPayload) {
        return receiver(header, frame.subspan(sizeof header));
    } else {
        return receiver(header);
    }
}

template <typename Receiver>
[[gnu::noinline]] bool decode_other(Bytes frame, Receiver receiver) noexcept {
    if (frame.empty()) {
        return false;
    }
    switch (static_cast<Kind>(frame[0])) {
        case Kind::bundle:
            return receiver(Bundle{}, frame);
        case Kind::wide_eager:
            return decode_as<WideEager, true>(frame, receiver);
        case Kind::part:
            return decode_as<Part, true>(frame, receiver);
        case Kind::withdraw:
            return decode_as<Withdraw, false>(frame, receiver);
        case Kind::first_segment:
            return decode_as<FirstSegment, true>(frame, receiver);
        case Kind::segment:
            return decode_as<NextSegment, true>(frame, receiver);
        case Kind::query:
            return decode_as<Query, false>(frame, receiver);
        case Kind::rts:
            return decode_as<Rts, true>(frame, receiver);
        case Kind::release:
            return decode_as<Release, false>(frame, receiver);
        case Kind::credit:
        case Kind::recall_credit:
        case Kind::return_credit:
            return decode_as<Credit, false>(frame, receiver);
        case Kind::fetch:
        case Kind::refill:
            return decode_as<Refill, true>(frame, receiver);
        case Kind::cts:
            return decode_as<Cts, false>(frame, receiver);
        case Kind::data:
            return decode_as<Data, true>(frame, receiver);
        case Kind::fin:
            return decode_as<Fin, false>(frame, receiver);
        case Kind::put:
        case Kind::get:
        case Kind::atomic:
        case Kind::flush:
            return decode_as<Access, true>(frame, receiver);
        default:
            return false;
    }
}

}  // namespace detail

// Most frames are these, so the receiver reads them ahead of the decoder.
inline bool is_short_eager(Bytes frame) noexcept {
    return frame.size() - sizeof(Eager) <= kShortPayload && static_cast<Kind>(frame[0]) == Kind::eager;
}

inline uint32_t field_at(Bytes frame, size_t offset) noexcept {
    uint32_t field = 0;
    std::memcpy(&field, frame.data() + offset, sizeof field);
    return field;
}

// The one decoder. Calls receiver(header) or receiver(header, payload) and returns its answer, or false if
// the kind is unknown or the length wrong.
template <typename Receiver>
[[gnu::always_inline]] inline bool decode(Bytes frame, Receiver receiver) noexcept {
    if (frame.size() >= sizeof(Eager) && static_cast<Kind>(frame[0]) == Kind::eager) [[likely]] {
        return detail::decode_as<Eager, true>(frame, receiver);
    }
    return detail::decode_other(frame, receiver);
}

// Sends a header and `length` bytes that `fill` writes after it. False if the link has no room.
template <typename Header, typename Fill>
[[gnu::always_inline]] inline bool emit(Peer& peer, const Header& header, size_t length, Fill fill) noexcept {
    Link& link = *peer.link;
    std::byte* room = link.reserve(peer, sizeof header + length);
    if (room == nullptr) [[unlikely]] {
        return false;
    }
    if (length != 0) {
        fill(room + sizeof header);
    }
    // Last, because a neighbour that polls its line takes that back as soon as it can.
    std::memcpy(room, &header, sizeof header);
    link.commit(peer, sizeof header + length);
    return true;
}

template <typename Header>
bool emit(Peer& peer, const Header& header) noexcept {
    return emit(peer, header, 0, [](std::byte*) {});
}

[[gnu::always_inline]] inline bool emit_short(Peer& peer, uint32_t context, uint32_t tag,
                                              Bytes payload) noexcept {
    static_assert(offsetof(Eager, context) == 4 && offsetof(Eager, tag) == 8);
    return peer.link->send_short(peer, static_cast<uint32_t>(Kind::eager), uint64_t{tag} << 32 | context,
                                 payload);
}

}  // namespace tl::frame
