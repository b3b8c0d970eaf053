// Messages that go to a callback instead of a receive.
//
// They wait in the unexpected store like any others, so flow control covers them, and are handed out one
// at a time and in order. The callback itself runs outside the engine, and may start new operations. A
// message that is not whole is first received into a buffer of its own, while those behind it wait.
#pragma once

#include <cstdlib>
#include <list>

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

    Handlers(Operations& operations, Receiver& receiver, LastError& error)
        : operations_(operations), receiver_(receiver), error_(error) {}

    Status set(uint32_t context, Callback callback) noexcept;

    bool any_waiting() const noexcept { return waiting_ != 0; }

    bool any_ready() const noexcept;

    // The next message that is ready, unless one is out already. Its data is valid until `finish`.
    std::optional<Delivery> next() noexcept;
    void finish() noexcept;

private:
    struct Free {
        void operator()(std::byte* bytes) const noexcept { std::free(bytes); }
    };
    using Storage = std::unique_ptr<std::byte, Free>;

    struct Handler {
        uint32_t context = 0;
        Callback callback;
        Queue messages;
        Operation* receive = nullptr;  // fetches the oldest message into `bytes`
        Storage bytes;
    };

    Handler* find(uint32_t context) noexcept;
    bool divert(Message& message) noexcept;
    std::optional<Delivery> next_of(Handler& handler) noexcept;

    size_t waiting_ = 0;
    bool delivering_ = false;
    Message* delivered_message_ = nullptr;
    Storage delivered_bytes_;
    std::list<Handler> handlers_;
    Operations& operations_;
    Receiver& receiver_;
    LastError& error_;
};

}  // namespace tl
