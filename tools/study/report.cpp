#include "tools/study/report.hpp"

#include <set>

#include "core/base/types.hpp"
#include "tools/input_file.hpp"
#include "tools/installation.hpp"
#include "tools/text.hpp"

namespace trunkline::tools::study {
namespace {

constexpr const char* kTemplate = "study-report.html";
constexpr std::string_view kDataMark = "STUDY_DATA";
constexpr uint64_t kCurveEnd = uint64_t{1} << 20;

std::string replaced(std::string_view text, char letter, std::string_view replacement) {
    std::string result;
    for (const char each : text) {
        result += each == letter ? replacement : std::string_view(&each, 1);
    }
    return result;
}

std::string csv_field(const Json& value) {
    return value.is_string() ? csv_quoted(value.get_ref<const std::string&>()) : text_of(value);
}

Json curve_of(Job job, const std::set<uint64_t>& measured_nodes, JobPlan (*plan)(const Job&)) {
    std::set<uint64_t> sizes = measured_nodes;
    for (uint64_t nodes = 2; nodes / 2 * job.ranks_per_node < kCurveEnd; nodes *= 2) {
        sizes.insert(nodes);
    }
    Json curve = Json::array();
    for (const uint64_t nodes : sizes) {
        job.nodes = nodes;
        curve.push_back(json_of(plan(job)));
        curve.back()["ranks"] = job.ranks();
    }
    return curve;
}

// Points that differ in nothing but the number of nodes.
struct Series {
    Job job;
    std::string label;
    bool launched = false;
    std::set<uint64_t> nodes;
    Json points = Json::array();
};

std::vector<Series> series_of(const Json& points) {
    std::vector<Series> all;
    for (const Json& point : points) {
        Series own{job_from(point.at("job")), point.at("label"), point.at("launched")};
        const uint64_t nodes = std::exchange(own.job.nodes, 1);
        auto series = std::ranges::find_if(all, [&](const Series& each) {
            return each.job == own.job && each.label == own.label && each.launched == own.launched;
        });
        if (series == all.end()) {
            series = all.insert(all.end(), own);
        }
        series->nodes.insert(nodes);
        series->points.push_back(point);
    }
    return all;
}

std::string read_template() {
    constexpr uint64_t kLargestTemplate = 16 * tl::kMiB;
    try {
        return read_regular_file(installed_path(kTemplate), kLargestTemplate);
    } catch (const BadFile& flaw) {
        throw std::runtime_error(private_path(kTemplate) + " is damaged: " + flaw.what());
    }
}

}  // namespace

std::string csv_of(const Json& points) {
    std::string heading;
    std::string rows;
    for (const Json& point : points) {
        const Json flat = point.flatten();
        heading.clear();
        for (const auto& [pointer, value] : flat.items()) {
            const char* separator = heading.empty() ? "" : ",";
            heading += separator + replaced(pointer.substr(1), '/', ".");
            rows += separator + csv_field(value);
        }
        rows += "\r\n";
    }
    return heading + "\r\n" + rows;
}

std::string html_of(const Json& points) {
    Json data = Json::array();
    for (const Series& series : series_of(points)) {
        data.push_back({{"name", link_text(series.job)},
                        {"points", series.points},
                        {"plan", curve_of(series.job, series.nodes, plan_for)},
                        {"private_queues", curve_of(series.job, {}, plan_with_private_queues)}});
    }
    std::string page = read_template();
    const size_t mark = page.find(kDataMark);
    if (mark == std::string::npos) {
        throw std::runtime_error(private_path(kTemplate) + " is damaged");
    }
    // Without a '<', no string can end the script element that holds the data.
    return page.replace(mark, kDataMark.size(), replaced(text_of(data), '<', "\\u003c"));
}

}  // namespace trunkline::tools::study
