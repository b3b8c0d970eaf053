#include "core/copy_choice.hpp"

#include <algorithm>

namespace tl {
namespace {

// In bursts. Trials of a way that takes twice as long then cost 1%.
constexpr int kLongestPeriod = 256;

// A burst may never end, as when one sender is stopped. That must not keep the rest on trial.
constexpr uint64_t kMostMessagesOnTrial = 256;

// A direct copy leaves half the data in the sender's cache. What the program pays to read it is not timed.
constexpr double kHandicapOfDirect = 1.15;

// Keeps a tie from changing the way back and forth.
constexpr double kMarginToChange = 1.1;

}  // namespace

CopyChoice::SizeClass CopyChoice::class_of(uint64_t length) noexcept {
    return length < 256 * kKiB ? 0 : length < 1 * kMiB ? 1 : length < 4 * kMiB ? 2 : 3;
}

bool CopyChoice::begin(SizeClass size, Instant now) noexcept {
    Contest& contest = contests_[size];
    if (contest.moving++ == 0) {
        contest.messages = 0;
        contest.bytes = 0;
        contest.began = now;
    }
    const bool tries = ++contest.messages <= kMostMessagesOnTrial && contest.on_trial;
    return contest.direct != tries;
}

void CopyChoice::end(SizeClass size, uint64_t bytes, Instant now) noexcept {
    Contest& contest = contests_[size];
    contest.bytes += bytes;
    if (--contest.moving == 0) {
        const auto time = static_cast<double>((now - contest.began).count());
        contest.record(contest.bytes == 0 ? kUntimed : time / static_cast<double>(contest.bytes));
    }
}

void CopyChoice::Contest::record(double cost) noexcept {
    if (--bursts_left < kTimedBursts) {
        double& least = on_trial ? trial_cost : usual_cost;
        least = std::min(least, direct != on_trial ? cost * kHandicapOfDirect : cost);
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
    const bool changes = trial_cost * kMarginToChange < usual_cost;
    direct = direct != changes;
    period = changes ? kShortestPeriod : static_cast<uint16_t>(std::min(4 * period, kLongestPeriod));
    bursts_left = period;
    usual_cost = kUntimed;
    trial_cost = kUntimed;
}

}  // namespace tl
