// `trunkline plan`: the queue pairs and memory of a job, under four ways to connect it.
#include <fmt/core.h>

#include "core/base/types.hpp"
#include "tools/study/job_options.hpp"
#include "tools/study/json.hpp"
#include "tools/text.hpp"

namespace trunkline::tools {
namespace {

using namespace study;

struct Scheme {
    const char* key;
    const char* title;
    JobPlan per_rank;
    bool is_yardstick = false;  // Trunkline cannot run it, so even its pinned memory is an estimate
};

std::vector<Scheme> schemes_for(const Job& job) {
    return {{"rc_private", "RC, private queues", plan_with_private_queues(job), true},
            {"rc_srq", "RC with an SRQ", plan_for(without_connection_budgets(job, StudiedLinks::rc))},
            {"xrc", "XRC", plan_for(without_connection_budgets(job, StudiedLinks::xrc))},
            {"mix", "Trunkline's mix", plan_for(job)}};
}

JobPlan times(JobPlan plan, uint64_t ranks) {
    for (uint64_t* figure : {&plan.least_send_qps, &plan.send_qps, &plan.most_send_qps, &plan.incoming,
                             &plan.least_pinned_bytes, &plan.pinned_bytes, &plan.most_pinned_bytes,
                             &plan.least_host_bytes, &plan.host_bytes, &plan.most_host_bytes}) {
        *figure *= ranks;
    }
    return plan;
}

// 65472 as "65,472".
std::string grouped(uint64_t number) {
    constexpr uint64_t kGroup = 1000;
    return number < kGroup ? std::to_string(number)
                           : fmt::format("{},{:03}", grouped(number / kGroup), number % kGroup);
}

std::string sized(uint64_t bytes, bool is_estimate = false) {
    return (is_estimate ? "~" : "") + rounded_size(bytes);
}

std::string size_range(uint64_t least, uint64_t most, bool is_estimate) {
    const std::string from = sized(least, is_estimate);
    return rounded_size(least) == rounded_size(most) ? from : fmt::format("{} to {}", from, sized(most));
}

bool timing_decides_connections(const JobPlan& plan) {
    return plan.least_send_qps != plan.most_send_qps;
}

class PlanCommand final : public Command {
public:
    void declare(Options& options) override {
        constexpr uint64_t kMostPerNode = 8192;
        options.count("--nodes", nodes_, 1, kMostRanks, "Nodes in the job (required)");
        options.count("--ranks-per-node", ranks_per_node_, 1, kMostPerNode, "Ranks on each (required)");
        options.choice("--pattern", pattern_, {kPatternNames.begin(), kPatternNames.end()},
                       "Who talks to whom");
        options.option("--qp-budget", &qp_budget_, "In place of TRUNKLINE_QP_BUDGET: a number, or none");
        job_options_.declare(options);
        options.option("--memory", &memory_, "Find settings that fit in this much of a node, such as 4G");
        options.flag("--json", json_, "Print JSON");
        options.footer("Example: trunkline plan --nodes 1024 --ranks-per-node 64 --memory 4G");
    }

    int run() override {
        const Job job = chosen_job();
        std::optional<Job> fitted;
        if (!memory_.empty()) {
            bytes_per_rank_ = parse_size("--memory", memory_) / job.ranks_per_node;
            fitted = shrunk_to_fit(job, *bytes_per_rank_);
        }
        if (json_) {
            print_json(job, fitted);
        } else {
            print_tables(job);
            print_fit(job, fitted);
        }
        return 0;
    }

private:
    Job chosen_job() const {
        if (nodes_ == 0 || ranks_per_node_ == 0) {
            throw std::invalid_argument("--nodes and --ranks-per-node are required");
        }
        Job job = job_options_.job();
        job.nodes = nodes_;
        job.ranks_per_node = ranks_per_node_;
        job.pattern = pattern_named(pattern_);
        if (!qp_budget_.empty()) {
            job.qp_budget = parse_qp_budget("--qp-budget", qp_budget_);
        }
        job.check();
        return job;
    }

    bool fits(const Scheme& scheme) const { return scheme.per_rank.most_host_bytes <= bytes_per_rank_; }

    void print_json(const Job& job, const std::optional<Job>& fitted) const {
        Json json{{"format", "trunkline-plan"}, {"format_version", kFormatVersion}, {"job", json_of(job)}};
        for (const Scheme& scheme : schemes_for(job)) {
            Json& entry = json["schemes"][scheme.key];
            entry["per_rank"] = json_of(scheme.per_rank);
            entry["per_node"] = json_of(times(scheme.per_rank, job.ranks_per_node));
            entry["estimates"] = {"host_bytes", "most_host_bytes", "least_host_bytes", "pinned_bytes"};
            if (scheme.is_yardstick) {
                entry["estimates"].push_back("most_pinned_bytes");
                entry["estimates"].push_back("least_pinned_bytes");
            }
            if (timing_decides_connections(scheme.per_rank)) {
                entry["estimates"].push_back("send_qps");
                entry["estimates"].push_back("incoming");
            }
            if (bytes_per_rank_) {
                entry["fits"] = fits(scheme);
            }
        }
        if (bytes_per_rank_) {
            json["settings_that_fit"] = fitted ? Json(fitted->settings()) : Json();
        }
        fmt::print("{}\n", text_of(json, 2));
    }

