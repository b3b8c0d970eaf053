#include "core/base/setting_syntax.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <optional>
#include <utility>

#include "core/base/text.hpp"

namespace tl {
namespace {

struct Unit {
    std::string_view suffix;
    uint64_t scale;
};

bool is_in_word(char letter) noexcept {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// A whole number and one of `units`, unless their product is above `most`.
std::optional<uint64_t> scaled(std::string_view text, std::span<const Unit> units, uint64_t most) {
    const std::string plain = normalized(text);
    const char* end = plain.data() + plain.size();
    uint64_t count = 0;
    const auto [rest, error] = std::from_chars(plain.data(), end, count);
    const std::string_view suffix(rest != end && *rest == ' ' ? rest + 1 : rest, end);
    const auto unit = std::ranges::find(units, suffix, &Unit::suffix);
    if (error != std::errc() || unit == units.end() || count > most / unit->scale) {
        return std::nullopt;
    }
    return count * unit->scale;
}

}  // namespace

std::string normalized(std::string_view text) {
    std::string plain;
    bool after_space = false;
    for (const char letter : text) {
        const auto code = static_cast<unsigned char>(letter);
        if (std::isspace(code) != 0) {
            after_space = true;
            continue;
        }
        if (std::exchange(after_space, false) && !plain.empty() && is_in_word(plain.back()) &&
            is_in_word(letter)) {
            plain += ' ';
        }
        plain += static_cast<char>(std::tolower(code));
    }
    return plain;
}

uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most) {
    const std::string plain = normalized(text);
    const bool hexadecimal = plain.starts_with("0x");
    const char* end = plain.data() + plain.size();
    uint64_t value = 0;
    const auto [rest, error] =
        std::from_chars(plain.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
    if (error != std::errc() || rest != end || value < least || value > most) {
        throw std::invalid_argument(concat("a whole number from ", least, " to ", most));
    }
    return value;
}

uint64_t parse_size(std::string_view text) {
    constexpr uint64_t kGiB = kMiB * kKiB;
    constexpr uint64_t kTiB = kMiB * kMiB;
    constexpr auto kUnits = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"k", kKiB},
                                                 {"kb", kKiB},
                                                 {"ki", kKiB},
                                                 {"kib", kKiB},
                                                 {"m", kMiB},
                                                 {"mb", kMiB},
                                                 {"mi", kMiB},
                                                 {"mib", kMiB},
                                                 {"g", kGiB},
                                                 {"gb", kGiB},
                                                 {"gi", kGiB},
                                                 {"gib", kGiB},
                                                 {"t", kTiB},
                                                 {"tb", kTiB},
                                                 {"ti", kTiB},
                                                 {"tib", kTiB}});
    if (const auto size = scaled(text, kUnits, kKiB * kTiB)) {
        return *size;
    }
    throw std::invalid_argument("a size such as 4096, 64k or 32MiB, of at most 1024T");
}

Duration parse_duration(std::string_view text) {
    constexpr uint64_t kSecond = 1'000'000'000;
    constexpr uint64_t kYear = kSecond * 3600 * 24 * 365;
    constexpr auto kUnits = std::to_array<Unit>({{"", kSecond},
                                                 {"s", kSecond},
                                                 {"ms", kSecond / 1000},
                                                 {"us", kSecond / 1'000'000},
                                                 {"m", kSecond * 60},
                                                 {"h", kSecond * 3600}});
    if (const auto nanoseconds = scaled(text, kUnits, kYear)) {
        return Duration(*nanoseconds);
    }
    throw std::invalid_argument("a time such as 30, 30s, 500ms or 5m, of at most a year");
}

bool parse_switch(std::string_view text) {
    const std::string plain = normalized(text);
    if (plain == "1" || plain == "on" || plain == "yes" || plain == "true") {
        return true;
    }
    if (plain == "0" || plain == "off" || plain == "no" || plain == "false") {
        return false;
    }
    throw std::invalid_argument("on or off");
}

std::vector<std::string> parse_list(std::string_view text) {
    const std::string plain = normalized(text);
    std::vector<std::string> items;
    for (size_t start = 0; start < plain.size();) {
        const size_t end = std::min(plain.find(',', start), plain.size());
        if (end > start) {
            items.push_back(plain.substr(start, end - start));
        }
        start = end + 1;
    }
    return items;
}

size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), size_t{0});
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column < row.size(); ++column) {
            const size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
            diagonal = row[column];
            row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
        }
    }
    return row.back();
}

}  // namespace tl
