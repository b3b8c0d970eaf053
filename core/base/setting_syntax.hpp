// How settings' values are written. Each parser throws std::invalid_argument with what it expected.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/types.hpp"

namespace tl {

// Lower case, and without white space but for one between two words, so that "1 0" never passes for 10.
std::string normalized(std::string_view text);

// Decimal, or hexadecimal after 0x.
uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most);

// "4096", "64k", "64KiB", "64 MB". Every unit is a power of 1024.
uint64_t parse_size(std::string_view text);

// "30" and "30s" are seconds; also "500ms", "100us" and "5m". At most a year.
Duration parse_duration(std::string_view text);

bool parse_switch(std::string_view text);

// Separated by commas, normalized, without empty items.
std::vector<std::string> parse_list(std::string_view text);

// Whether a list's item names something to use, and not, as "^eth1" does, something to avoid.
inline bool is_positive(std::string_view item) noexcept {
    return !item.starts_with('^');
}

size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace tl
