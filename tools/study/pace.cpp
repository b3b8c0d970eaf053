#include "tools/study/pace.hpp"

#include "core/protocol/frame.hpp"
#include "srq/connections/connected_link.hpp"

namespace trunkline::tools::study {
namespace {

using tl::os::Duration;

// The ud link takes 512 datagrams in 100 ms for a load that needs more buffers.
constexpr Duration kDatagramTime = std::chrono::microseconds(250);

// A connection is retired by the first tick that finds it where the tick before left it.
constexpr Duration kRetirementTime = 2 * tl::srq::ConnectedLink::kTick;

// Ticks fall between waves, so each of those two can be a wave late.
constexpr uint64_t kLateSteps = uint64_t{2} * kStepsPerWave;

// A rendezvous takes an RTS, an answer and a release.
constexpr uint64_t kRendezvousFrames = 3;

// What the retransmit buffers starts with for the job's frames, where no budget cuts that down.
uint64_t first_slots(const Job& job) noexcept {
    const size_t size_class = tl::network::class_of(sizeof(tl::network::FrameHeader) + frame_length(job));
    return tl::srq::sizes_for({}, kLargestBudget).retransmit[size_class].block_slots;
}

Duration step_time(const Job& job) noexcept {
    const uint64_t datagrams =
        uses_rendezvous(job) ? kRendezvousFrames : frame_length(job) / job.mtu + frames_for(job, 1);
    const auto slots = static_cast<int64_t>(first_slots(job) - kLateSteps);
    return std::max(kDatagramTime * static_cast<int64_t>(datagrams), kRetirementTime / slots);
}

}  // namespace

bool uses_rendezvous(const Job& job) noexcept {
    return job.message_bytes > tl::network::kEagerLimit;
}

// Every synchronous message is answered with a release. Of others only the first is, and with credit.
uint64_t frames_for(const Job& job, uint64_t messages) noexcept {
    return job.paced ? 2 * messages : messages + 2;
}

uint64_t frame_length(const Job& job) noexcept {
    const uint64_t header = job.paced ? sizeof(tl::frame::Rts) : sizeof(tl::frame::Eager);
    return header + (uses_rendezvous(job) ? 0 : job.message_bytes);
}

Duration wave_time(const Job& job) noexcept {
    return kStepsPerWave * step_time(job);
}

uint64_t unretired_messages(const Job& job) noexcept {
    return static_cast<uint64_t>(kRetirementTime / step_time(job)) + kLateSteps;
}

}  // namespace trunkline::tools::study
