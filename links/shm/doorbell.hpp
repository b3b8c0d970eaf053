// Waking a sleeping endpoint, at the price of one plain load for a sender whose receiver is awake. The bell
// is a datagram socket named after the incarnation, so ringing needs no descriptor for each neighbour.
//
// The sleeper stores a new number in its segment's `nap`, and then looks for frames. A sender stores its
// frame, and then loads `nap`. Without a fence between the sender's two steps both can miss the other, but
// only while the frame's store is on its way out of the sender's processor. So the sleeper pays instead: it
// looks once more after kSettleTime. The same holds for a sender that sleeps until there is room.
#pragma once

#include "links/shm/segment.hpp"

namespace tl::shm {

// Stores leave a processor within microseconds, and at once when it is interrupted.
inline constexpr Duration kSettleTime = std::chrono::milliseconds(1);

// "trunkline-bell-5f3a…", made without allocating.
class SocketName {
public:
    SocketName(const char* purpose, uint64_t incarnation) noexcept;
    std::string_view text() const noexcept { return letters_.data(); }

private:
    std::array<char, 48> letters_{};
};

class Doorbell {
public:
    // Throws std::system_error.
    explicit Doorbell(uint64_t incarnation);

    int descriptor() const noexcept { return bell_.get(); }

    // Follows the store that the segment's owner may be waiting for.
    void wake(Segment& segment) noexcept {
        // Keeps the compiler from loading before that store, which would widen the gap without bound.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (segment.nap.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            end_nap(segment);
        }
    }

    void ring(uint64_t incarnation) noexcept { send(incarnation, Reason::wake); }

    // Has it look at what concerns it in the segments: a refusal, a farewell, a closing or a recalled ring.
    void notify(uint64_t incarnation) noexcept { send(incarnation, Reason::notice); }

    enum class Heard : uint8_t { nothing, ring, notice };

    // In doubt, it reports a notice.
    Heard clear() noexcept;

    // It needs no process id, so it works between containers. A forked child keeps its parent's bell.
    bool is_gone(uint64_t incarnation) noexcept;

    // Runs `use` with one descriptor free for it, even in a process that is at its limit.
    template <typename Use>
    void lend_descriptor(Use use) noexcept {
        sender_ = {};
        use();
        renew_sender();
    }

private:
    enum class Reason : uint8_t { wake, notice };

    void end_nap(Segment& segment) noexcept;
    bool send(uint64_t incarnation, Reason reason) noexcept;
    void renew_sender() noexcept;

    os::Descriptor bell_;
    os::Descriptor sender_;  // empty if another thread has taken its descriptor
};

}  // namespace tl::shm
