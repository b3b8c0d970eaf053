#include "core/protocol/copy_choice.hpp"

#include <algorithm>
#include <limits>

namespace tl {
namespace {

// In bursts. Trials of a way that takes twice as long then cost 1%. With its trial a period is prime, so that
// trials do not keep step with a program's loop.
constexpr int kLongestPeriod = 254;

// A stream that never drains is timed in stretches of this many messages.
constexpr uint32_t kLongestBurst = 256;

// A direct copy leaves half the data in the sender's cache. What the program pays to read it is not timed.
constexpr float kHandicapOfDirect = 1.1F;

// Above the handicap, so that a tie changes nothing.
constexpr float kMarginToChange = 1.15F;

}  // namespace

CopyChoice::SizeClass CopyChoice::class_of(uint64_t length) noexcept {
    return length < 256 * kKiB ? 0 : length < 1 * kMiB ? 1 : length < 4 * kMiB ? 2 : 3;
}

CopyChoice::CopyChoice() noexcept {
    for (size_t size = class_of(kMiB); size < kSizeClasses; ++size) {
        contests_[size].fill({.direct = true});
    }
}

bool CopyChoice::begin(SizeClass size, Rank sender, Instant now) noexcept {
    Burst& burst = bursts_[size];
    if (burst.moving == 0) {
        burst = {.contest = number(sender) % kContests, .began = now};
    }
    ++burst.moving;
    return contests_[size][burst.contest].goes_directly();
}

void CopyChoice::end(SizeClass size, uint64_t bytes, Instant now) noexcept {
    Burst& burst = bursts_[size];
    burst.bytes += bytes;
    if (--burst.moving != 0 && ++burst.ended < kLongestBurst) {
        return;
    }
    const auto time = static_cast<float>((now - burst.began).count());
    contests_[size][burst.contest].record(burst.bytes == 0 ? std::numeric_limits<float>::infinity()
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
        return;
    }
    // A change is soon checked, in case the usual way was only unlucky.
    const bool changes = trial_wins();
    direct = direct != changes;
    period = changes ? kShortestPeriod : static_cast<uint8_t>(std::min(4 * period, kLongestPeriod));
    bursts_left = period;
}

// Late senders can spoil the medians, and one buffer that was in the cache the minima, so both must agree.
bool CopyChoice::Contest::trial_wins() noexcept {
    std::ranges::sort(usual);
    std::ranges::sort(tried);
    const auto wins = [this](size_t place) { return tried[place] * kMarginToChange < usual[place]; };
    return wins(0) && wins(kTimedBursts / 2);
}

}  // namespace tl
