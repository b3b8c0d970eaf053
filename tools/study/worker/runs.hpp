// The two ways to run a job. Both throw if it fails.
#pragma once

#include <optional>

#include "tools/study/measurement.hpp"

namespace trunkline::tools::study {

// The whole job, on pretend nodes of the software adapter, which must be loaded.
RunOutcome run_on_pretend_nodes(const Job& job);

// This process's rank of a job that a launcher started. Only rank 0 gets the outcome.
std::optional<RunOutcome> run_as_launched(const Job& job);

}  // namespace trunkline::tools::study
