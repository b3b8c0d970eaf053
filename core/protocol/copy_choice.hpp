// Whether messages from the same host that take a rendezvous are copied directly by the kernel, or pass
// through frames.
//
// Either can take half the time of the other, depending on the processor, the kernel and where the two ranks
// run. So the receiver times the way that it uses, and now and then tries the other. It times bursts, which
// last while any message of a class is moving, so that overlapping messages count once. A burst is compared
// only with others that the same sender began, since some neighbours are nearer than others.
//
// Frames cost two copies, but two processors make them at once. That gains nothing while the receiver has
// data of its own to send, so such messages are classes of their own.
#pragma once

#include <array>

#include "core/base/types.hpp"

namespace tl {

class CopyChoice {
public:
    using Class = uint8_t;
    static Class class_of(uint64_t length, bool is_busy) noexcept;

    CopyChoice() noexcept;

    // Whether the next two look at the time, which few bursts are worth.
    bool needs_time(Class kind, Rank sender) const noexcept;

    // A message starts to move. Returns whether it is to be copied directly.
    bool begin(Class kind, Rank sender, Instant now) noexcept;

    // Once for every `begin`, with the bytes that arrived.
    void end(Class kind, uint64_t bytes, Instant now) noexcept;

private:
    // Where each size class but the first begins.
    static constexpr std::array<uint64_t, 5> kSizes{32 * kKiB, 128 * kKiB, 256 * kKiB, 1 * kMiB, 4 * kMiB};
    static constexpr size_t kClasses = 2 * (kSizes.size() + 1);

    static constexpr uint8_t kTimedBursts = 3;
    static constexpr uint16_t kShortestPeriod = 16;

    // Senders share this many contests. It is prime, so that a grid's strides spread over them.
    static constexpr size_t kContests = 31;

    struct Contest {
        using Costs = std::array<float, kTimedBursts>;  // time per byte

        bool direct = false;
        bool on_trial = false;
        uint16_t bursts_left = kTimedBursts + 1;  // of the trial, or until it
        uint16_t period = kShortestPeriod;
        Costs usual{};
        Costs tried{};

        bool goes_directly() const noexcept { return direct != on_trial; }
        void record(float cost) noexcept;
        void end_trial() noexcept;
    };

    struct Burst {
        size_t contest = 0;
        uint32_t moving = 0;
        uint32_t ended = 0;
        uint64_t bytes = 0;
        Instant began{};
    };

    std::array<Burst, kClasses> bursts_;
    std::array<std::array<Contest, kContests>, kClasses> contests_;
};

}  // namespace tl
