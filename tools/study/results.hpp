// A study's folder: study.json, and the report and the CSV that are derived from it.
//
// Every file is replaced whole, so an interrupt loses only the point under way. A result file that cannot
// be read is left untouched. One study at a time holds the folder.
#pragma once

#include "os/descriptor.hpp"
#include "tools/study/measurement.hpp"

namespace trunkline::tools::study {

struct Point {
    Job job;
    std::string label;
    bool launched = false;  // by the site's launcher; else on pretend nodes
    RunOutcome outcome;
};

class Results {
public:
    // Makes the folder if need be, and reads what is in it. Throws with the file's name and the cause.
    explicit Results(const std::string& folder);

    const std::vector<Point>& points() const noexcept { return points_; }

    // The point with this one's job, label and way of running, or null.
    const Point* find(const Point& wanted) const noexcept;

    // Saves study.json too.
    void add(const Point& point);

    std::string json() const;
    void write_reports() const;
    std::string path(std::string_view extension) const;

private:
    void load();

    std::string folder_;
    tl::os::Descriptor lock_;
    std::vector<Point> points_;
};

}  // namespace trunkline::tools::study
