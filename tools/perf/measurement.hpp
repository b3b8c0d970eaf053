// Runs one mode at each size: sizes the buffers and the iterations, warms up, and times.
#pragma once

#include "tools/perf/modes.hpp"

namespace trunkline::tools::perf {

inline constexpr uint64_t kLargestSize = uint64_t{1} << 30;
inline constexpr uint64_t kLargestWindow = uint64_t{1} << 16;
inline constexpr uint64_t kMostIterations = 10'000'000;

// Rank 0 sends it to the others, so a server needs no options of its own.
struct Plan {
    static constexpr size_t kMostSizes = 128;

    uint32_t mode = 0;  // in all_modes()
    uint32_t check = 0;
    uint64_t window = 0;
    uint64_t iterations = 0;  // 0 to choose by the size
    uint64_t size_count = 0;
    std::array<uint64_t, kMostSizes> sizes{};
};

// Of an iteration, in microseconds; for a ping-pong, of half of one.
struct Times {
    double least = 0;
    double median = 0;
    double mean = 0;
    double p99 = 0;
    double p999 = 0;
    double most = 0;
};

struct Row {
    uint64_t size = 0;
    uint64_t window = 0;
    uint64_t iterations = 0;
    RouteTaken route;  // of rank 0's operations
    Times times;
    double operations_a_second = 0;  // of the whole job
    double megabytes_a_second = 0;
};

// All ranks call it, and rank 0 gives its plan and gets each row as it is measured.
void measure(Participant& member, const Meeting& meeting, Plan plan,
             const std::function<void(const Row&)>& report);

}  // namespace trunkline::tools::perf
