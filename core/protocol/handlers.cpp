#include "core/protocol/handlers.hpp"

namespace tl {
namespace {

// A turn that fails for want of memory is taken again, so this also ends the call.
constexpr unsigned kMostTurnsPerCall = 256;

constexpr uint64_t bit_of(uint32_t context) noexcept {
    return uint64_t{1} << context % 64;
}

}  // namespace

Status Handlers::set(uint32_t context, Callback callback) noexcept {
    Feed* handler = find(kAnyRank, context);
    if (callback.function == nullptr) {
        if (handler != nullptr) {
            close(*handler);
        }
        return Status::ok;
    }
    handler = handler != nullptr ? handler : open(kAnyRank, context);
    if (handler == nullptr) {
        return error_.out_of_memory("set_handler");
    }
    if (contexts_ever_set_ == 0) {
        receiver_.set_observer([this](const Message& message) {
            if ((contexts_ever_set_ & bit_of(message.envelope.context)) != 0) {
                on_change(message);
            }
        });
    }
    handler->callback = callback;
    contexts_ever_set_ |= bit_of(context);
    return Status::ok;
}

Handlers::Feed* Handlers::open(Rank source, uint32_t context) noexcept {
    Feed* feed = feeds_.acquire();
    if (feed == nullptr) {
        return nullptr;
    }
    const Slot slot = *feed;
    *feed = {slot, narrow_pattern(source, context, kAnyTag)};
    if (!table_.insert(*feed)) {
        feeds_.release(*feed);
        return nullptr;
    }
    wake(*feed);
    return feed;
}

void Handlers::close(Feed& feed) noexcept {
    if (feed.is_ready) {
        ready_.remove(feeds_, feed);
    }
    drop_copy(feed);
    table_.remove(feed);
    feeds_.release(feed);
}

void Handlers::wake(Feed& feed) noexcept {
    if (!std::exchange(feed.is_ready, true)) {
        ready_.append(feeds_, feed);
    }
}

void Handlers::drop_copy(Feed& feed) noexcept {
    if (feed.copy != nullptr) {
        copies_.drop(*std::exchange(feed.copy, nullptr));
    }
}

// A sender's feed outlives a removed handler until its next turn, so it is looked for first.
void Handlers::on_change(const Message& message) noexcept {
    const MatchEnvelope& envelope = message.envelope;
    if (Feed* feed = find(envelope.peer, envelope.context)) {
        // Its send is about to end, after which nothing more may be asked of it.
        const bool is_settled = message.is_whole() || message.place != Message::Place::unmatched;
        if (is_settled && feed->copy != nullptr && feed->copy->message == &message) {
            drop_copy(*feed);
        }
        wake(*feed);
    } else if (Feed* handler = find(kAnyRank, envelope.context)) {
        if (!handler->is_split || open(envelope.peer, envelope.context) == nullptr) {
            handler->is_split = false;
            wake(*handler);
        }
    }
}

void Handlers::on_copy_ended(Operation& receive) noexcept {
    if (const Message* message = copies_.on_ended(receive)) {
        on_change(*message);
    }
}

std::optional<Handlers::Delivery> Handlers::next() noexcept {
    std::optional<Delivery> delivery;
    for (unsigned turns = 0; turns < kMostTurnsPerCall && !delivering_ && !ready_.empty(); ++turns) {
        Feed& feed = feeds_[ready_.oldest()];
        ready_.remove(feeds_, feed);
        feed.is_ready = false;
        delivery = feed.envelope.peer == kAnyRank ? turn_of_context(feed) : turn_of_sender(feed);
    }
    copies_.start_waiting();
    return delivery;
}

std::optional<Handlers::Delivery> Handlers::turn_of_context(Feed& handler) noexcept {
    Message* message = receiver_.find(handler.envelope);
    if (message == nullptr) {
        handler.is_split = false;
    } else if (message->is_whole()) {
        return hand_out(handler, handler.callback, *message);
    } else if (!std::exchange(handler.is_split, true)) {
        receiver_.show_again(handler.envelope.context);
    }
    return std::nullopt;
}

std::optional<Handlers::Delivery> Handlers::turn_of_sender(Feed& feed) noexcept {
    Feed* handler = find(kAnyRank, feed.envelope.context);
    Message* message = handler == nullptr ? nullptr : receiver_.find(feed.envelope);
    if (message == nullptr) {
        close(feed);
        if (handler != nullptr) {
            wake(*handler);
        }
    } else if (receiver_.is_lost(*message)) {
        receiver_.drop(*message);  // there is no receive to fail
    } else if (message->is_whole() || message->length == 0) {
        return hand_out(feed, handler->callback, *message);
    } else if (feed.copy != nullptr && feed.copy->state == HandlerCopy::State::whole) {
        delivered_copy_ = std::exchange(feed.copy, nullptr);
        return hand_out(feed, handler->callback, *message);
    } else if (feed.copy == nullptr && message->content != Message::Content::fetching) {
        feed.copy = copies_.make(*message);
        if (feed.copy == nullptr) {
            wake(feed);
        }
    }
    return std::nullopt;
}

Handlers::Delivery Handlers::hand_out(Feed& feed, Callback callback, Message& message) noexcept {
    alignas(uint64_t) static constexpr std::byte kNothing{};
    delivering_ = true;
    wake(feed);
    receiver_.claim(message, Message::Place::for_handler);
    if (message.is_whole()) {
        delivered_message_ = &message;
        return {callback, message.envelope, message.bytes()};
    }
    const std::byte* data = delivered_copy_ != nullptr ? delivered_copy_->bytes.get() : &kNothing;
    const Delivery delivery{callback, message.envelope, {data, message.length}};
    // The sender goes on now, since the callback may wait for it.
    receiver_.consume(message);
    return delivery;
}

void Handlers::finish() noexcept {
    if (delivered_message_ != nullptr) {
        receiver_.consume(*std::exchange(delivered_message_, nullptr));
    }
    if (delivered_copy_ != nullptr) {
        copies_.drop(*std::exchange(delivered_copy_, nullptr));
    }
    delivering_ = false;
}

}  // namespace tl
