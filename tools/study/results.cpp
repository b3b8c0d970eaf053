#include "tools/study/results.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/base/types.hpp"
#include "os/file.hpp"
#include "tools/input_file.hpp"
#include "tools/study/report.hpp"

namespace trunkline::tools::study {
namespace {

constexpr const char* kFormat = "trunkline-study";
constexpr uint64_t kLargestResults = 64 * tl::kMiB;

Json json_of(const Point& point) {
    Json json{{"job", study::json_of(point.job)}, {"label", point.label}, {"launched", point.launched}};
    json.update(study::json_of(point.outcome));
    json["predicted"] = study::json_of(plan_for(point.job));
    return json;
}

Json json_of(const std::vector<Point>& points) {
    Json json{{"format", kFormat}, {"format_version", kFormatVersion}, {"points", Json::array()}};
    for (const Point& point : points) {
        json["points"].push_back(json_of(point));
    }
    return json;
}

Point point_from(const Json& json) {
    Point point{job_from(json.at("job"))};
    json.at("label").get_to(point.label);
    json.at("launched").get_to(point.launched);
    point.outcome = outcome_from(json);
    return point;
}

}  // namespace

Results::Results(const std::string& folder) : folder_(folder) {
    tl::os::prepare_folder(folder);
    lock_ = tl::os::Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // Some network file systems cannot lock, and a study goes ahead on those.
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        throw std::runtime_error(fmt::format("another study is writing to {}", folder));
    }
    load();
}

std::string Results::path(std::string_view extension) const {
    return fmt::format("{}/study.{}", folder_, extension);
}

void Results::load() {
    if (::access(path("json").c_str(), F_OK) != 0 && errno == ENOENT) {
        return;
    }
    uint64_t version = 0;
    try {
        const std::string text = read_regular_file(path("json"), kLargestResults);
        check_json_depth(text);
        const Json json = Json::parse(text);
        version = count_from(json, "format_version");
        if (version <= kFormatVersion) {
            if (version == 0 || json.at("format") != kFormat || !json.at("points").is_array()) {
                throw std::invalid_argument("it is not a study's result");
            }
            for (const Json& point : json.at("points")) {
                points_.push_back(point_from(point));
            }
        }
    } catch (const std::system_error&) {
        throw;
    } catch (const std::exception& error) {
        std::string cause = error.what();
        std::ranges::replace(cause, '\n', ' ');
        throw std::runtime_error(
            fmt::format("{} is damaged ({}); move it away, or give another --out", path("json"), cause));
    }
    if (version > kFormatVersion) {
        throw std::runtime_error(fmt::format("{} has the newer format {}, and this trunkline reads format {}",
                                             path("json"), version, kFormatVersion));
    }
}

const Point* Results::find(const Point& wanted) const noexcept {
    const auto found = std::ranges::find_if(points_, [&](const Point& each) {
        return each.job == wanted.job && each.label == wanted.label && each.launched == wanted.launched;
    });
    return found == points_.end() ? nullptr : &*found;
}

void Results::add(const Point& point) {
    points_.push_back(point);
    tl::os::replace_file(path("json"), json());
}

std::string Results::json() const {
    return text_of(json_of(points_), 2) + "\n";
}

void Results::write_reports() const {
    const Json points = json_of(points_).at("points");
    tl::os::replace_file(path("csv"), csv_of(points));
    tl::os::replace_file(path("html"), html_of(points));
}

}  // namespace trunkline::tools::study
