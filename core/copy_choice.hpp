// Whether long messages from the same host are copied directly by the kernel, or pass through frames.
//
// Either can take half the time of the other, depending on the processor, the kernel and where the two ranks
// run. So the receiver times the way that it uses, and now and then tries the other. It times bursts, which
// last while any message of a size class is moving, so that overlapping messages count once. A late sender
// can only lengthen a burst, and therefore the quickest of a few stands for its way.
#pragma once

#include <array>
#include <limits>

#include "core/types.hpp"

namespace tl {

class CopyChoice {
public:
    // Under 256 KiB, under 1 MiB, under 4 MiB, and the rest.
    using SizeClass = uint8_t;
    static SizeClass class_of(uint64_t length) noexcept;

    // A message starts to move. Returns whether it is to be copied directly.
    bool begin(SizeClass size, Instant now) noexcept;

    // Once for every `begin`, with the bytes that arrived.
    void end(SizeClass size, uint64_t bytes, Instant now) noexcept;

private:
    static constexpr uint16_t kTimedBursts = 3;
    static constexpr uint16_t kShortestPeriod = 16;
    static constexpr double kUntimed = std::numeric_limits<double>::infinity();

    struct Contest {
        bool direct = false;
        bool on_trial = false;
        uint16_t bursts_left = kTimedBursts + 1;  // of the trial, or until it
        uint16_t period = kShortestPeriod;
        double usual_cost = kUntimed;  // time per byte
        double trial_cost = kUntimed;

        // ---- The burst.
        uint32_t moving = 0;
        uint64_t messages = 0;
        uint64_t bytes = 0;
        Instant began{};

        void record(double cost) noexcept;
    };

    std::array<Contest, 4> contests_{{{}, {}, {.direct = true}, {.direct = true}}};
};

}  // namespace tl
