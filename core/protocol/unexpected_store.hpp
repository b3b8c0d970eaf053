// The memory of messages that came before their receives.
//
// A message with its payload is charged to the budget. One without is only a header, outside the budget,
// and its sender holds the send open. A short message whose payload found no room is "starved", and is
// fetched again as room returns, so that its sender can go on.
#pragma once

#include "core/protocol/flow_control.hpp"
#include "core/protocol/matching.hpp"

namespace tl {

struct Message : Slot {
    enum class Content : uint8_t {
        whole,
        header,    // long or synchronous: fetched when matched
        starved,   // fetched when matched, or when there is room
        fetching,  // starved, and its sender has been asked for the payload
        lost,      // with its sender
    };

    // After the tables for matching comes one of the messages whose payloads are with their senders.
    static constexpr TableNumber kBySender = kShapes;

    enum class Place : uint8_t { unmatched, for_handler, claimed };

    Content content = Content::whole;
    Place place = Place::unmatched;
    frame::Reach reach : 6 = frame::Reach::none;
    bool has_side_data : 1 = false;
    bool confirms : 1 = false;  // as in its RTS
    uint8_t indexed = 0;
    MatchEnvelope envelope;
    Index older = kNone;
    std::array<KeyRing, kShapes + 1> rings;
    uint64_t length = 0;
    uint64_t side_word = 0;
    RecordId partner{};  // the send that is still open
    union {
        uint64_t address;    // in the sender, for a header
        std::byte* payload;  // longer than a word
        std::array<std::byte, sizeof(uint64_t)> word;
    };

    std::byte* data() noexcept { return length <= word.size() ? word.data() : payload; }
    Bytes bytes() noexcept { return {data(), length}; }
    bool is_whole() const noexcept { return content == Content::whole; }

    SideData side_data() const noexcept { return has_side_data ? SideData(side_word) : std::nullopt; }
    void set_side_data(SideData side) noexcept {
        has_side_data = side.has_value();
        side_word = side.value_or(0);
    }

    // What lets its send end.
    frame::Release release() const noexcept {
        return {.send = partner, .bytes = length + (confirms ? 1 : 0)};
    }

    static MatchPattern sender_key(Rank sender, bool starved) noexcept { return {sender, starved ? 1U : 0U}; }

    MatchPattern key(TableNumber table, MatchShape shape) const noexcept {
        return table == kBySender ? sender_key(envelope.peer, content == Content::starved)
                                  : with_wildcards(envelope, shape);
    }
};

// The rest of kHeaderCharge is for its keys in the matching tables.
static_assert(sizeof(Message) == 112);

class UnexpectedStore {
public:
    // No link has a higher eager limit.
    static constexpr uint64_t kLongestPayload = kMiB;

    UnexpectedStore(Counters& counters, uint64_t budget, FlowControl& flow);
    UnexpectedStore(const UnexpectedStore&) = delete;
    UnexpectedStore& operator=(const UnexpectedStore&) = delete;
    ~UnexpectedStore();

    // These return null when memory is exhausted. The caller has made sure of room for a payload. A blank
    // message is a whole one whose bytes the caller fills in.
    Message* keep_blank(const MatchEnvelope& envelope, uint64_t length) noexcept;
    Message* keep_whole(const MatchEnvelope& envelope, Bytes payload, SideData data = {}) noexcept;
    Message* keep_header(const MatchEnvelope& envelope, const frame::Rts& rts) noexcept;

    void discard(Message& message) noexcept;

    uint64_t discarded() const noexcept { return discarded_; }

    // For a message that is not whole. When memory is exhausted they return false, and leave it `lost` and
    // as it was, respectively.
    bool change(Message& message, Message::Content content) noexcept;
    bool fill(Message& message, Bytes payload) noexcept;

    Message* oldest_starved(Rank sender) const noexcept {
        return by_sender_.oldest(Message::sender_key(sender, true));
    }

    // One that is neither whole nor lost.
    Message* any_incomplete(Rank sender) const noexcept;

    Slab<Message>& slab() noexcept { return slab_; }

private:
    static constexpr size_t kClasses = std::bit_width(kLongestPayload) + 1;

    void unlist(Message& message) noexcept;
    bool give_buffer(Message& message) noexcept;
    void take_buffer(Message& message) noexcept;

    Slab<Message> slab_;
    KeyTable<Message> by_sender_{slab_, Message::kBySender};
    std::array<std::byte*, kClasses> spares_{};  // each begins with a pointer to the next
    uint64_t spare_room_;
    uint64_t discarded_ = 0;
    Counters& counters_;
    FlowControl& flow_;
};

}  // namespace tl
