// `trunkline study`: runs a sweep of jobs, and sets what they used beside the plan.
#include <fmt/core.h>

#include <algorithm>

#include "core/base/setting_syntax.hpp"
#include "tools/notes.hpp"
#include "tools/study/job_options.hpp"
#include "tools/study/plan.hpp"
#include "tools/study/results.hpp"
#include "tools/study/worker_process.hpp"
#include "tools/text.hpp"

namespace trunkline::tools {
namespace {

using namespace study;

// Within the software adapter's limits on hosts and processes.
constexpr uint64_t kMostPretendNodes = 4096;
constexpr uint64_t kMostPretendRanks = 32768;

// Small enough for a default study to reach it.
constexpr uint64_t kTightBudget = 4;

constexpr uint64_t kWeekInSeconds = uint64_t{7} * 24 * 3600;

class StudyCommand final : public Command {
public:
    void declare(Options& options) override {
        options.option("--out", &folder_, "The folder for study.json, study.html and study.csv");
        options.option("--nodes", &nodes_, "Job sizes, in nodes");
        options.count("--ranks-per-node", ranks_per_node_, 1, kMostRanks, "Ranks on each node");
        options.option("--patterns", &patterns_, "Who talks to whom");
        options.option("--links", &links_, "From rc, xrc, ud and mix, which is all of them");
        options.option("--qp-budgets", &qp_budgets_,
                       "Numbers, or none. By default rc and xrc have none, and the mix the library's and 4");
        job_options_.declare(options);
        options.option("--launcher", &launcher_, "A command that starts a job; without it, pretend nodes");
        options.option("--label", &label_, "A name for these points, such as the cluster's");
        options.count("--timeout", timeout_, 1, kWeekInSeconds, "The most seconds for one point");
        options.flag("--report-only", report_only_, "Run nothing; rewrite the report from study.json");
        options.flag("--json", json_, "Print study.json at the end");
        options.footer(
            "Each point is saved as it ends, and the same command resumes an interrupted study.\n"
            "Example: trunkline study --nodes 2,8,32 --ranks-per-node 64 \\\n"
            "           --launcher 'srun --mpi=pmix -N {nodes} --ntasks-per-node {ranks_per_node}'");
    }

    int run() override {
        const std::vector<Job> jobs = report_only_ ? std::vector<Job>() : sweep();
        Results results(folder_);
        if (report_only_ && results.points().empty()) {
            throw std::runtime_error(fmt::format("{} holds no points", results.path("json")));
        }
        const bool succeeded = run_missing(jobs, results);
        if (!results.points().empty()) {
            results.write_reports();
            print_note("{} points; the report is {}\n", results.points().size(), results.path("html"));
        }
        if (json_) {
            fmt::print("{}", results.json());
        }
        return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
    }

private:
    std::vector<Job> budgeted(Job job, StudiedLinks link) const {
        job.link = link;
        if (link == StudiedLinks::ud) {
            return {job};
        }
        if (qp_budgets_.empty() && link != StudiedLinks::mix) {
            return {without_connection_budgets(job, link)};
        }
        std::vector<uint64_t> budgets;
        budgets.reserve(qp_budgets_.size());
        for (const std::string& text : qp_budgets_) {
            budgets.push_back(parse_qp_budget("--qp-budgets", text));
        }
        std::vector<Job> jobs;
        for (const uint64_t budget : budgets.empty() ? std::vector{job.qp_budget, kTightBudget} : budgets) {
            job.qp_budget = budget;
            jobs.push_back(budget == kNoBudget ? without_connection_budgets(job, link) : job);
        }
        return jobs;
    }

    // Small jobs come first, so that an interrupted study has something of every kind.
    std::vector<Job> sweep() const {
        std::vector<Job> jobs;
        Job job = job_options_.job();
        job.ranks_per_node = ranks_per_node_;
        for (const std::string& nodes : nodes_) {
            job.nodes = parse_count("--nodes", nodes, kMostRanks);
            job.check();
            if (launcher_.empty() && (job.nodes > kMostPretendNodes || job.ranks() > kMostPretendRanks)) {
                throw std::invalid_argument(
                    fmt::format("without --launcher a job has at most {} nodes and {} ranks, not {} and {}",
                                kMostPretendNodes, kMostPretendRanks, job.nodes, job.ranks()));
            }
            for (const std::string& pattern : patterns_) {
                job.pattern = pattern_named(tl::normalized(pattern));
                for (const std::string& link : links_) {
                    std::ranges::copy(budgeted(job, link_named(tl::normalized(link))),
                                      std::back_inserter(jobs));
                }
            }
        }
        std::ranges::stable_sort(jobs, {}, &Job::nodes);
        return jobs;
    }

    bool run_missing(const std::vector<Job>& jobs, Results& results) const {
        bool within_budgets = true;
        for (size_t index = 0; index < jobs.size(); ++index) {
            Point point{jobs[index], label_, !launcher_.empty()};
            const Point* saved = results.find(point);
            try {
                point.outcome = saved != nullptr
                                    ? saved->outcome
                                    : run_point(point.job, launcher_, std::chrono::seconds(timeout_));
            } catch (const std::exception& error) {
                print_note("trunkline study: {}: {}\n", describe(point.job), error.what());
                return false;
            }
            const bool is_new = saved == nullptr;
            if (is_new) {
                results.add(point);
            }
            const Measurement& measured = point.outcome.measured;
            print_note("[{}/{}] {}: {} queue pairs, {} pinned{}\n", index + 1, jobs.size(),
                       describe(point.job), measured.send_qps, rounded_size(measured.pinned_bytes),
                       is_new ? "" : " (saved earlier)");
            for (const std::string& broken : broken_budgets(point.job, measured)) {
                print_note("trunkline study: {}: {}\n", describe(point.job), broken);
                within_budgets = false;
            }
        }
        return within_budgets;
    }

    std::string folder_ = "trunkline-study";
    std::vector<std::string> nodes_{"2", "4", "8", "16"};
    uint64_t ranks_per_node_ = 8;
    std::vector<std::string> patterns_{kPatternNames.begin(), kPatternNames.end()};
    std::vector<std::string> links_{"rc", "xrc", "mix"};
    std::vector<std::string> qp_budgets_;
    JobOptions job_options_;
    std::string launcher_;
    std::string label_;
    uint64_t timeout_ = 3600;
    bool report_only_ = false;
    bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_study_command() {
    return std::make_unique<StudyCommand>();
}

}  // namespace trunkline::tools
