#include "tools/stats/job_counters.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "tools/input_file.hpp"

namespace trunkline::tools::stats {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr uint64_t kNewestFormat = 1;
constexpr uint64_t kLargestFile = tl::kMiB;
constexpr size_t kBusiestPairs = 8;
constexpr std::string_view kJoblessPrefix = "endpoint-";

[[noreturn]] void refuse_damage(const std::string& what) {
    throw std::runtime_error("it is damaged: " + what);
}

const json& field(const json& object, std::string_view key, json::value_t type) {
    const auto found = object.find(key);
    if (found == object.end() || found->type() != type) {
        refuse_damage(fmt::format("'{}' is missing, or of the wrong type", key));
    }
    return *found;
}

// Files from before the tcp link and rails lack their keys.
uint64_t count_at(const json& object, std::string_view key) {
    if ((key.starts_with("tcp") || key == "failovers") && !object.contains(key)) {
        return 0;
    }
    return field(object, key, json::value_t::number_unsigned);
}

void add_to(uint64_t& total, uint64_t amount) {
    if (__builtin_add_overflow(total, amount, &total)) {
        refuse_damage("a total exceeds 64 bits");
    }
}

json parse_file(const fs::path& path) {
    std::string text;
    try {
        text = read_regular_file(path, kLargestFile);
        check_json_depth(text);
    } catch (const BadFile& flaw) {
        refuse_damage(flaw.what());
    } catch (const std::system_error& error) {
        throw std::system_error(error.code(), "it cannot be read");
    }
    json file = json::parse(text, nullptr, false);
    if (!file.is_object()) {
        refuse_damage("it is not a whole JSON object");
    }
    if (const uint64_t version = count_at(file, "format_version"); version > kNewestFormat) {
        throw std::runtime_error(fmt::format("it has format {}, and this version of Trunkline reads up to {}",
                                             version, kNewestFormat));
    }
    return file;
}

void add_budget(BudgetUse& use, const Budget& budget, const json& file, uint64_t rank) {
    const uint64_t peak = count_at(file, budget.peak);
    if (peak > use.peak || use.limit == 0) {
        use.limit = count_at(file, budget.key);
        use.peak = peak;
        use.peak_rank = rank;
    }
    const uint64_t hits = count_at(file, fmt::format("{}_hits", budget.key));
    add_to(use.hits, hits);
    use.ranks_hit += hits == 0 ? 0 : 1;
}

uint64_t take_rank(JobCounters& job, const fs::path& path, const json& file) {
    const uint64_t rank = count_at(file, "rank");
    const uint64_t job_size = count_at(file, "job_size");
    if (rank >= job_size || path.filename() != fmt::format("rank-{}.json", rank)) {
        refuse_damage(fmt::format("it says that it is rank {} of {}", rank, job_size));
    }
    if (job.files++ != 0 && job_size != job.job_size) {
        throw std::runtime_error(fmt::format(
            "it is from a job of {} ranks, and others from one of {}; give each job its own folder", job_size,
            job.job_size));
    }
    job.job_size = job_size;
    return rank;
}

// Endpoints without a job stand in for ranks, in the order of their files.
uint64_t take_place(JobCounters& job) {
    job.job_size = ++job.files;
    return job.files - 1;
}

void add_file(JobCounters& job, const fs::path& path) {
    const json file = parse_file(path);
    const uint64_t rank = job.is_jobless ? take_place(job) : take_rank(job, path, file);
    job.nodes.insert(field(file, "node", json::value_t::string).get<std::string>());
    for (size_t link = 0; link < kLinks.size(); ++link) {
        Traffic& traffic = job.traffic[link];
        add_to(traffic.operations, count_at(field(file, "operations", json::value_t::object), kLinks[link]));
        add_to(traffic.bytes, count_at(field(file, "bytes", json::value_t::object), kLinks[link]));
    }
    for (size_t index = 0; index < kBudgets.size(); ++index) {
        add_budget(job.budgets[index], kBudgets[index], file, rank);
    }
    for (const char* event : kEvents) {
        add_to(job.events[event], count_at(file, event));
    }
    // Only the endpoint itself knew which guest had which number.
    if (job.is_jobless) {
        return;
    }
    for (const json& peer : field(file, "busiest_peers", json::value_t::array)) {
        job.busiest.push_back({rank, count_at(peer, "rank"), count_at(peer, "bytes")});
    }
    std::ranges::stable_sort(job.busiest, std::greater(), &RankPair::bytes);
    job.busiest.resize(std::min(job.busiest.size(), kBusiestPairs));
}

// In the order of their ranks.
std::vector<std::string> counter_files_in(const std::string& folder, std::string_view prefix) {
    std::error_code error;
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
        std::string name = entry.path().filename();
        if (name.starts_with(prefix) && name.ends_with(".json")) {
            names.push_back(std::move(name));
        }
    }
    if (error) {
        throw std::system_error(error, "cannot read " + folder);
    }
    std::ranges::sort(names, [](const std::string& one, const std::string& other) {
        return one.size() != other.size() ? one.size() < other.size() : one < other;
    });
    return names;
}

}  // namespace

JobCounters read_job_counters(const std::string& folder) {
    JobCounters job;
    std::vector<std::string> names = counter_files_in(folder, "rank-");
    if (names.empty()) {
        names = counter_files_in(folder, kJoblessPrefix);
        job.is_jobless = true;
    }
    for (const std::string& name : names) {
        const fs::path path = fs::path(folder) / name;
        try {
            add_file(job, path);
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(fmt::format("{}: {}", printable(path), error.what()));
        }
    }
    if (job.files == 0) {
        throw std::runtime_error(
            fmt::format("{0} holds no rank-R.json; run the job with TRUNKLINE_STATS={0}", folder));
    }
    return job;
}

}  // namespace trunkline::tools::stats
