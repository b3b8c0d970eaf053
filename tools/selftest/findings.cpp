#include "tools/selftest/findings.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace trunkline::tools::selftest {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, name, outcome, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Exchange, link, peer, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Findings, host, port, software, lacks_device, links, surroundings, checks,
                                   exchanges)

bool Findings::has_failed_check() const noexcept {
    return std::ranges::any_of(checks, [](const Check& check) { return check.outcome == Outcome::fail; });
}

std::string encode(const Findings& findings) {
    return nlohmann::json(findings).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Findings decode(const std::string& text) {
    return nlohmann::json::parse(text).get<Findings>();
}

}  // namespace trunkline::tools::selftest
