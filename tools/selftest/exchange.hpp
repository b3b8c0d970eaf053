// The self-test's checked exchanges. Ranks meet in disjoint pairs, each on fresh endpoints that may use one
// link only, so that a bad node or link fails its own pairs and no others.
#pragma once

#include <chrono>

#include "tools/selftest/findings.hpp"

namespace trunkline::tools::selftest {

// All ranks call it together. Those that have `link` on a sound port stand in a ring, and each
// exchanges with both its neighbours. For shm there is a ring on each host.
std::vector<Exchange> exchange_over(const std::string& link, const std::vector<Findings>& ranks,
                                    uint32_t own_rank, std::chrono::seconds time_limit);

}  // namespace trunkline::tools::selftest
