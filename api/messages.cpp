// The calls that send, receive and probe.
#include "api/arguments.hpp"

using namespace tl;

namespace {

[[gnu::noinline]] tl_status send_with_record(Engine& engine, MatchEnvelope to, Buffer data, tl_wrid wrid,
                                             unsigned flags) noexcept {
    if (is_missing(data)) {
        return refuse_missing(engine, "send", data.length);
    }
    if (to.tag == kAnyTag) {
        return plain(
            engine.error().set(Status::bad_argument, "send: a message's tag cannot be the wildcard"));
    }
    return start_send(engine, to, data, wrid, flags);
}

[[gnu::always_inline]] inline tl_status send(tl_endpoint& endpoint, MatchEnvelope to, Buffer data,
                                             tl_wrid wrid, unsigned flags) noexcept {
    const Ownership::Entry entry(endpoint.ownership);
    if (flags == TL_SEND_MAY_FINISH && to.tag != kAnyTag && !is_missing(data) &&
        endpoint.engine.sender().try_send(to, data)) [[likely]] {
        endpoint.engine.progress_if_asked();
        return TL_DONE;
    }
    return send_with_record(endpoint.engine, to, data, wrid, flags);
}

[[gnu::always_inline]] inline tl_status post(Engine& engine, const MatchPattern& from, Buffer buffer,
                                             tl_wrid wrid) noexcept {
    if (is_missing(buffer)) [[unlikely]] {
        return refuse_missing(engine, "receive", buffer.length);
    }
    if (!is_source(engine, from.peer)) [[unlikely]] {
        return plain(engine.peers().refuse(from.peer, "receive"));
    }
    return plain(engine.receiver().post(from, buffer, Wrid{wrid}));
}

[[gnu::always_inline]] inline tl_status receive(tl_endpoint& endpoint, const MatchPattern& from,
                                                Buffer buffer, tl_wrid wrid) noexcept {
    const Ownership::Entry entry(endpoint.ownership);
    return post(endpoint.engine, from, buffer, wrid);
}

tl_status receive_claimed(tl_endpoint& endpoint, uint64_t handle, const Buffer& buffer,
                          tl_wrid wrid) noexcept {
    const Ownership::Entry entry(endpoint.ownership);
    if (is_missing(buffer)) {
        return refuse_missing(endpoint.engine, "receive", buffer.length);
    }
    return plain(endpoint.engine.receiver().receive_claimed(RecordId{handle}, buffer, Wrid{wrid}));
}

tl_status probe(tl_endpoint& endpoint, const MatchPattern& from, bool claims, tl_message* out) noexcept {
    const Ownership::Entry entry(endpoint.ownership);
    Engine& engine = endpoint.engine;
    if (out == nullptr) {
        return plain(
            engine.error().set(Status::bad_argument, "probe: there is no place to describe the message"));
    }
    tl_status status = TL_OK;
    if (const Message* message = probe_for(engine, from, claims, status)) {
        const MatchEnvelope& envelope = message->envelope;
        *out = {claims ? static_cast<uint64_t>(message->id()) : 0, message->length, number(envelope.peer),
                envelope.context, static_cast<uint32_t>(envelope.tag)};
    }
    return status;
}

// tl_send and tl_recv try the commonest case with few registers, and otherwise jump to these.
[[gnu::noinline]] tl_status send_any(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag,
                                     const void* data, size_t length, tl_wrid wrid, unsigned flags) noexcept {
    return send(*endpoint, {Rank{peer}, context, tag}, buffer_of(data, length), wrid, flags);
}

[[gnu::noinline]] tl_status receive_any(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                                        void* buffer, size_t capacity, tl_wrid wrid) noexcept {
    return receive(*endpoint, narrow_pattern(Rank{source}, context, tag), buffer_of(buffer, capacity), wrid);
}

// What only a rare way needs is passed to it by reference. It then waits in memory, which costs less than
// saving registers for it.
struct ShortSend {
    const void* data;
    tl_wrid wrid;
    uint32_t context;
    uint32_t tag;
};

[[gnu::noinline]] tl_status send_after_all(tl_endpoint* endpoint, const Peer& peer, size_t length,
                                           const ShortSend& call) noexcept {
    return send_any(endpoint, number(peer.rank), call.context, call.tag, call.data, length, call.wrid,
                    TL_SEND_MAY_FINISH);
}

// The steps of tl_recv and tl_recv_inline. Each is called inside a plain entry, and leaves it.

[[gnu::always_inline]] inline tl_status post_unmatched(tl_endpoint* endpoint, tl_rank source,
                                                       uint32_t context, uint32_t tag, void* buffer,
                                                       size_t capacity, tl_wrid wrid) noexcept {
    Engine& engine = endpoint->engine;
    if (!(engine.peers().in_range(Rank{source}) || source == TL_ANY_SOURCE) ||
        !engine.receiver().post_unmatched(Rank{source}, context, tag, buffer_of(buffer, capacity),
                                          Wrid{wrid})) [[unlikely]] {
        return receive_any(endpoint, source, context, tag, buffer, capacity, wrid);
    }
    endpoint->ownership.leave_plainly();
    return TL_OK;
}

[[gnu::always_inline]] inline void describe_prompt(Engine& engine, tl_message* message) noexcept {
    if (message != nullptr) {
        const Receiver::Prompt& prompt = engine.receiver().prompt();
        *message = {0, prompt.length, number(prompt.peer), prompt.context, prompt.tag};
    }
}

[[gnu::always_inline]] inline tl_status finish_inline(tl_endpoint* endpoint, tl_message* message) noexcept {
    describe_prompt(endpoint->engine, message);
    endpoint->ownership.leave_plainly();
    return TL_DONE;
}

// It stops at any work, which may be for the caller to attend to. Returns whether the prompt was filled.
[[gnu::always_inline]] inline bool poll_and_close_prompt(Engine& engine, unsigned polls) noexcept {
    using State = Receiver::Prompt::State;
    Receiver::Prompt& prompt = engine.receiver().prompt();
    for (bool worked = false; !worked && prompt.state == State::open && polls != 0; --polls) {
        worked = engine.progress();
    }
    return std::exchange(prompt.state, State::closed) == State::filled;
}

// After the first of the prompt's polls.
[[gnu::noinline]] tl_status keep_polling(tl_endpoint* endpoint, bool worked, const tl_wrid& wrid,
                                         const unsigned& polls, tl_message* const& message) noexcept {
    if (poll_and_close_prompt(endpoint->engine, worked ? 0 : polls - 1)) [[likely]] {
        return finish_inline(endpoint, message);
    }
    const Receiver::Prompt& prompt = endpoint->engine.receiver().prompt();
    return receive_any(endpoint, number(prompt.peer), prompt.context, prompt.tag, prompt.data, prompt.length,
                       wrid);
}

[[gnu::always_inline]] inline tl_status receive_unmatched(tl_endpoint* endpoint, tl_rank source,
                                                          uint32_t context, uint32_t tag, void* buffer,
                                                          size_t capacity, const tl_wrid& wrid,
                                                          const unsigned& polls,
                                                          tl_message* const& message) noexcept {
    using State = Receiver::Prompt::State;
    if (polls == 0) {
        return post_unmatched(endpoint, source, context, tag, buffer, capacity, wrid);
    }
    // A message that comes in segments needs a record to be copied into.
    if (capacity > kBulkCopyFrom) [[unlikely]] {
        return receive_any(endpoint, source, context, tag, buffer, capacity, wrid);
    }
    Receiver::Prompt& prompt = endpoint->engine.receiver().prompt();
    prompt = {Rank{source}, context, tag, State::open, static_cast<std::byte*>(buffer), capacity};
    const bool worked = endpoint->engine.progress();
    if (prompt.state != State::filled) [[unlikely]] {
        return keep_polling(endpoint, worked, wrid, polls, message);
    }
    prompt.state = State::closed;
    return finish_inline(endpoint, message);
}

[[gnu::noinline]] tl_status receive_waiting(tl_endpoint* endpoint, tl_rank source, uint32_t context,
                                            uint32_t tag, void* buffer, size_t capacity, tl_wrid wrid,
                                            unsigned polls, tl_message* message) noexcept {
    switch (endpoint->engine.receiver().take_waiting(Rank{source}, context, tag,
                                                     {static_cast<std::byte*>(buffer), capacity})) {
        case Receiver::Waiting::taken:
            return finish_inline(endpoint, message);
        case Receiver::Waiting::none:
            return receive_unmatched(endpoint, source, context, tag, buffer, capacity, wrid, polls, message);
        case Receiver::Waiting::needs_a_record:
            break;
    }
    return receive_any(endpoint, source, context, tag, buffer, capacity, wrid);
}

// A few microseconds, which another thread may have to wait after all.
constexpr unsigned kMostPollsUnderLock = 256;

// For a caller that cannot enter plainly. It polls only if no other thread has lately wanted the endpoint.
[[gnu::noinline]] tl_status receive_under_lock(tl_endpoint* endpoint, tl_rank source, uint32_t context,
                                               uint32_t tag, void* buffer, size_t capacity, tl_wrid wrid,
                                               unsigned polls, tl_message* message) noexcept {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    const Buffer into = buffer_of(buffer, capacity);
    if (entry.is_alone() && !engine.receiver().any_waiting() && !is_missing(into) &&
        capacity <= kBulkCopyFrom) {
        engine.receiver().prompt() = {Rank{source}, context, tag, Receiver::Prompt::State::open,
                                      into.data,    capacity};
        if (poll_and_close_prompt(engine, std::min(polls, kMostPollsUnderLock))) {
            describe_prompt(engine, message);
            return TL_DONE;
        }
    }
    return post(engine, narrow_pattern(Rank{source}, context, tag), into, wrid);
}

}  // namespace

