// A study's points, as they stand in study.json, in forms for people. Labels and host names stay text.
#pragma once

#include "tools/study/json.hpp"

namespace trunkline::tools::study {

// A row for each point, and a column for each of its values.
std::string csv_of(const Json& points);

// One page that needs no other file: the points beside the plan's curves, out to a million ranks.
std::string html_of(const Json& points);

}  // namespace trunkline::tools::study
