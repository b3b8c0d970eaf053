// Asking for cache lines that are about to be written.
//
// Stores take effect in order, so a writer that wins each line back from its reader only when it stores to it
// waits for one line after another. Requests that are made early overlap.
#pragma once

#include <cstddef>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tl {

inline constexpr size_t kLine = 64;

#if defined(__x86_64__)

// The first x86-64 processors lack the instruction, so compilers emit a prefetch for reading in its place.
inline const bool can_prefetch_for_writing = [] {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_PRFCHW) != 0;
}();

#endif

// `length` is a multiple of kLine.
[[gnu::always_inline]] inline void prefetch_for_writing(const std::byte* lines, size_t length) noexcept {
#if defined(__x86_64__)
    if (can_prefetch_for_writing) [[likely]] {
        for (size_t offset = 0; offset < length; offset += kLine) {
            asm volatile("prefetchw %0" : : "m"(lines[offset]));
        }
    }
#else
    for (size_t offset = 0; offset < length; offset += kLine) {
        __builtin_prefetch(lines + offset, 1);
    }
#endif
}

}  // namespace tl
