// Trunkline's C++20 API: spans, distinct types and owning handles over trunkline.h, whose comments state
// each call's rules. It is all inline, so a program and the library need not share a C++ compiler.
// Set-up throws Error; the data path is noexcept and returns a Status.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "trunkline/trunkline.h"

namespace trunkline {
inline namespace v1 {

enum class Rank : tl_rank {};
enum class Wrid : tl_wrid {};
enum class ContextId : uint32_t {};
enum class TagId : uint32_t {};

constexpr tl_rank number(Rank rank) noexcept {
    return static_cast<tl_rank>(rank);
}

constexpr tl_wrid number(Wrid wrid) noexcept {
    return static_cast<tl_wrid>(wrid);
}

inline constexpr Rank kAnySource{TL_ANY_SOURCE};
inline constexpr Rank kAllPeers{TL_ALL_PEERS};
inline constexpr uint32_t kAnyTag = TL_ANY_TAG;

enum class [[nodiscard]] Status : int{
    ok = TL_OK,
    done = TL_DONE,
    not_found = TL_NOT_FOUND,
    again = TL_AGAIN,
    bad_argument = TL_ERR_ARGUMENT,
    bad_setting = TL_ERR_SETTING,
    bad_address = TL_ERR_ADDRESS,
    bad_key = TL_ERR_KEY,
    truncated = TL_ERR_TRUNCATED,
    cancelled = TL_ERR_CANCELLED,
    unreachable = TL_ERR_UNREACHABLE,
    peer_gone = TL_ERR_PEER_GONE,
    no_resource = TL_ERR_RESOURCE,
    device = TL_ERR_DEVICE,
    launcher = TL_ERR_LAUNCHER,
    protocol = TL_ERR_PROTOCOL,
    outcome_unknown = TL_ERR_OUTCOME_UNKNOWN,
};

constexpr bool failed(Status status) noexcept {
    return static_cast<int>(status) < 0;
}

inline const char* name(Status status) noexcept {
    return tl_status_name(static_cast<tl_status>(status));
}

class Error : public std::runtime_error {
public:
    Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
    Status status() const noexcept { return status_; }

private:
    Status status_;
};

// The tag precedes the context here, unlike in C. `of` takes them in C's order, and does not compile if they
// are swapped.
struct Envelope {
    Rank peer{};
    uint32_t tag = 0;
    uint32_t context = 0;

    static constexpr Envelope of(Rank rank, ContextId context_id, TagId tag_id) noexcept {
        return {rank, static_cast<uint32_t>(tag_id), static_cast<uint32_t>(context_id)};
    }
};

struct Completion {
    Wrid wrid{};
    uint64_t length = 0;
    Status status = Status::ok;
    Rank peer{};
    uint32_t context = 0;
    uint32_t tag = 0;
};
static_assert(sizeof(Completion) == sizeof(tl_completion), "the library writes completions in place");

using Key = tl_key;
using Message = tl_message;
using Stream = tl_stream;
using Header = tl_header;
using Piece = tl_piece;
using Address = std::vector<std::byte>;

struct Options {
    std::map<std::string, std::string> settings;  // {"links", "shm,xrc"}; these win over the environment
    bool thread_safe = false;
    uint64_t job_key = 0;                 // Endpoint::create only
    std::function<Address(Rank)> lookup;  // Endpoint::create only; an empty address or a throw is "unknown"
    bool interruptible = false;
    bool one_host = false;
    bool access_may_finish = false;
};

// Exposed memory, revoked on destruction. It must not outlive its endpoint.
class Region {
public:
    Region() = default;
    Region(Region&& other) noexcept : owner_(std::exchange(other.owner_, nullptr)), key_(other.key_) {}
    Region& operator=(Region other) noexcept {
        std::swap(owner_, other.owner_);
        std::swap(key_, other.key_);
        return *this;
    }
    ~Region() {
        if (owner_ != nullptr) {
            tl_revoke(owner_, &key_);
        }
    }

    const Key& key() const noexcept { return key_; }

private:
    friend class Endpoint;
    Region(tl_endpoint* owner, const Key& key) : owner_(owner), key_(key) {}

    tl_endpoint* owner_ = nullptr;
    Key key_{};
};

// One member of a job, or an endpoint without one, closed on destruction.
class Endpoint {
public:
    using Bytes = std::span<const std::byte>;
    using Buffer = std::span<std::byte>;

    static Endpoint join(const Options& options = {}) {
        return make_with(options, [](const tl_options* plain, tl_endpoint** made, tl_error* error) {
            return tl_join(plain, made, error);
        });
    }

    static Endpoint create(Rank rank, uint32_t job_size, const Options& options = {}) {
        return make_with(options, [=](const tl_options* plain, tl_endpoint** made, tl_error* error) {
            return tl_create(number(rank), job_size, plain, made, error);
        });
    }

    static Endpoint open(const Options& options = {}) { return make_with(options, tl_open); }

    tl_endpoint* handle() const noexcept { return handle_.get(); }
    Rank rank() const noexcept { return Rank{tl_own_rank(handle())}; }
    uint32_t job_size() const noexcept { return tl_job_size(handle()); }

    Address address() const {
        Address bytes(TL_ADDRESS_MAX);
        bytes.resize(tl_own_address(handle(), bytes.data()));
        return bytes;
    }

    void add_peer(Bytes address) { check(tl_add_peer(handle(), address.data(), address.size())); }

    Address own_name() const {
        Address bytes(TL_NAME_MAX);
        bytes.resize(tl_own_name(handle(), bytes.data()));
        return bytes;
    }

    Rank insert_peer(Bytes name_or_address) {
        tl_rank peer = 0;
        check(tl_insert_peer(handle(), name_or_address.data(), name_or_address.size(), &peer));
        return Rank{peer};
    }

    void remove_peer(Rank peer) { check(tl_remove_peer(handle(), number(peer))); }
    void watch_peers(Wrid wrid) noexcept { tl_watch_peers(handle(), number(wrid)); }

    int descriptor() {
        const int made = tl_descriptor(handle());
        check(made < 0 ? static_cast<tl_status>(made) : TL_OK);
        return made;
    }

    Status arm() noexcept { return Status{tl_arm(handle())}; }
    void wake() noexcept { tl_wake(handle()); }

    size_t poll(std::span<Completion> out) noexcept { return tl_poll(handle(), plain(out), out.size()); }

    size_t wait(std::span<Completion> out,
                std::chrono::microseconds timeout = std::chrono::microseconds(-1)) noexcept {
        return tl_wait(handle(), plain(out), out.size(), timeout.count());
    }

    void blocked() noexcept { tl_blocked(handle()); }

    Status send(Envelope to, Bytes data, Wrid wrid, unsigned flags = 0) noexcept {
        return Status{tl_send(handle(), number(to.peer), to.context, to.tag, data.data(), data.size(),
                              number(wrid), flags)};
    }

    Status send(Envelope to, const Stream* stream, size_t length, Wrid wrid, unsigned flags = 0) noexcept {
        return Status{tl_send_stream(handle(), number(to.peer), to.context, to.tag, stream, length,
                                     number(wrid), flags)};
    }

    Status recv(Envelope from, Buffer buffer, Wrid wrid) noexcept {
        return Status{tl_recv(handle(), number(from.peer), from.context, from.tag, buffer.data(),
                              buffer.size(), number(wrid))};
    }

    Status recv(Envelope from, const Stream* stream, size_t capacity, Wrid wrid) noexcept {
        return Status{tl_recv_stream(handle(), number(from.peer), from.context, from.tag, stream, capacity,
                                     number(wrid))};
    }

    Status recv_inline(Envelope from, Buffer buffer, Wrid wrid, unsigned polls,
                       Message* message = nullptr) noexcept {
        return Status{tl_recv_inline(handle(), number(from.peer), from.context, from.tag, buffer.data(),
                                     buffer.size(), number(wrid), polls, message)};
    }

    Status cancel(Wrid wrid) noexcept { return Status{tl_cancel(handle(), number(wrid))}; }

    Status cancel_send(Wrid wrid) noexcept { return Status{tl_cancel_send(handle(), number(wrid))}; }

    Status sendv(const Header& header, std::span<const Piece> pieces, Wrid wrid,
                 unsigned flags = 0) noexcept {
        return Status{tl_sendv(handle(), &header, pieces.data(), pieces.size(), number(wrid), flags)};
    }

    Status recvv(Header& header, std::span<const Piece> pieces, Wrid wrid) noexcept {
        return Status{tl_recvv(handle(), &header, pieces.data(), pieces.size(), number(wrid))};
    }

    Status probev(Header& header, bool claims = false) noexcept {
        return Status{tl_probev(handle(), &header, claims ? 1 : 0)};
    }

    Status probe(Envelope from, Message& message) noexcept {
        return Status{tl_probe(handle(), number(from.peer), from.context, from.tag, &message)};
    }

    Status claim(Envelope from, Message& message) noexcept {
        return Status{tl_claim(handle(), number(from.peer), from.context, from.tag, &message)};
    }

    Status recv_claimed(const Message& message, Buffer buffer, Wrid wrid) noexcept {
        return Status{tl_recv_claimed(handle(), message.handle, buffer.data(), buffer.size(), number(wrid))};
    }

    Status recv_claimed(const Message& message, const Stream* stream, size_t capacity, Wrid wrid) noexcept {
        return Status{tl_recv_claimed_stream(handle(), message.handle, stream, capacity, number(wrid))};
    }

    void set_handler(uint32_t context, tl_handler handler, void* state) {
        check(tl_set_handler(handle(), context, handler, state));
    }

    Region expose(Buffer memory, unsigned flags = 0) {
        Key key{};
        check(tl_expose(handle(), memory.data(), memory.size(), flags, &key));
        return {handle(), key};
    }

    Region expose_read_only(Bytes memory) {
        return expose({const_cast<std::byte*>(memory.data()), memory.size()}, TL_EXPOSE_READ_ONLY);
    }

    // The memory lasts as long as the region.
    std::pair<Region, Buffer> allocate(size_t length, unsigned flags = 0) {
        Key key{};
        void* memory = nullptr;
        check(tl_allocate(handle(), length, flags, &memory, &key));
        return {Region(handle(), key), Buffer(static_cast<std::byte*>(memory), length)};
    }

    Status put(const Key& key, uint64_t offset, Bytes data, Wrid wrid) noexcept {
        return Status{tl_put(handle(), &key, offset, data.data(), data.size(), number(wrid))};
    }

    // put_notify in C's order. It is no overload, which would make calls with `{}` ambiguous.
    Status put_and_notify(const Key& key, uint64_t offset, Bytes data, ContextId context, TagId tag,
                          Wrid wrid) noexcept {
        return put_notify(key, offset, data, static_cast<uint32_t>(tag), static_cast<uint32_t>(context),
                          wrid);
    }

    // The tag precedes the context here, unlike in C. Prefer put_and_notify.
    Status put_notify(const Key& key, uint64_t offset, Bytes data, uint32_t tag, uint32_t context,
                      Wrid wrid) noexcept {
        return Status{
            tl_put_notify(handle(), &key, offset, data.data(), data.size(), context, tag, number(wrid))};
    }

    Status get(const Key& key, uint64_t offset, Buffer buffer, Wrid wrid) noexcept {
        return Status{tl_get(handle(), &key, offset, buffer.data(), buffer.size(), number(wrid))};
    }

    Status fetch_add(const Key& key, uint64_t offset, uint64_t add, uint64_t* previous, Wrid wrid) noexcept {
        return Status{tl_atomic(handle(), &key, offset, TL_FETCH_ADD, add, 0, previous, number(wrid))};
    }

    Status swap(const Key& key, uint64_t offset, uint64_t value, uint64_t* previous, Wrid wrid) noexcept {
        return Status{tl_atomic(handle(), &key, offset, TL_SWAP, value, 0, previous, number(wrid))};
    }

    Status compare_swap(const Key& key, uint64_t offset, uint64_t expected, uint64_t value,
                        uint64_t* previous, Wrid wrid) noexcept {
        return Status{
            tl_atomic(handle(), &key, offset, TL_COMPARE_SWAP, value, expected, previous, number(wrid))};
    }

    Status atomic(const Key& key, uint64_t offset, tl_atomic_kind kind, uint64_t operand, uint64_t expected,
                  uint64_t* previous, Wrid wrid) noexcept {
        return Status{tl_atomic(handle(), &key, offset, kind, operand, expected, previous, number(wrid))};
    }

    Status atomic32(const Key& key, uint64_t offset, tl_atomic_kind kind, uint32_t operand, uint32_t expected,
                    uint32_t* previous, Wrid wrid) noexcept {
        return Status{tl_atomic32(handle(), &key, offset, kind, operand, expected, previous, number(wrid))};
    }

    Status flush(Rank peer, Wrid wrid) noexcept {
        return Status{tl_flush(handle(), number(peer), number(wrid))};
    }

    std::optional<uint64_t> counter(const char* key) const noexcept {
        uint64_t value = 0;
        return tl_counter(handle(), key, &value) == TL_OK ? std::optional(value) : std::nullopt;
    }

    std::string report(tl_report_kind kind) const {
        std::string text;
        size_t length = 0;
        // A report can grow between the call that measures it and the one that fills it in.
        do {
            text.resize(length + 1);
            length = tl_report(handle(), kind, text.data(), text.size());
        } while (length >= text.size());
        text.resize(length);
        return text;
    }

    std::string last_error() const { return report(TL_REPORT_LAST_ERROR); }

private:
    using Lookup = std::function<Address(Rank)>;

    // The deleter owns the lookup, so that it lives exactly as long as the endpoint that calls it.
    struct Close {
        std::unique_ptr<Lookup> lookup;
        void operator()(tl_endpoint* endpoint) const noexcept { tl_close(endpoint); }
    };

    Endpoint(tl_endpoint* made, std::unique_ptr<Lookup> lookup) : handle_(made, Close{std::move(lookup)}) {}

    static size_t look_up(void* state, tl_rank rank, void* out) noexcept {
        try {
            const Address found = (*static_cast<Lookup*>(state))(Rank{rank});
            const size_t length = std::min<size_t>(found.size(), TL_ADDRESS_MAX);
            std::copy_n(found.data(), length, static_cast<std::byte*>(out));
            return length;
        } catch (...) {
            return 0;
        }
    }

    template <typename Make>
    static Endpoint make_with(const Options& options, Make make) {
        std::vector<tl_setting> settings;
        settings.reserve(options.settings.size());
        for (const auto& [key, value] : options.settings) {
            settings.push_back({key.c_str(), value.c_str()});
        }
        auto lookup = std::make_unique<Lookup>(options.lookup);
        tl_options given = TL_OPTIONS_INIT;
        given.flags = (options.thread_safe ? TL_THREAD_SAFE : 0) |
                      (options.interruptible ? TL_INTERRUPTIBLE : 0) | (options.one_host ? TL_ONE_HOST : 0) |
                      (options.access_may_finish ? TL_ACCESS_MAY_FINISH : 0);
        given.settings = settings.data();
        given.setting_count = settings.size();
        given.job_key = options.job_key;
        given.lookup = *lookup ? look_up : nullptr;
        given.lookup_state = lookup.get();
        tl_endpoint* made = nullptr;
        tl_error error{};
        if (const tl_status status = make(&given, &made, &error); status != TL_OK) {
            throw Error(Status{status}, error.message);
        }
        return {made, std::move(lookup)};
    }

    static tl_completion* plain(std::span<Completion> completions) noexcept {
        return reinterpret_cast<tl_completion*>(completions.data());
    }

    void check(tl_status status) const {
        if (status < 0) {
            throw Error(Status{status}, last_error());
        }
    }

    std::unique_ptr<tl_endpoint, Close> handle_;
};

}  // namespace v1
}  // namespace trunkline