    static void print_tables(const Job& job) {
        constexpr const char* kRow = "{:<20}{:>13}{:>13}{:>25}{:>26}\n";
        fmt::print("{} ranks ({} nodes of {}), {}, {} messages of {} to each peer\n", grouped(job.ranks()),
                   grouped(job.nodes), job.ranks_per_node, name_of(job.pattern), job.messages,
                   sized(job.message_bytes));
        fmt::print("Budgets: {} pinned, {} unexpected; for the mix, {} queue pairs and {} incoming\n",
                   sized(job.pinned_budget), sized(job.unexpected_budget), grouped(job.qp_budget),
                   grouped(job.incoming_budget));
        fmt::print(
            "Rails: {}. For nodes with several ports, set TRUNKLINE_RAILS to the number that a rank takes\n",
            rails_in_use(job));
        const std::vector<Scheme> schemes = schemes_for(job);
        for (const auto& [title, ranks] :
             {std::pair("Per rank", uint64_t{1}), {"Per node", job.ranks_per_node}}) {
            fmt::print("\n");
            fmt::print(kRow, title, "queue pairs", "incoming", "pinned", "host memory");
            for (const Scheme& scheme : schemes) {
                const JobPlan plan = times(scheme.per_rank, ranks);
                const char* mark = timing_decides_connections(plan) ? "~" : "";
                fmt::print(kRow, scheme.title, mark + grouped(plan.send_qps), mark + grouped(plan.incoming),
                           size_range(plan.least_pinned_bytes, plan.most_pinned_bytes, scheme.is_yardstick),
                           size_range(plan.least_host_bytes, plan.most_host_bytes, true));
            }
        }
        fmt::print(
            "\nPredictions for the busiest rank, and for a node of such ranks. XRC's queue pairs are "
            "trunks.\n"
            "~ marks an estimate: it rests on mlx5's queue layout, or on {} private buffers a connection.\n"
            "Pools grow with bursts, so memory is a range: from their first sizes to their caps.\n"
            "The top of host memory also has a full unexpected budget. Size a machine by that.\n",
            kPrivateBuffers);
        if (const JobPlan& mix = schemes.back().per_rank; timing_decides_connections(mix)) {
            fmt::print(
                "Timing decides which connections are made: the mix has {} to {} queue pairs a rank.\n",
                grouped(mix.least_send_qps), grouped(mix.most_send_qps));
        }
    }

    void print_fit(const Job& job, const std::optional<Job>& fitted) const {
        if (!bytes_per_rank_) {
            return;
        }
        fmt::print("\nIn {} a node:\n", sized(*bytes_per_rank_ * job.ranks_per_node));
        for (const Scheme& scheme : schemes_for(job)) {
            fmt::print("  {:<20}{}\n", scheme.title, fits(scheme) ? "fits" : "does not fit");
        }
        if (!fitted) {
            fmt::print("No settings fit, not even the smallest budgets.\n");
            return;
        }
        fmt::print("The mix takes at most {} with:\n",
                   sized(plan_for(*fitted).most_host_bytes * job.ranks_per_node, true));
        fmt::print("  export TRUNKLINE_QP_BUDGET={}\n", fitted->qp_budget);
        fmt::print("  export TRUNKLINE_PINNED_BUDGET={}\n", setting_text(fitted->pinned_budget));
        fmt::print("  export TRUNKLINE_UNEXPECTED_BUDGET={}\n", setting_text(fitted->unexpected_budget));
    }

    static std::string setting_text(uint64_t bytes) {
        if (bytes % tl::kMiB == 0) {
            return fmt::format("{}M", bytes / tl::kMiB);
        }
        return bytes % tl::kKiB == 0 ? fmt::format("{}K", bytes / tl::kKiB) : std::to_string(bytes);
    }

    uint64_t nodes_ = 0;
    uint64_t ranks_per_node_ = 0;
    std::string pattern_ = "all-to-all";
    std::string qp_budget_;
    JobOptions job_options_;
    std::string memory_;
    std::optional<uint64_t> bytes_per_rank_;
    bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_plan_command() {
    return std::make_unique<PlanCommand>();
}

}  // namespace trunkline::tools
