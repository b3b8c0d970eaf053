// The memlock limit, and budgets for pinned memory that fit it.
#pragma once

#include <optional>

#include "core/base/settings.hpp"

namespace tl::verbs {

inline constexpr std::string_view kMemlockRemedy =
    "raise it with 'ulimit -l', in /etc/security/limits.conf, or in the scheduler's LimitMEMLOCK";

// Empty if there is none.
std::optional<uint64_t> memlock_limit() noexcept;

struct MemoryBudgets {
    uint64_t pinned = 0;        // the library's own buffers
    uint64_t registration = 0;  // the caller's memory
};

// The settings' values, or else shares of the limit that leave room for the device's queues. Throws Error,
// with both values and the remedy, if the limit or the setting is under `least_pinned`.
MemoryBudgets memory_budgets(const Settings& settings, uint64_t least_pinned,
                             std::optional<uint64_t> memlock = memlock_limit());

}  // namespace tl::verbs
