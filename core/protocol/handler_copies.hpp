// The memory in which messages that are not whole are put together for their handlers.
//
// A copy leaves its message waiting and its send open, so it can be given up at any time: for a receive that
// matches after all, or because its sender is silent while others wait for room. One starts only while the
// others hold less than kRoom, and none is longer than the rank's share of memory. Memory that an adapter may
// write cannot be given up at once, so only half of the room is filled that way, and the rest in frames.
#pragma once

#include <cstdlib>

#include "core/protocol/chunker.hpp"
#include "core/protocol/memory_share.hpp"
#include "core/protocol/unexpected_store.hpp"

namespace tl {

struct HandlerCopy : Slot {
    enum class State : uint8_t {
        waiting,  // for room
        moving,
        whole,
        doubted,    // it waits for room again once its sender has answered something
        stuck,      // it is too long, or its sender is lost
        abandoned,  // it is freed when its receive has ended
    };

    State state = State::waiting;
    bool is_direct = false;
    Index older = kNone;
    const Message* message = nullptr;
    uint64_t length = 0;
    Operation* receive = nullptr;
    std::unique_ptr<std::byte[]> bytes;
    uint64_t arrived = 0;  // when it was last seen to move
    Instant moved_at;
    Duration patience{};
};

class HandlerCopies {
public:
    HandlerCopies(Operations& operations, PeerTable& peers, Chunker& chunker, const MemoryShare& share,
                  LinkHost& host)
        : held_(host.counters().handler_bytes),
          operations_(operations),
          peers_(peers),
          chunker_(chunker),
          share_(share),
          host_(host) {}

    // The copy must be dropped before its message leaves matching. Null when memory is exhausted.
    HandlerCopy* make(const Message& message) noexcept;
    void drop(HandlerCopy& copy) noexcept;

    bool can_start() const noexcept { return !waiting_.empty() && held_.now < kRoom && !out_of_memory_; }
    void start_waiting() noexcept;

    // Returns the message whose copy this has made whole, if any.
    const Message* on_ended(Operation& receive) noexcept;

    void on_timer(Instant now) noexcept;

private:
    static constexpr uint64_t kRoom = 32 * kMiB;

    using Copies = List<&HandlerCopy::older, &Slot::next>;

    void enter(HandlerCopy& copy, HandlerCopy::State state) noexcept;
    bool is_too_long(const Message& message) noexcept;
    bool start(HandlerCopy& copy) noexcept;
    bool begin_receive(HandlerCopy& copy) noexcept;
    void give_up(HandlerCopy& copy) noexcept;
    void free_bytes(HandlerCopy& copy) noexcept;
    void watch_waiting() noexcept;
    bool evict_silent(Instant now) noexcept;
    void doubt_waiting() noexcept;

    Slab<HandlerCopy> slab_;
    Copies waiting_;
    Copies moving_;
    uint64_t held_directly_ = 0;
    bool out_of_memory_ = false;
    bool has_warned_ = false;
    Instant next_look_ = os::kNever;
    Gauge& held_;
    Operations& operations_;
    PeerTable& peers_;
    Chunker& chunker_;
    const MemoryShare& share_;
    LinkHost& host_;
};

}  // namespace tl
