// Jobs, plans and outcomes as JSON. docs/sizing.md defines the keys.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/study/measurement.hpp"
#include "tools/study/plan.hpp"

namespace trunkline::tools::study {

using Json = nlohmann::ordered_json;

inline constexpr int kFormatVersion = 1;

// In the launcher's output, this opens the line that holds the worker's outcome.
inline constexpr std::string_view kOutcomeMark = "trunkline-study-outcome ";

Json json_of(const Job& job);
Json json_of(const JobPlan& plan);
Json json_of(const RunOutcome& outcome);

// These throw for a key that is missing, of the wrong type or out of range.
uint64_t count_from(const Json& json, const char* key);
Job job_from(const Json& json);
RunOutcome outcome_from(const Json& json);

// ASCII. Bytes that are not UTF-8 become U+FFFD. Without `indent` it is one line.
std::string text_of(const Json& json, int indent = -1);

}  // namespace trunkline::tools::study
