// Between the C API's plain arguments and core's types, which have the same layouts and values.
#pragma once

#include "api/endpoint.hpp"

namespace tl {

static_assert(sizeof(Completion) == sizeof(tl_completion) &&
              offsetof(Completion, status) == offsetof(tl_completion, status) &&
              offsetof(Completion, envelope.context) == offsetof(tl_completion, context));
static_assert(sizeof(Stream) == sizeof(tl_stream) && sizeof(Key) == sizeof(tl_key));
static_assert(number(kAnyRank) == TL_ANY_SOURCE && kAnyTag == TL_ANY_TAG);
static_assert(unsigned{Sender::synchronous} == TL_SEND_SYNC &&
              unsigned{Sender::may_finish} == TL_SEND_MAY_FINISH);
static_assert(unsigned{Key::read_only} == TL_EXPOSE_READ_ONLY &&
              unsigned{Key::adapter_atomics} == TL_EXPOSE_ADAPTER_ATOMICS);

constexpr tl_status plain(Status status) noexcept {
    return static_cast<tl_status>(status);
}

inline Buffer buffer_of(const void* data, size_t length) noexcept {
    return {.data = static_cast<std::byte*>(const_cast<void*>(data)), .length = length};
}

inline Buffer buffer_of(const tl_stream* stream, size_t length) noexcept {
    const bool usable = stream != nullptr && stream->copy != nullptr;
    return {.stream = usable ? reinterpret_cast<const Stream*>(stream) : nullptr, .length = length};
}

inline bool is_missing(const Buffer& buffer) noexcept {
    return buffer.data == nullptr && buffer.stream == nullptr && buffer.length != 0;
}

[[gnu::cold]] inline tl_status refuse_missing(Engine& engine, const char* operation,
                                              uint64_t length) noexcept {
    return plain(engine.error().set(Status::bad_argument, operation,
                                    ": the buffer is null, but its length is ", length));
}

}  // namespace tl
