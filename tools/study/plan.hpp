// What the busiest rank of a job will use. Queue pairs and pinned memory come from the library's own sizing
// code. Host memory adds the adapter's queues as mlx5 lays them out, and so is an estimate.
#pragma once

#include <optional>

#include "tools/study/job.hpp"

namespace trunkline::tools::study {

struct Plan {
    uint64_t send_qps = 0;  // trunks and RC pairs
    uint64_t incoming = 0;
    uint64_t pinned_bytes = 0;
    uint64_t most_pinned_bytes = 0;  // under any load
    uint64_t host_bytes = 0;         // pinned memory, queues and the peers' records
    uint64_t most_host_bytes = 0;    // with full pools and a full unexpected budget
};

Plan plan_for(const Job& job);

// RC as it is without an SRQ, where each connection has this many buffers of its own. Trunkline never runs
// so; it is the yardstick.
inline constexpr uint64_t kPrivateBuffers = 16;
Plan plan_with_private_queues(const Job& job);

// The job over `link`, with as many connections as its traffic asks for.
Job without_connection_budgets(Job job, LinkChoice link);

// The job with its budgets halved until most_host_bytes fits, the costliest first. Empty if
// even the smallest budgets do not fit.
std::optional<Job> shrunk_to_fit(Job job, uint64_t bytes_per_rank);

}  // namespace trunkline::tools::study
