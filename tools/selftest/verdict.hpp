// Which nodes fail a self-test, and the text that says so.
#pragma once

#include "tools/selftest/findings.hpp"

namespace trunkline::tools::selftest {

struct JobVerdict {
    bool passed = false;
    std::string summary;
    std::string details;  // everything that each rank found
};

// `ranks` are in order, and `links` are those that the settings allow.
JobVerdict judge(const std::vector<Findings>& ranks, const std::vector<std::string>& links);

}  // namespace trunkline::tools::selftest
