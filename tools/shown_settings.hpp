// Settings and limits as `info` and the self-test's report show them. People paste both into bug reports.
#pragma once

#include <string>
#include <string_view>

#include "core/base/setting_syntax.hpp"
#include "core/base/text.hpp"
#include "verbs/memory_limits.hpp"

namespace trunkline::tools {

// The value of a TRUNKLINE_* variable, unless it is a secret. Names are compared as the library reads them.
inline std::string_view shown_value(std::string_view variable, std::string_view value) {
    return tl::normalized(variable) == "trunkline_join_key" && !value.empty() ? "set" : value;
}

inline std::string shown_memlock() {
    const std::optional<uint64_t> limit = tl::verbs::memlock_limit();
    return limit ? tl::size_text(*limit) : "unlimited";
}

}  // namespace trunkline::tools
