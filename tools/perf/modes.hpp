// The microbenchmarks. Each is one iteration, which every rank runs and rank 0 times.
#pragma once

#include <chrono>

#include "tools/job/meeting.hpp"
#include "tools/job/route.hpp"

namespace trunkline::tools::perf {

using Clock = std::chrono::steady_clock;

// One rank's state while one size is measured.
struct Bench {
    Participant& member;
    const Meeting& meeting;
    bool check = false;
    size_t size = 0;
    size_t window = 1;
    uint64_t iteration = 0;  // never repeats in a run, so that stale data shows
    Participant::Buffer outgoing;
    Participant::Buffer incoming;
    Key key{};  // of the partner's `incoming`
    std::vector<Ticket> tickets;

    // For a mode that times only a part of its iteration, and on endpoints of its own.
    std::optional<Clock::duration> timed_part;
    std::optional<RouteTaken> route;

    uint32_t rank() const noexcept { return member.rank(); }
};

enum class Shape : uint8_t {
    pair,      // rank 0 and the last rank, which on several nodes is on another
    halves,    // each rank of the first half with one of the second
    to_first,  // every other rank with rank 0
    everyone,
};

enum class Figure : uint8_t {
    half_round_trip,
    whole_time,
    throughput,  // of a window of operations at a time
};

struct Mode {
    const char* name;
    const char* summary;
    Shape shape;
    Figure figure;
    const char* default_sizes;
    void (*iterate)(Bench&);
    uint32_t directions = 1;  // in which a pair's data flows
    bool exposes_memory = false;
    bool has_one_size = false;
    uint64_t most_default_iterations = UINT64_MAX;

    // To or from how many peers the busiest rank has a window in flight, and how many windows the job has.
    uint64_t peers_of_busiest(uint32_t job_size) const noexcept;
    uint64_t windows_in_job(uint32_t job_size) const noexcept;
};

std::span<const Mode> all_modes() noexcept;

// In a pair. The ranks between the two have none.
std::optional<uint32_t> partner_of(const Participant& member) noexcept;

}  // namespace trunkline::tools::perf
