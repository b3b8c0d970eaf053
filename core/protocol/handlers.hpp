// Messages that go to a callback instead of a receive.
//
// They wait among the unexpected ones until the moment that they are handed out, so flow control covers them,
// a receive may still match them, and removing a handler moves nothing. The callback runs outside the engine,
// and may start new operations. A context's messages are handed out in the order of arrival until one is not
// whole. The context then splits into a feed for each sender, so that only that sender's messages wait.
#pragma once

#include "core/protocol/handler_copies.hpp"
#include "core/protocol/receiver.hpp"

namespace tl {

struct Callback {
    void (*function)() = nullptr;  // of the API's type, which core need not know
    void* state = nullptr;
};

class Handlers {
public:
    struct Delivery {
        Callback callback;
        MatchEnvelope envelope;
        Bytes payload;
    };

    Handlers(HandlerCopies& copies, Receiver& receiver, LastError& error)
        : copies_(copies), receiver_(receiver), error_(error) {}

    Status set(uint32_t context, Callback callback) noexcept;

    // Whether `next` has anything to do.
    bool any_ready() const noexcept {
        return contexts_ever_set_ != 0 && !delivering_ && (!ready_.empty() || copies_.can_start());
    }

    // The next message that is ready, unless one is out already. Its data is valid until `finish`.
    std::optional<Delivery> next() noexcept;
    void finish() noexcept;

    void on_copy_ended(Operation& receive) noexcept;

private:
    // The messages of a context from one sender, or from any: the latter stands for the handler itself.
    struct Feed : Slot {
        MatchPattern envelope;
        std::array<KeyRing, 1> rings;
        Index older = kNone;
        bool is_ready = false;
        bool is_split = false;        // each sender with a message has a feed of its own
        Callback callback;            // the handler's
        HandlerCopy* copy = nullptr;  // of a sender's oldest message

        MatchPattern key(TableNumber /*table*/) const noexcept { return envelope; }
    };

    Feed* find(Rank source, uint32_t context) const noexcept {
        return table_.oldest(narrow_pattern(source, context, kAnyTag));
    }
    Feed* open(Rank source, uint32_t context) noexcept;
    void close(Feed& feed) noexcept;
    void wake(Feed& feed) noexcept;
    void drop_copy(Feed& feed) noexcept;
    void on_change(const Message& message) noexcept;
    std::optional<Delivery> turn_of_context(Feed& handler) noexcept;
    std::optional<Delivery> turn_of_sender(Feed& feed) noexcept;
    Delivery hand_out(Feed& feed, Callback callback, Message& message) noexcept;

    uint64_t contexts_ever_set_ =
        0;  // a bit for each, which spares most other messages the search for a feed
    bool delivering_ = false;
    Message* delivered_message_ = nullptr;
    HandlerCopy* delivered_copy_ = nullptr;
    Slab<Feed> feeds_;
    KeyTable<Feed> table_{feeds_, 0};
    List<&Feed::older, &Slot::next> ready_;
    HandlerCopies& copies_;
    Receiver& receiver_;
    LastError& error_;
};

}  // namespace tl
