#include "tools/stats/summary_json.hpp"

#include <nlohmann/json.hpp>

namespace trunkline::tools::stats {

std::string summary_json(const JobCounters& job, const std::vector<std::string>& advice) {
    constexpr int kSummaryFormat = 1;
    nlohmann::ordered_json summary{{"format_version", kSummaryFormat},
                                   {"job_size", job.job_size},
                                   {"files", job.files},
                                   {"nodes", job.nodes.size()}};
    for (size_t link = 0; link < kLinks.size(); ++link) {
        const std::string name(kLinks[link]);
        summary["operations"][name] = job.traffic[link].operations;
        summary["bytes"][name] = job.traffic[link].bytes;
    }
    for (size_t index = 0; index < kBudgets.size(); ++index) {
        const BudgetUse& use = job.budgets[index];
        summary["budgets"][kBudgets[index].key] = {{"limit", use.limit},
                                                   {"peak", use.peak},
                                                   {"peak_rank", use.peak_rank},
                                                   {"hits", use.hits},
                                                   {"ranks_hit", use.ranks_hit}};
    }
    summary["busiest_pairs"] = nlohmann::ordered_json::array();
    for (const RankPair& pair : job.busiest) {
        summary["busiest_pairs"].push_back({{"from", pair.from}, {"to", pair.to}, {"bytes", pair.bytes}});
    }
    summary["events"] = job.events;
    summary["advice"] = advice;
    return summary.dump();
}

}  // namespace trunkline::tools::stats
