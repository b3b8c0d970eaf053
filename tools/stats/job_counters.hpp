// A folder of counter files, added up.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tools/budgets.hpp"
#include "tools/links.hpp"

namespace trunkline::tools::stats {

struct Traffic {
    uint64_t operations = 0;
    uint64_t bytes = 0;
};

struct BudgetUse {
    uint64_t limit = 0;  // of the rank with the highest peak
    uint64_t peak = 0;
    uint64_t peak_rank = 0;
    uint64_t hits = 0;
    uint64_t ranks_hit = 0;
};

struct RankPair {
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t bytes = 0;
};

inline constexpr std::array kEvents{
    "connections",           "reconnects", "evictions", "datagrams", "retransmits", "strays_dropped",
    "tcp_strangers_dropped", "failovers"};

struct JobCounters {
    uint64_t job_size = 0;
    uint64_t files = 0;
    bool is_jobless = false;  // the files are those of endpoints from tl_open
    std::set<std::string> nodes;
    std::array<Traffic, kLinks.size()> traffic;
    std::array<BudgetUse, kBudgets.size()> budgets;
    std::map<std::string, uint64_t> events;  // by each of kEvents
    std::vector<RankPair> busiest;           // the busiest first
};

// Throws if there is no counter file, or one is damaged, of a newer format or of another job.
JobCounters read_job_counters(const std::string& folder);

}  // namespace trunkline::tools::stats