tl_status tl_send(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag, const void* data,
                  size_t length, tl_wrid wrid, unsigned flags) {
    if (length > kShortPayload || is_missing(buffer_of(data, length)) || flags != TL_SEND_MAY_FINISH ||
        !endpoint->ownership.enter_plainly() || tag == kAnyTag) [[unlikely]] {
        return send_any(endpoint, peer, context, tag, data, length, wrid, flags);
    }
    Sender& sender = endpoint->engine.sender();
    Peer* to = sender.ready_for_short(Rank{peer});
    if (to == nullptr) [[unlikely]] {
        return send_any(endpoint, peer, context, tag, data, length, wrid, flags);
    }
    const ShortSend call{data, wrid, context, tag};
    if (!sender.try_send_short(*to, context, tag, {static_cast<const std::byte*>(data), length}))
        [[unlikely]] {
        return send_after_all(endpoint, *to, length, call);
    }
    endpoint->ownership.leave_plainly();
    return TL_DONE;
}

tl_status tl_send_stream(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag,
                         const tl_stream* stream, size_t length, tl_wrid wrid, unsigned flags) {
    return send(*endpoint, {Rank{peer}, context, tag}, buffer_of(stream, length), wrid, flags);
}

tl_status tl_recv(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag, void* buffer,
                  size_t capacity, tl_wrid wrid) {
    if (buffer == nullptr || !endpoint->ownership.enter_plainly() ||
        endpoint->engine.receiver().any_waiting()) [[unlikely]] {
        return receive_any(endpoint, source, context, tag, buffer, capacity, wrid);
    }
    return post_unmatched(endpoint, source, context, tag, buffer, capacity, wrid);
}

