#include "core/protocol/handlers.hpp"

#include <algorithm>

namespace tl {

Handlers::Handler* Handlers::find(uint32_t context) noexcept {
    const auto handler = std::ranges::find(handlers_, context, &Handler::context);
    return handler == handlers_.end() ? nullptr : &*handler;
}

Status Handlers::set(uint32_t context, Callback callback) noexcept {
    if (find(context) == nullptr && !try_append(handlers_, Handler{.context = context})) {
        return error_.out_of_memory("set_handler");
    }
    Handler& handler = *find(context);
    handler.callback = callback;
    receiver_.set_diverter([this](Message& message) { return divert(message); });
    if (callback.function == nullptr) {
        for (; !handler.messages.empty(); --waiting_) {
            receiver_.restore(handler.messages.pop(receiver_.messages()));
        }
        return Status::ok;
    }
    while (Message* early = receiver_.probe({kAnyRank, context, kAnyTag})) {
        receiver_.claim(*early);
        divert(*early);
    }
    return Status::ok;
}

bool Handlers::divert(Message& message) noexcept {
    Handler* handler = find(message.envelope.context);
    if (handler == nullptr || handler->callback.function == nullptr) {
        return false;
    }
    message.place = Message::Place::for_handler;
    handler->messages.push(receiver_.messages(), message);
    ++waiting_;
    return true;
}

bool Handlers::any_ready() const noexcept {
    return !delivering_ && std::ranges::any_of(handlers_, [](const Handler& handler) {
        const Operation* receive = handler.receive;
        return handler.callback.function != nullptr &&
               (receive == nullptr ? !handler.messages.empty()
                                   : receive->stage == Operation::Stage::complete);
    });
}

std::optional<Handlers::Delivery> Handlers::next() noexcept {
    for (auto handler = handlers_.begin(); handler != handlers_.end() && !delivering_; ++handler) {
        if (const auto delivery = next_of(*handler)) {
            delivering_ = true;
            handlers_.splice(handlers_.end(), handlers_, handler);  // so that contexts take turns
            return delivery;
        }
    }
    return std::nullopt;
}

std::optional<Handlers::Delivery> Handlers::next_of(Handler& handler) noexcept {
    Slab<Message>& messages = receiver_.messages();
    while (handler.callback.function != nullptr) {
        if (Operation* receive = handler.receive) {
            if (receive->stage != Operation::Stage::complete) {
                break;
            }
            handler.receive = nullptr;
            --waiting_;
            operations_.slab().release(*receive);
            // A message whose sender died halfway is dropped: there is no receive to fail.
            if (receive->status == Status::ok) {
                delivered_bytes_ = std::move(handler.bytes);
                return Delivery{
                    handler.callback, receive->envelope, {delivered_bytes_.get(), receive->reported_length}};
            }
        }
        if (handler.messages.empty()) {
            break;
        }
        Message& message = messages[handler.messages.front()];
        if (message.content == Message::Content::whole) {
            delivered_message_ = &handler.messages.pop(messages);
            --waiting_;
            return Delivery{handler.callback, message.envelope, message.bytes()};
        }
        handler.bytes.reset(static_cast<std::byte*>(std::malloc(std::max<uint64_t>(message.length, 1))));
        const Buffer buffer{.data = handler.bytes.get(), .length = message.length};
        handler.receive =
            handler.bytes ? operations_.begin(Operation::Kind::receive, {}, {}, buffer) : nullptr;
        if (handler.receive == nullptr) {
            break;
        }
        handler.receive->internal = true;
        receiver_.accept(*handler.receive, handler.messages.pop(messages));
    }
    return std::nullopt;
}

void Handlers::finish() noexcept {
    if (delivered_message_ != nullptr) {
        receiver_.consume(*std::exchange(delivered_message_, nullptr));
    }
    delivered_bytes_.reset();
    delivering_ = false;
}

}  // namespace tl
