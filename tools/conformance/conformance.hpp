// Named checks of how a verbs device behaves. They are plain verbs code, and run unchanged on hardware,
// on Soft-RoCE and on the software adapter. Each opens the device for itself, sends only to that same
// port, and neither forks nor prints. Every wait is bounded.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trunkline::conformance {

struct Target {
    std::string device;  // empty for the first one
    uint8_t port = 0;    // 0 for the first that is active
    int gid_index = -1;  // -1 to prefer RoCE v2 with an IPv4 address
};

enum class Weight {
    kReliedOn,    // a transport cannot work on a device that fails it
    kDescriptive  // devices differ, and a portable program must cope with this answer among others
};

struct Case {
    const char* name;
    Weight weight;
    void (*body)(const Target&);
};

enum class Verdict { kPass, kFail, kSkip };

struct Result {
    Verdict verdict;
    std::string reason;  // empty for a pass
};

std::vector<Case> all_cases();
Result run(const Case& check, const Target& target);

}  // namespace trunkline::conformance
