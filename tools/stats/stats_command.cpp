// `trunkline stats`: a job's counter files as a summary, and the settings that are worth changing.
#include <fmt/core.h>

#include "core/base/settings.hpp"
#include "tools/command.hpp"
#include "tools/stats/job_counters.hpp"
#include "tools/stats/summary_json.hpp"

namespace trunkline::tools::stats {
namespace {

// More resent datagrams than one in this many is worth a word.
constexpr uint64_t kDatagramsPerRetransmit = 100;

void print_traffic(const JobCounters& job) {
    double total = 0;
    for (const Traffic& traffic : job.traffic) {
        total += static_cast<double>(traffic.bytes);
    }
    fmt::print("\n{:24}{:>14}{:>14}{:>8}\n", "Link", "Operations", "Bytes", "Share");
    for (size_t link = 0; link < kLinks.size(); ++link) {
        const Traffic& traffic = job.traffic[link];
        fmt::print("{:24}{:14}{:>14}{:7.1f}%\n", kLinks[link], traffic.operations,
                   rounded_size(traffic.bytes),
                   total == 0 ? 0 : 100 * static_cast<double>(traffic.bytes) / total);
    }
}

void print_budgets(const JobCounters& job) {
    fmt::print("\n{:24}{:>14}{:>14}{:>8}  {}\n", "Budget", "Limit", "Highest peak", "Rank", "Reached");
    for (size_t index = 0; index < kBudgets.size(); ++index) {
        const Budget& budget = kBudgets[index];
        const BudgetUse& use = job.budgets[index];
        if (use.limit != 0 || use.hits != 0) {
            fmt::print("{:24}{:>14}{:>14}{:8}  {}\n", budget.subject, budget.text(use.limit),
                       budget.text(use.peak), use.peak_rank,
                       use.hits == 0
                           ? "no"
                           : fmt::format("{} times, on {} of {} ranks", use.hits, use.ranks_hit, job.files));
        }
    }
}

void print_pairs_and_events(const JobCounters& job) {
    if (!job.busiest.empty()) {
        fmt::print("\n{:24}{:>14}\n", "Busiest peers", "Bytes");
    }
    for (const RankPair& pair : job.busiest) {
        fmt::print("{:24}{:>14}\n", fmt::format("rank {} to {}", pair.from, pair.to),
                   rounded_size(pair.bytes));
    }
    fmt::print("\n{:24}{:>14}\n", "Event", "Count");
    for (const char* event : kEvents) {
        fmt::print("{:24}{:14}\n", event, job.events.at(event));
    }
}

std::vector<std::string> advice_for(const JobCounters& job) {
    std::vector<std::string> advice;
    for (size_t index = 0; index < kBudgets.size(); ++index) {
        const Budget& budget = kBudgets[index];
        if (job.budgets[index].hits != 0) {
            advice.push_back(fmt::format("Raise {} above {}. {}.", tl::variable_name(budget.key),
                                         budget.text(job.budgets[index].limit), budget.effect));
        }
    }
    if (job.events.at("retransmits") > job.events.at("datagrams") / kDatagramsPerRetransmit) {
        advice.emplace_back(
            "Over 1% of datagrams were sent again. Check the fabric for loss, and on RoCE that "
            "TRUNKLINE_TRAFFIC_CLASS names a lossless class.");
    }
    if (job.events.at("reconnects") != 0) {
        advice.emplace_back(
            "Connections broke and were made again. Unless ranks were stopped or died, check the fabric, and "
            "raise TRUNKLINE_FABRIC_TIMEOUT.");
    }
    if (job.events.at("failovers") != 0) {
        advice.emplace_back(
            "Traffic moved to another path. Unless ranks were stopped or died, look for a port or an adapter "
            "that failed.");
    }
    return advice;
}

class StatsCommand final : public Command {
public:
    void declare(Options& options) override {
        options.positional("DIR", &folder_, true, "The job's TRUNKLINE_STATS folder");
        options.flag("--json", json_, "Print the summary as one line of JSON");
        options.footer(
            "Example: TRUNKLINE_STATS=run1 trunkline mpirun -n 64 ./program; trunkline stats run1");
    }

    int run() override {
        const JobCounters job = read_job_counters(folder_);
        if (json_) {
            fmt::print("{}\n", summary_json(job, advice_for(job)));
            return 0;
        }
        fmt::print("{}: {}. Nodes: {}.\n", job.is_jobless ? "Endpoints" : "Ranks", job.job_size,
                   job.nodes.size());
        if (job.files < job.job_size) {
            fmt::print(
                "Only {} of {} ranks wrote a file. The others are still running, died, or wrote elsewhere.\n",
                job.files, job.job_size);
        }
        print_traffic(job);
        print_budgets(job);
        print_pairs_and_events(job);
        fmt::print("\n");
        const std::vector<std::string> advice = advice_for(job);
        for (const std::string& line : advice) {
            fmt::print("{}\n", line);
        }
        if (advice.empty()) {
            fmt::print("No budget was reached, and no setting needs to change.\n");
        }
        return 0;
    }

private:
    std::string folder_;
    bool json_ = false;
};

}  // namespace
}  // namespace trunkline::tools::stats

std::unique_ptr<trunkline::tools::Command> trunkline::tools::make_stats_command() {
    return std::make_unique<stats::StatsCommand>();
}
