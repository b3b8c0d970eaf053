#include "core/protocol/copy_choice.hpp"

#include <algorithm>
#include <limits>

namespace tl {
namespace {

// In bursts. Trials of a way that takes twice as long then cost 1%. With its trial a period is prime, so that
// trials do not keep step with a program's loop.
constexpr int kLongestPeriod = 254;

// For a way that has lost by more than that.
constexpr int kPeriodAfterRout = 2036;
constexpr float kRout = 2;

// A stream that never drains is timed in stretches of this many messages.
constexpr uint32_t kLongestBurst = 256;

// A direct copy leaves half the data in the sender's cache. What the program pays to read it is not timed.
constexpr float kHandicapOfDirect = 1.1F;

// Above the handicap, so that a tie changes nothing.
constexpr float kMarginToChange = 1.15F;

}  // namespace

CopyChoice::Class CopyChoice::class_of(uint64_t length, bool is_busy) noexcept {
    const auto size = std::ranges::count_if(kSizes, [length](uint64_t least) { return length >= least; });
    return static_cast<Class>(2 * size + (is_busy ? 1 : 0));
}

CopyChoice::CopyChoice() noexcept {
    for (size_t kind = class_of(kMiB, false); kind < kClasses; ++kind) {
        contests_[kind].fill({.direct = true});
    }
}

// One burst early, since a long one's end is the beginning of the next.
bool CopyChoice::needs_time(Class kind, Rank sender) const noexcept {
    const Burst& burst = bursts_[kind];
    const size_t contest = burst.moving != 0 ? burst.contest : number(sender) % kContests;
    return contests_[kind][contest].bursts_left <= kTimedBursts + 1;
}

bool CopyChoice::begin(Class kind, Rank sender, Instant now) noexcept {
    Burst& burst = bursts_[kind];
    if (burst.moving == 0) {
        burst = {.contest = number(sender) % kContests, .began = now};
    }
    ++burst.moving;
    return contests_[kind][burst.contest].goes_directly();
}

void CopyChoice::end(Class kind, uint64_t bytes, Instant now) noexcept {
    Burst& burst = bursts_[kind];
    burst.bytes += bytes;
    if (--burst.moving != 0 && ++burst.ended < kLongestBurst) {
        return;
    }
    const auto time = static_cast<float>((now - burst.began).count());
    contests_[kind][burst.contest].record(burst.bytes == 0 ? std::numeric_limits<float>::infinity()
                                                           : time / static_cast<float>(burst.bytes));
    burst = {.contest = burst.contest, .moving = burst.moving, .began = now};
}

void CopyChoice::Contest::record(float cost) noexcept {
    if (--bursts_left < kTimedBursts) {
        (on_trial ? tried : usual)[bursts_left] = goes_directly() ? cost * kHandicapOfDirect : cost;
    }
    if (bursts_left != 0) {
        return;
    }
    on_trial = !on_trial;
    if (on_trial) {
        bursts_left = kTimedBursts;
    } else {
        end_trial();
    }
}

// Late senders can spoil the medians, and one buffer that was in the cache the minima, so both must agree.
void CopyChoice::Contest::end_trial() noexcept {
    std::ranges::sort(usual);
    std::ranges::sort(tried);
    const auto beats = [](const Costs& one, const Costs& other, float margin) {
        return one[0] * margin < other[0] && one[kTimedBursts / 2] * margin < other[kTimedBursts / 2];
    };
    const bool changes = beats(tried, usual, kMarginToChange);
    const int longest = beats(usual, tried, kRout) ? kPeriodAfterRout : kLongestPeriod;
    direct = direct != changes;
    // A change is soon checked, in case the usual way was only unlucky.
    period = changes ? kShortestPeriod : static_cast<uint16_t>(std::min(4 * period, longest));
    bursts_left = period;
}

}  // namespace tl
