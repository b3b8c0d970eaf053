#include "links/shm/bulk_copy.hpp"

#include <cstring>

#include "links/shm/segment.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tl::shm {

#if defined(__x86_64__)

namespace {

// SSE2, which every x86-64 processor has. Wider stores gain nothing: memory sets the pace.
void copy_bypassing(std::byte* into, Bytes from) noexcept {
    const size_t head = -reinterpret_cast<uintptr_t>(into) % kLine;
    std::memcpy(into, from.data(), head);
    size_t done = head;
    for (; done + kLine <= from.size(); done += kLine) {
        const auto* source = reinterpret_cast<const __m128i*>(from.data() + done);
        auto* target = reinterpret_cast<__m128i*>(into + done);
        for (size_t part = 0; part < kLine / sizeof(__m128i); ++part) {
            _mm_stream_si128(target + part, _mm_loadu_si128(source + part));
        }
    }
    std::memcpy(into + done, from.data() + done, from.size() - done);
    // These stores, unlike all others, could be overtaken by the stamp that publishes them.
    _mm_sfence();
}

// The time at which every earlier store has taken effect.
uint64_t ticks() noexcept {
    _mm_mfence();
    _mm_lfence();
    return __builtin_ia32_rdtsc();
}

// The cached half comes second, or the processor would prefetch into the other.
void run_trial(CopyVotes& votes, std::byte* into, Bytes from) noexcept {
    const size_t half = from.size() / 2;
    const uint64_t start = ticks();
    copy_bypassing(into, from.first(half));
    const uint64_t middle = ticks();
    std::memcpy(into + half, from.data() + half, from.size() - half);
    votes.record(ticks() - middle, middle - start);
}

}  // namespace

void copy_bulk(CopyVotes& votes, std::byte* into, Bytes from) noexcept {
    if (votes.trial_due()) {
        run_trial(votes, into, from);
    } else if (votes.bypasses()) {
        copy_bypassing(into, from);
    } else {
        std::memcpy(into, from.data(), from.size());
    }
}

#else

void copy_bulk(CopyVotes& /*votes*/, std::byte* into, Bytes from) noexcept {
    std::memcpy(into, from.data(), from.size());
}

#endif

}  // namespace tl::shm
