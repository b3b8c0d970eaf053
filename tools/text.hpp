// How the commands write sizes, and text that they did not make themselves.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace trunkline::tools {

// "512 B", "64 KiB", "1.5 MiB"
std::string rounded_size(uint64_t bytes);

// For text from a file or a peer: control characters, which a terminal would obey, become '?'.
std::string printable(std::string text);

// As a field of a CSV file, which a spreadsheet will not run as a formula.
std::string csv_quoted(std::string_view text);

}  // namespace trunkline::tools
