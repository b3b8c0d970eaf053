#include "tools/conformance/conformance.hpp"

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {

std::vector<Case> all_cases() {
    std::vector<Case> cases;
    for (const auto group :
         {state_cases, limit_cases, transfer_cases, failure_cases, event_cases, datagram_cases, xrc_cases}) {
        const std::vector<Case> more = group();
        cases.insert(cases.end(), more.begin(), more.end());
    }
    return cases;
}

Result run(const Case& check, const Target& target) {
    try {
        check.body(target);
        return {Verdict::kPass, ""};
    } catch (const Unsupported& lack) {
        return {Verdict::kSkip, lack.what()};
    } catch (const std::exception& failure) {
        return {Verdict::kFail, failure.what()};
    }
}

}  // namespace trunkline::conformance
