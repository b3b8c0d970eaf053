// The memory of messages that came before their receives.
//
// A message with its payload is charged to the budget. One without is only a header, outside the budget,
// and its sender holds the send open. A short message whose payload found no room is "starved": the oldest
// of those are fetched again as room returns, so that their senders can go on.
#pragma once

#include "core/protocol/envelope.hpp"
#include "core/protocol/flow_control.hpp"

namespace tl {

struct Message : Slot {
    enum class Content : uint8_t {
        whole,
        header,   // long or synchronous: fetched when matched
        starved,  // fetched when matched, or when there is room
        fetching,
    };

    // Where it is, which says what `older` and `next` chain it to.
    enum class Place : uint8_t { unmatched, for_handler, claimed, matched };

    MatchEnvelope envelope;
    Content content = Content::whole;
    Place place = Place::unmatched;
    frame::Reach reach = frame::Reach::none;
    uint8_t indexed = 0;
    Index older = kNone;
    std::array<KeyRing, kShapes> rings;
    Index older_starved = kNone;
    Index newer_starved = kNone;
    uint64_t length = 0;
    RecordId partner{};  // the send that is still open; once matched while fetching, the receive
    union {
        uint64_t address;    // in the sender, for a header
        std::byte* payload;  // longer than a word
        std::array<std::byte, sizeof(uint64_t)> word;
    };

    std::byte* data() noexcept { return length <= word.size() ? word.data() : payload; }
    Bytes bytes() noexcept { return {data(), length}; }
    bool is_charged() const noexcept { return content == Content::whole || content == Content::fetching; }
};

// The rest of kHeaderCharge is for its keys in the matching tables.
static_assert(sizeof(Message) == 96);

class UnexpectedStore {
public:
    // No link has a higher eager limit.
    static constexpr uint64_t kLongestPayload = kMiB;

    UnexpectedStore(Counters& counters, uint64_t budget, FlowControl& flow);
    UnexpectedStore(const UnexpectedStore&) = delete;
    UnexpectedStore& operator=(const UnexpectedStore&) = delete;
    ~UnexpectedStore();

    // Both return null when memory is exhausted. The caller has made sure of room for a payload.
    Message* keep_whole(const MatchEnvelope& envelope, Bytes payload, RecordId open_send) noexcept;
    Message* keep_header(const MatchEnvelope& envelope, const frame::Rts& rts) noexcept;

    void discard(Message& message) noexcept;

    uint64_t discarded() const noexcept { return discarded_; }

    bool any_starved() const noexcept { return !starved_.empty(); }
    const Message& oldest_starved() const noexcept { return slab_[starved_.oldest()]; }

    // The oldest starved message, now `fetching` and with a buffer, if there is room for it.
    Message* feed_starved() noexcept;

    Slab<Message>& slab() noexcept { return slab_; }

private:
    static constexpr size_t kClasses = std::bit_width(kLongestPayload) + 1;

    bool give_buffer(Message& message) noexcept;
    void take_buffer(Message& message) noexcept;

    Slab<Message> slab_;
    List<&Message::older_starved, &Message::newer_starved> starved_;
    std::array<std::byte*, kClasses> spares_{};  // each begins with a pointer to the next
    uint64_t spare_room_;
    uint64_t discarded_ = 0;
    Counters& counters_;
    FlowControl& flow_;
};

}  // namespace tl
