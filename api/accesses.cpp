// The calls for one-sided operations.
#include <unistd.h>

#include <bit>

#include "api/arguments.hpp"

using namespace tl;

namespace {

// Its checksum is wrong, so it is refused like any damaged one.
constexpr tl_key kNoKey{};

KeyBytes key_of(const tl_key* key) noexcept {
    return KeyBytes(key == nullptr ? kNoKey.bytes : key->bytes);
}

[[gnu::always_inline]] inline tl_status after_access(Engine& engine, Status status) noexcept {
    if (status == Status::done) {
        engine.progress_now_and_then();
    }
    return plain(status);
}

[[gnu::always_inline]] inline tl_status start_atomic(tl_endpoint& endpoint, const tl_key* key,
                                                     uint64_t offset, tl_atomic_kind kind, Atomic atomic,
                                                     void* previous, tl_wrid wrid) noexcept {
    static_assert(static_cast<int>(frame::AtomicKind::swap) == TL_SWAP &&
                  static_cast<int>(frame::AtomicKind::fetch_xor) == TL_FETCH_XOR);
    const Ownership::Entry entry(endpoint.ownership);
    Engine& engine = endpoint.engine;
    if (const auto code = static_cast<unsigned>(kind); code > TL_FETCH_XOR) {
        return plain(engine.error().set(Status::bad_argument, "atomic: unknown kind ", code));
    }
    atomic.kind = static_cast<frame::AtomicKind>(kind);
    return after_access(engine, engine.one_sided().atomic(key_of(key), offset, atomic, previous, Wrid{wrid}));
}

}  // namespace

tl_status tl_expose(tl_endpoint* endpoint, void* memory, size_t length, unsigned flags, tl_key* key) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    const Buffer region = buffer_of(memory, length);
    if (is_missing(region)) {
        return refuse_missing(engine, "expose", length);
    }
    if (key == nullptr) {
        return plain(engine.error().set(Status::bad_argument, "expose: there is no place to store the key"));
    }
    Key made;
    const Status status = engine.regions().expose({region.data, length}, flags, made);
    *key = std::bit_cast<tl_key>(made);
    return plain(status);
}

tl_status tl_allocate(tl_endpoint* endpoint, size_t length, unsigned flags, void** memory, tl_key* key) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    if (memory == nullptr || key == nullptr) {
        return plain(engine.error().set(Status::bad_argument, "allocate: there is no place to store the ",
                                        memory == nullptr ? "address" : "key"));
    }
    std::byte* data = nullptr;
    Key made;
    const Status status = engine.regions().allocate(length, flags, data, made);
    *memory = data;
    *key = std::bit_cast<tl_key>(made);
    return plain(status);
}

tl_status tl_revoke(tl_endpoint* endpoint, const tl_key* key) {
    // A forked child may destroy its copy of a Region as it exits.
    if (endpoint->maker != ::getpid()) {
        return TL_OK;
    }
    const Ownership::Entry entry(endpoint->ownership);
    return plain(endpoint->engine.regions().revoke(key_of(key).read()));
}

tl_status tl_put(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, const void* data, size_t length,
                 tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    const Buffer from = buffer_of(data, length);
    if (is_missing(from)) {
        return refuse_missing(engine, "put", length);
    }
    return after_access(engine, engine.one_sided().put(key_of(key), offset, from, Wrid{wrid}));
}

tl_status tl_put_notify(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, const void* data,
                        size_t length, uint32_t context, uint32_t tag, tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    const Buffer from = buffer_of(data, length);
    if (is_missing(from)) {
        return refuse_missing(engine, "put", length);
    }
    if (tag == kAnyTag) {
        return plain(
            engine.error().set(Status::bad_argument, "put: a notification's tag cannot be the wildcard"));
    }
    return plain(engine.one_sided().put_and_notify(key_of(key).read(), offset, from,
                                                   {.context = context, .tag = tag}, Wrid{wrid}));
}

tl_status tl_get(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, void* buffer, size_t length,
                 tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    const Buffer into = buffer_of(buffer, length);
    if (is_missing(into)) {
        return refuse_missing(engine, "get", length);
    }
    return after_access(engine, engine.one_sided().get(key_of(key), offset, into, Wrid{wrid}));
}

tl_status tl_atomic(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, tl_atomic_kind kind,
                    uint64_t operand, uint64_t expected, uint64_t* previous, tl_wrid wrid) {
    return start_atomic(*endpoint, key, offset, kind, {.operand = operand, .expected = expected}, previous,
                        wrid);
}

tl_status tl_atomic32(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, tl_atomic_kind kind,
                      uint32_t operand, uint32_t expected, uint32_t* previous, tl_wrid wrid) {
    return start_atomic(*endpoint, key, offset, kind,
                        {.operand = operand, .expected = expected, .is_narrow = true}, previous, wrid);
}

tl_status tl_flush(tl_endpoint* endpoint, tl_rank peer, tl_wrid wrid) {
    const Ownership::Entry entry(endpoint->ownership);
    return after_access(endpoint->engine, endpoint->engine.one_sided().flush(Rank{peer}, Wrid{wrid}));
}
