// memcpy, without the call for the short lengths at which the call would cost more than the copy.
#pragma once

#include <cstddef>
#include <cstring>

namespace tl {

// From Piece to twice Piece bytes, as two pieces that may overlap.
template <size_t Piece>
[[gnu::always_inline]] inline void copy_both_ends(std::byte* into, const std::byte* from,
                                                  size_t count) noexcept {
    std::memcpy(into, from, Piece);
    std::memcpy(into + count - Piece, from + count - Piece, Piece);
}

[[gnu::always_inline]] inline void copy_bytes(std::byte* into, const std::byte* from, size_t count) noexcept {
    if (count >= 8 && count <= 16) {
        copy_both_ends<8>(into, from, count);
    } else if (count >= 4 && count < 8) {
        copy_both_ends<4>(into, from, count);
    } else {
        std::memcpy(into, from, count);
    }
}

}  // namespace tl
