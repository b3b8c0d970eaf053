// memcpy, without the call for the short lengths at which the call would cost more than the copy.
#pragma once

#include <cstddef>
#include <cstring>

namespace tl {

// With a message's header, this much fits one cache line.
inline constexpr size_t kShortPayload = 48;

// From Piece to twice Piece bytes, as two pieces that may overlap.
template <size_t Piece>
[[gnu::always_inline]] inline void copy_both_ends(std::byte* into, const std::byte* from,
                                                  size_t count) noexcept {
    std::memcpy(into, from, Piece);
    std::memcpy(into + count - Piece, from + count - Piece, Piece);
}

// At most kShortPayload bytes. The pointers may be null if there are none.
[[gnu::always_inline]] inline void copy_short(std::byte* into, const std::byte* from, size_t count) noexcept {
    if (count >= 8 && count <= 16) [[likely]] {
        copy_both_ends<8>(into, from, count);
    } else if (count > 16) {
        copy_both_ends<16>(into, from, count);
        std::memcpy(into + count / 2 - 8, from + count / 2 - 8, 16);
    } else if (count >= 4) {
        copy_both_ends<4>(into, from, count);
    } else if (count != 0) {
        copy_both_ends<1>(into, from, count);
        into[count / 2] = from[count / 2];
    }
}

[[gnu::always_inline]] inline void copy_bytes(std::byte* into, const std::byte* from, size_t count) noexcept {
    if (count <= kShortPayload) {
        copy_short(into, from, count);
    } else {
        std::memcpy(into, from, count);
    }
}

}  // namespace tl
