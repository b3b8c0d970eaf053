// Running one point in the study's worker, as a child that ends when this process does.
#pragma once

#include <chrono>

#include "tools/study/measurement.hpp"

namespace trunkline::tools::study {

// Without a launcher the job runs on pretend nodes. A launcher is a shell command, in which {nodes},
// {ranks_per_node} and {ranks} stand for the job's; the worker's command line is added to it.
// Throws if the job fails or outlasts `limit`.
RunOutcome run_point(const Job& job, const std::string& launcher, std::chrono::seconds limit);

}  // namespace trunkline::tools::study
