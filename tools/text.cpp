#include "tools/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "core/base/types.hpp"

namespace trunkline::tools {

std::string rounded_size(uint64_t bytes) {
    constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    auto amount = static_cast<double>(bytes);
    size_t unit = 0;
    for (; amount >= tl::kKiB; ++unit) {
        amount /= tl::kKiB;
    }
    return fmt::format("{:.{}f} {}", amount, amount == std::floor(amount) ? 0 : 1, kUnits.at(unit));
}

std::string printable(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
    return text;
}

// Quotes alone do not stop a formula, but an apostrophe does.
std::string csv_quoted(std::string_view text) {
    std::string field = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
    for (const char letter : text) {
        field.append(letter == '"' ? 2 : 1, letter);
    }
    return field + '"';
}

}  // namespace trunkline::tools
