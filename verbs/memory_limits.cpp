#include "verbs/memory_limits.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "os/mapping.hpp"

namespace tl::verbs {
namespace {

constexpr uint64_t kAmplePinned = 64 * kMiB;

// The kernel counts completion and work queues against the limit too.
constexpr uint64_t kQueuesShare = 8;

uint64_t ample_registration() noexcept {
    return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * os::page_size() / 4;
}

}  // namespace

std::optional<uint64_t> memlock_limit() noexcept {
    rlimit limit{};
    if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

MemoryBudgets memory_budgets(const Settings& settings, uint64_t least_pinned,
                             std::optional<uint64_t> memlock) {
    const uint64_t limit = memlock.value_or(UINT64_MAX);
    if (settings.pinned_budget && *settings.pinned_budget < least_pinned) {
        throw Error(Status::bad_setting,
                    concat("TRUNKLINE_PINNED_BUDGET is ", size_text(*settings.pinned_budget),
                           ", but the network links need at least ", size_text(least_pinned)));
    }
    if (!settings.pinned_budget && limit / 2 < least_pinned) {
        throw Error(Status::no_resource, concat("the memlock limit is ", size_text(limit),
                                                ", but the network links need at least ",
                                                size_text(2 * least_pinned), ": ", kMemlockRemedy));
    }
    const uint64_t pinned = settings.pinned_budget.value_or(std::min(limit / 2, kAmplePinned));
    const uint64_t usable = limit - limit / kQueuesShare;
    const uint64_t rest = usable - std::min(usable, pinned);
    return {pinned, settings.registration_budget.value_or(std::min(rest, ample_registration()))};
}

}  // namespace tl::verbs
