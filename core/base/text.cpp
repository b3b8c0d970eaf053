#include "core/base/text.hpp"

#include <charconv>
#include <cstring>

namespace tl {

void append(std::string& text, Rank rank) {
    text += rank == kAnyRank ? "any rank" : "rank " + std::to_string(number(rank));
}

void append(std::string& text, LinkKind kind) {
    text += kLinkNames[index_of(kind)];
}

void append(std::string& text, LinkSet links) {
    std::string_view separator;
    for (const LinkKind kind : {LinkKind::shm, LinkKind::xrc, LinkKind::rc, LinkKind::ud, LinkKind::tcp}) {
        if (links.has(kind)) {
            text += concat(separator, kind);
            separator = ",";
        }
    }
    if (separator.empty()) {
        text += "none";
    }
}

void add_to_list(std::string& list, std::string_view separator, std::string_view item) {
    if (!list.empty() && !item.empty()) {
        list += separator;
    }
    list += item;
}

std::string size_text(uint64_t bytes) {
    constexpr std::array kUnits{" bytes", " KiB", " MiB", " GiB"};
    size_t unit = 0;
    while (bytes != 0 && bytes % kKiB == 0 && unit + 1 < kUnits.size()) {
        bytes /= kKiB;
        ++unit;
    }
    return concat(bytes, kUnits[unit]);
}

std::string hex_text(uint64_t value) {
    std::array<char, 16> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr};
}

std::string error_text(int error) noexcept {
    std::array<char, 128> room{};
    return try_concat(::strerror_r(error, room.data(), room.size()));
}

uint64_t fingerprint(Bytes bytes) noexcept {
    constexpr uint64_t kOffsetBasis = 0xcbf29ce484222325;
    constexpr uint64_t kPrime = 0x100000001b3;
    uint64_t hash = kOffsetBasis;
    for (const std::byte byte : bytes) {
        hash = (hash ^ static_cast<uint64_t>(byte)) * kPrime;
    }
    return hash ^ (hash >> 32);
}

}  // namespace tl
