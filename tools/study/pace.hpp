// The pace of a paced job.
//
// The library's pools and store grow with bursts and rates, which in a free run depend on the scheduler. A
// paced job fixes both: all ranks take the same few steps, a wave, and the next wave starts only when that
// has ended everywhere and has lasted its time. The worker keeps this pace, and the plan is told of it.
//
// Its sends are synchronous, and so get no credit: a receiver that has run out of those recalls them from
// hundreds of idle peers at once, at a time of its own.
#pragma once

#include "os/clock.hpp"
#include "tools/study/job.hpp"

namespace trunkline::tools::study {

inline constexpr uint32_t kStepsPerWave = 4;

bool uses_rendezvous(const Job& job) noexcept;

// Those that go each way when two ranks send each other so many eager messages.
uint64_t frames_for(const Job& job, uint64_t messages) noexcept;

// Of the frame that carries a message, or announces it.
uint64_t frame_length(const Job& job) noexcept;

// The least that a wave lasts.
tl::os::Duration wave_time(const Job& job) noexcept;

// The most messages that a rank sends in the time that an idle connection takes to give up its frames.
uint64_t unretired_messages(const Job& job) noexcept;

}  // namespace trunkline::tools::study
