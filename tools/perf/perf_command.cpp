// `trunkline perf`: microbenchmarks on the native API.
#include <fmt/core.h>

#include "core/base/setting_syntax.hpp"
#include "tools/perf/printer.hpp"
#include "tools/text.hpp"

namespace trunkline::tools::perf {
namespace {

constexpr uint64_t kMostOwnRanks = 256;
constexpr uint32_t kOwnRanksOfGroup = 4;

uint64_t parse_message_size(const std::string& text) {
    try {
        if (const uint64_t size = tl::parse_size(text); size <= kLargestSize) {
            return size;
        }
    } catch (const std::invalid_argument&) {
        // The message below covers it.
    }
    throw std::runtime_error(
        fmt::format("--sizes: '{}' is not a size from 0 to {}", text, rounded_size(kLargestSize)));
}

// Each item is SIZE, or FIRST:LAST for a size that doubles.
std::vector<uint64_t> parse_sizes(const std::vector<std::string>& items) {
    std::vector<uint64_t> sizes;
    for (const std::string& item : items) {
        const size_t colon = item.find(':');
        const uint64_t first = parse_message_size(item.substr(0, colon));
        const uint64_t last = colon == std::string::npos ? first : parse_message_size(item.substr(colon + 1));
        if (first > last) {
            throw std::runtime_error(fmt::format("--sizes: the range '{}' ends before it begins", item));
        }
        for (uint64_t size = first; size <= last; size = std::max<uint64_t>(2 * size, 1)) {
            sizes.push_back(size);
        }
    }
    if (sizes.size() > Plan::kMostSizes) {
        throw std::runtime_error(fmt::format("--sizes: there may be at most {}", Plan::kMostSizes));
    }
    return sizes;
}

class PerfCommand final : public Command {
public:
    void declare(Options& options) override {
        options.positional("MODE", &mode_, false, "What to measure; see below");
        options.option("-s,--sizes", &sizes_,
                       "Sizes, or ranges that double: 8,1k:64k. Each mode has a default");
        options.count("-w,--window", window_, 1, kLargestWindow,
                      "Operations in flight to each peer, in the modes that give a rate");
        options.count("-i,--iterations", iterations_, 1, kMostIterations,
                      "Timed iterations at each size; by default fewer as the size grows");
        options.flag("-c,--check", check_, "Send different data each time, and check every byte");
        options.count("-n,--ranks", ranks_, 2, kMostOwnRanks,
                      "How many processes it starts when alone; by default 2, or 4 for a mode with a group");
        meeting_.declare(options);
        options.flag("--json", json_, "Print JSON");
        options.flag("--csv", csv_, "Print CSV");
        std::string footer = "Modes:\n";
        for (const Mode& mode : all_modes()) {
            footer += fmt::format("  {:13}{}\n", mode.name, mode.summary);
        }
        options.footer(
            footer +
            "\nIt runs alone, under mpirun or srun, or as a server and a client, whose options then "
            "hold for both.\nExample: trunkline perf latency --sizes 8,4k --check");
    }

    int run() override {
        meeting_.validate();
        if (json_ && csv_) {
            throw std::runtime_error("--json and --csv exclude each other");
        }
        if (ranks_ != 0 && !meeting_.starts_own_peers()) {
            throw std::runtime_error("--ranks is only for running alone, without a launcher or a server");
        }
        const Plan plan = make_plan();
        const Shape shape = all_modes()[plan.mode].shape;
        const uint32_t usual_ranks = shape == Shape::pair || shape == Shape::halves ? 2 : kOwnRanksOfGroup;
        meeting_.run(ranks_ != 0 ? static_cast<uint32_t>(ranks_) : usual_ranks,
                     [&](Participant& member) { take_part(member, plan); });
        return 0;
    }

private:
    Plan make_plan() const {
        const std::span modes = all_modes();
        const auto mode = std::ranges::find(modes, tl::normalized(mode_), &Mode::name);
        if (mode == modes.end()) {
            throw std::runtime_error(
                fmt::format("there is no mode '{}'; see `trunkline perf --help`", mode_));
        }
        if (mode->has_one_size && !sizes_.empty()) {
            throw std::runtime_error(fmt::format("{} takes no --sizes", mode->name));
        }
        const std::vector<uint64_t> sizes =
            parse_sizes(sizes_.empty() ? std::vector<std::string>{mode->default_sizes} : sizes_);
        Plan plan{.mode = static_cast<uint32_t>(mode - modes.begin()),
                  .check = check_ ? 1U : 0U,
                  .window = window_,
                  .iterations = iterations_,
                  .size_count = sizes.size()};
        std::ranges::copy(sizes, plan.sizes.begin());
        return plan;
    }

    void take_part(Participant& member, const Plan& plan) const {
        if (member.job_size() < 2) {
            throw std::runtime_error("it needs at least 2 ranks, and this job has 1");
        }
        const Format text_format = csv_ ? Format::csv : Format::table;
        Printer printer(json_ ? Format::json : text_format, plan, member.job_size());
        measure(member, meeting_, plan, [&](const Row& row) { printer.add(row); });
        if (member.rank() == 0) {
            printer.finish();
        }
    }

    Meeting meeting_{"perf"};
    std::string mode_ = "latency";
    std::vector<std::string> sizes_;
    uint64_t window_ = 64;
    uint64_t iterations_ = 0;
    uint64_t ranks_ = 0;
    bool check_ = false;
    bool json_ = false;
    bool csv_ = false;
};

}  // namespace
}  // namespace trunkline::tools::perf

std::unique_ptr<trunkline::tools::Command> trunkline::tools::make_perf_command() {
    return std::make_unique<perf::PerfCommand>();
}