tl_status tl_recv_inline(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag, void* buffer,
                         size_t capacity, tl_wrid wrid, unsigned polls, tl_message* message) {
    if (!endpoint->ownership.enter_plainly()) [[unlikely]] {
        return receive_under_lock(endpoint, source, context, tag, buffer, capacity, wrid, polls, message);
    }
    // Only an empty receive may lack a buffer.
    if (buffer == nullptr) [[unlikely]] {
        return capacity == 0
                   ? receive_waiting(endpoint, source, context, tag, buffer, 0, wrid, polls, message)
                   : receive_any(endpoint, source, context, tag, buffer, capacity, wrid);
    }
    if (endpoint->engine.receiver().any_waiting()) {
        return receive_waiting(endpoint, source, context, tag, buffer, capacity, wrid, polls, message);
    }
    return receive_unmatched(endpoint, source, context, tag, buffer, capacity, wrid, polls, message);
}

tl_status tl_recv_stream(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                         const tl_stream* stream, size_t capacity, tl_wrid wrid) {
    return receive(*endpoint, narrow_pattern(Rank{source}, context, tag), buffer_of(stream, capacity), wrid);
}

tl_status tl_cancel(tl_endpoint* endpoint, tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    return plain(endpoint->engine.receiver().cancel(Wrid{wrid}));
}

tl_status tl_cancel_send(tl_endpoint* endpoint, tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    return plain(endpoint->engine.sender().cancel(Wrid{wrid}));
}

tl_status tl_probe(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                   tl_message* message) {
    return probe(*endpoint, narrow_pattern(Rank{source}, context, tag), false, message);
}

tl_status tl_claim(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                   tl_message* message) {
    return probe(*endpoint, narrow_pattern(Rank{source}, context, tag), true, message);
}

tl_status tl_recv_claimed(tl_endpoint* endpoint, uint64_t handle, void* buffer, size_t capacity,
                          tl_wrid wrid) {
    return receive_claimed(*endpoint, handle, buffer_of(buffer, capacity), wrid);
}

tl_status tl_recv_claimed_stream(tl_endpoint* endpoint, uint64_t handle, const tl_stream* stream,
                                 size_t capacity, tl_wrid wrid) {
    return receive_claimed(*endpoint, handle, buffer_of(stream, capacity), wrid);
}

tl_status tl_set_handler(tl_endpoint* endpoint, uint32_t context, tl_handler handler, void* state) {
    const Ownership::Entry entry(endpoint->ownership);
    return plain(endpoint->engine.handlers().set(context, {reinterpret_cast<void (*)()>(handler), state}));
}
