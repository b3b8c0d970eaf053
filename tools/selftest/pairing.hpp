// Who meets whom in a self-test. Every rank works this out alone, from the same findings, and so all agree.
#pragma once

#include <map>

#include "tools/selftest/findings.hpp"

namespace trunkline::tools::selftest {

using Ring = std::vector<uint32_t>;

// A ring's edges take two rounds, and a third if their number is odd.
inline constexpr size_t kRounds = 3;

// The ranks that have `link` on a sound port: a ring on each host for shm, and otherwise one for the job.
std::vector<Ring> rings_for(const std::string& link, const std::vector<Findings>& ranks);

// Each rank's partner in that round. A rank that sits it out is missing.
std::map<uint32_t, uint32_t> partners_in(size_t round, const std::vector<Ring>& rings);

}  // namespace trunkline::tools::selftest
