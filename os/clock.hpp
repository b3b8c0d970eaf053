// Monotonic time.
#pragma once

#include <chrono>

namespace tl::os {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Instant kNever = Instant::max();

inline Instant now() noexcept {
    return std::chrono::steady_clock::now();
}

}  // namespace tl::os
