// Whether long messages from the same host are copied directly by the kernel, or pass through frames.
//
// Either can take half the time of the other, depending on the processor, the kernel and where the two ranks
// run. So the receiver times the way that it uses, and now and then tries the other. It times bursts, which
// last while any message of a size class is moving, so that overlapping messages count once. A burst is
// compared only with others that the same sender began, since some neighbours are nearer than others.
#pragma once

#include <array>

#include "core/base/types.hpp"

namespace tl {

class CopyChoice {
public:
    // Under 256 KiB, under 1 MiB, under 4 MiB, and the rest.
    using SizeClass = uint8_t;
    static SizeClass class_of(uint64_t length) noexcept;

    CopyChoice() noexcept;

    // A message starts to move. Returns whether it is to be copied directly.
    bool begin(SizeClass size, Rank sender, Instant now) noexcept;

    // Once for every `begin`, with the bytes that arrived.
    void end(SizeClass size, uint64_t bytes, Instant now) noexcept;

private:
    static constexpr size_t kSizeClasses = 4;
    static constexpr uint8_t kTimedBursts = 3;
    static constexpr uint8_t kShortestPeriod = 16;

    // Senders share this many contests. It is prime, so that a grid's strides spread over them.
    static constexpr size_t kContests = 31;

    struct Contest {
        using Costs = std::array<float, kTimedBursts>;  // time per byte

        bool direct = false;
        bool on_trial = false;
        uint8_t bursts_left = kTimedBursts + 1;  // of the trial, or until it
        uint8_t period = kShortestPeriod;
        Costs usual{};
        Costs tried{};

        bool goes_directly() const noexcept { return direct != on_trial; }
        void record(float cost) noexcept;
        bool trial_wins() noexcept;
    };

    struct Burst {
        size_t contest = 0;
        uint32_t moving = 0;
        uint32_t ended = 0;
        uint64_t bytes = 0;
        Instant began{};
    };

    std::array<Burst, kSizeClasses> bursts_;
    std::array<std::array<Contest, kContests>, kSizeClasses> contests_;
};

}  // namespace tl
