// Building messages. The library cannot use std::format, which GCC 11 lacks.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "core/base/types.hpp"

namespace tl {

inline void append(std::string& text, std::string_view part) {
    text += part;
}

template <typename Number>
requires std::is_integral_v<Number>
void append(std::string& text, Number part) {
    text += std::to_string(part);
}

void append(std::string& text, Rank rank);      // "rank 3", or "any rank"
void append(std::string& text, LinkKind kind);  // "xrc"
void append(std::string& text, LinkSet links);  // "shm,xrc", or "none"

template <typename... Parts>
[[gnu::cold]] std::string concat(const Parts&... parts) {
    std::string text;
    (append(text, parts), ...);
    return text;
}

// For a message that is built where nothing may throw. Without memory it says only that.
template <typename... Parts>
[[gnu::cold]] std::string try_concat(const Parts&... parts) noexcept {
    try {
        return concat(parts...);
    } catch (const std::bad_alloc&) {
        return "(out of memory)";  // short enough to need none
    }
}

// Puts `separator` between the list and the item, unless one of them is empty.
void add_to_list(std::string& list, std::string_view separator, std::string_view item);

// "64 KiB" where that is exact, else "1000 bytes".
std::string size_text(uint64_t bytes);

std::string hex_text(uint64_t value);

// The system's words for an errno.
std::string error_text(int error) noexcept;

// FNV-1a with a final mix. It finds damage and tells names apart; it is no defence against an adversary.
uint64_t fingerprint(Bytes bytes) noexcept;

inline uint64_t fingerprint(std::string_view text) noexcept {
    return fingerprint(std::as_bytes(std::span(text)));
}

}  // namespace tl
