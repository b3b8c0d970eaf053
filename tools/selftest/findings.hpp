// What each rank of a self-test finds, and how the ranks share it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trunkline::tools::selftest {

// `differs` is a descriptive conformance case that failed: the library copes with either answer.
enum class Outcome : uint8_t { pass, skip, differs, fail };

// After the name of a link that takes the direct path: the same link through the provider.
inline constexpr std::string_view kPlainPath = "/plain";

struct Check {
    std::string name;
    Outcome outcome = Outcome::pass;
    std::string reason;
};

struct Exchange {
    std::string link;
    uint32_t peer = 0;
    std::string failure;  // empty for a pass
};

struct Findings {
    std::string host;
    std::string port;  // empty if it has none that can be used
    bool software = false;
    bool lacks_device = false;       // and no setting asks for one, so this fails it only among other nodes
    std::vector<std::string> links;  // that it can try
    std::string surroundings;        // the kernel, the ports, the limits and the settings
    std::vector<Check> checks;
    std::vector<Exchange> exchanges;

    bool has_failed_check() const noexcept;
};

std::string encode(const Findings& findings);
Findings decode(const std::string& text);

}  // namespace trunkline::tools::selftest
