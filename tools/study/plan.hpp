// What the busiest rank of a job will use.
//
// Pools grow with bursts, which the scheduler decides, so pinned memory is a range: from the pools' first
// sizes to their caps, both by the library's own sizing code. Host memory adds the adapter's queues as mlx5
// lays them out, and so is an estimate.
#pragma once

#include <optional>

#include "tools/study/job.hpp"

namespace trunkline::tools::study {

struct JobPlan {
    // Trunks and RC pairs. The three differ only where timing decides which peers of the mix earn a
    // connection, or which get stripes.
    uint64_t least_send_qps = 0;
    uint64_t send_qps = 0;
    uint64_t most_send_qps = 0;
    uint64_t incoming = 0;

    uint64_t least_pinned_bytes = 0;
    uint64_t pinned_bytes = 0;       // an estimate within the range, from the pattern's bursts
    uint64_t most_pinned_bytes = 0;  // under any load

    // Each of those three, with the queues and the peers' records.
    uint64_t least_host_bytes = 0;
    uint64_t host_bytes = 0;
    uint64_t most_host_bytes = 0;  // and with a full unexpected budget
};

// Fewer than the job's if a budget is too small to be divided among them all.
uint64_t rails_in_use(const Job& job) noexcept;

JobPlan plan_for(const Job& job);

// RC as it is without an SRQ, where each connection has this many buffers of its own. Trunkline never runs
// so; it is the yardstick.
inline constexpr uint64_t kPrivateBuffers = 16;
JobPlan plan_with_private_queues(const Job& job);

// The job over `link`, with as many connections as its traffic asks for.
Job without_connection_budgets(Job job, StudiedLinks link);

// The job with its budgets halved until most_host_bytes fits, the costliest first. Empty if
// even the smallest budgets do not fit.
std::optional<Job> shrunk_to_fit(Job job, uint64_t bytes_per_rank);

}  // namespace trunkline::tools::study
