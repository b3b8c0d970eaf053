// The pace of a paced job.
//
// The library's pools and store grow with bursts and rates, which in a free run depend on the scheduler. A
// paced job fixes both: all ranks take the same few steps, a wave, and the next wave starts only when that
// has ended everywhere and has lasted its time. The worker keeps this pace, and the plan is told of it.
#pragma once

#include "os/clock.hpp"
#include "tools/study/job.hpp"

namespace trunkline::tools::study {

inline constexpr uint32_t kStepsPerWave = 4;

// A peer's first message is answered with an allowance and a release.
inline constexpr uint64_t kOpeningFrames = 2;

bool uses_rendezvous(const Job& job) noexcept;

// Of the frame that carries a message, or announces it.
uint64_t frame_length(const Job& job) noexcept;

// The least that a wave lasts.
tl::os::Duration wave_time(const Job& job, bool meets_new_peers) noexcept;

// The most messages that a rank sends in the time that an idle connection takes to give up its frames.
uint64_t unretired_messages(const Job& job) noexcept;

}  // namespace trunkline::tools::study
