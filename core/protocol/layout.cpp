#include "core/protocol/layout.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/prefetch.hpp"

namespace tl {
namespace {

uint64_t word_at(const std::byte* place) noexcept {
    uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    return word;
}

template <bool Packs>
void move_bytes(std::byte* scattered, std::byte* packed, size_t length) noexcept {
    std::memcpy(Packs ? packed : scattered, Packs ? scattered : packed, length);
}

// The packed bytes are in a link's buffer, which another processor or an adapter had last, and a loop of
// short moves has too few of their lines on the way at a time. So they are asked for this far ahead.
constexpr size_t kLookahead = 16 * kLine;

// Up to here the link has asked for them itself.
constexpr size_t kLongestWithoutLookahead = 2 * kKiB;

template <bool Packs>
[[gnu::always_inline]] inline void ask_for(const std::byte* line) noexcept {
    if constexpr (Packs) {
        prefetch_for_writing(line, kLine);
    } else {
        __builtin_prefetch(line);
    }
}

// One line of packed bytes. With its length known, a block is a few loads and stores, which for the longer
// ones are vector instructions.
template <bool Packs, size_t Length>
[[gnu::always_inline]] inline void move_line(std::byte* data, ptrdiff_t stride, std::byte* packed) noexcept {
    constexpr ptrdiff_t kBlocks = kLine / Length;
    if constexpr (Packs && Length == sizeof(uint64_t)) {
        // Stores set the pace, so two words share one.
        using Pair [[gnu::vector_size(2 * Length)]] = uint64_t;
#pragma GCC unroll 4
        for (ptrdiff_t block = 0; block < kBlocks; block += 2) {
            const Pair pair{word_at(data + block * stride), word_at(data + (block + 1) * stride)};
            std::memcpy(packed + block * Length, &pair, sizeof pair);
        }
    } else {
#pragma GCC unroll 8
        for (ptrdiff_t block = 0; block < kBlocks; ++block) {
            move_bytes<Packs>(data + block * stride, packed + block * Length, Length);
        }
    }
}

template <bool Packs, size_t Length>
[[gnu::noinline]] void move_fixed(const Blocks& blocks, std::byte* packed) noexcept {
    constexpr size_t kPerLine = kLine / Length;
    const auto [data, length, count, stride] = blocks;
    const size_t asked = count * Length > kLongestWithoutLookahead ? count * Length : 0;
    for (size_t offset = 0; offset < std::min(asked, kLookahead); offset += kLine) {
        ask_for<Packs>(packed + offset);
    }
    size_t block = 0;
    for (; block + kPerLine <= count; block += kPerLine, packed += kLine) {
        if (block * Length + kLookahead < asked) {
            ask_for<Packs>(packed + kLookahead);
        }
        move_line<Packs, Length>(data + static_cast<ptrdiff_t>(block) * stride, stride, packed);
    }
    for (; block < count; ++block, packed += Length) {
        move_bytes<Packs>(data + static_cast<ptrdiff_t>(block) * stride, packed, Length);
    }
}

// For blocks of `Half` to twice as many bytes: two moves that overlap.
template <bool Packs, size_t Half>
void move_in_halves(const Blocks& blocks, std::byte* packed) noexcept {
    const auto [data, length, count, stride] = blocks;
    for (size_t block = 0; block < count; ++block, packed += length) {
        std::byte* const scattered = data + static_cast<ptrdiff_t>(block) * stride;
        move_bytes<Packs>(scattered, packed, Half);
        move_bytes<Packs>(scattered + length - Half, packed + length - Half, Half);
    }
}

// Finds the loop for their length. Beyond the longest, a call of memcpy for each costs little.
template <bool Packs, size_t Half = 1>
void move_whole(const Blocks& blocks, std::byte* packed) noexcept {
    if constexpr (Half > kLine) {
        for (size_t block = 0; block < blocks.count; ++block) {
            move_bytes<Packs>(blocks.data + static_cast<ptrdiff_t>(block) * blocks.stride,
                              packed + block * blocks.length, blocks.length);
        }
    } else if (blocks.length == Half) {
        move_fixed<Packs, Half>(blocks, packed);
    } else if (blocks.length < 2 * Half) {
        move_in_halves<Packs, Half>(blocks, packed);
    } else {
        move_whole<Packs, 2 * Half>(blocks, packed);
    }
}

// `skip` bytes of the blocks come first.
template <bool Packs>
void move_part_of(const Blocks& blocks, uint64_t skip, std::byte* packed, size_t length) noexcept {
    const auto block_at = [&](uint64_t offset) {
        return blocks.data + static_cast<ptrdiff_t>(offset / blocks.length) * blocks.stride;
    };
    const size_t within = skip % blocks.length;
    const size_t head = within == 0 ? 0 : std::min(blocks.length - within, length);
    const size_t tail = (length - head) % blocks.length;
    if (head != 0) {
        move_bytes<Packs>(block_at(skip) + within, packed, head);
    }
    if (const size_t count = (length - head) / blocks.length; count != 0) {
        move_whole<Packs>({block_at(skip + head), blocks.length, count, blocks.stride}, packed + head);
    }
    if (tail != 0) {
        move_bytes<Packs>(block_at(skip + length - tail), packed + length - tail, tail);
    }
}

}  // namespace

std::unique_ptr<Layout> Layout::make(std::span<const Blocks> pieces, bool is_source) noexcept {
    try {
        auto layout = std::make_unique<Layout>();
        layout->copy = is_source ? &pack : &unpack;
        layout->state = layout.get();
        layout->runs_.reserve(pieces.size());
        uint64_t end = 0;
        for (const Blocks& piece : pieces) {
            const size_t bytes = piece.length * piece.count;
            end += bytes;
            if (bytes != 0) {
                layout->runs_.push_back({piece.is_contiguous() ? Blocks{piece.data, bytes, 1} : piece, end});
                layout->longest_block_ = std::max(layout->longest_block_, layout->runs_.back().length);
            }
        }
        return layout;
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

const Layout::Run* Layout::run_at(uint64_t offset) const noexcept {
    return std::to_address(std::ranges::upper_bound(runs_, offset, {}, &Run::end));
}

std::byte* Layout::address_of(uint64_t offset) const noexcept {
    const Run& run = *run_at(offset);
    const uint64_t skip = offset - run.start();
    return run.data + static_cast<ptrdiff_t>(skip / run.length) * run.stride + skip % run.length;
}

Layout::Stretch Layout::stretch_at(uint64_t offset, uint64_t most, size_t least) const noexcept {
    const Run* run = run_at(offset);
    if (run->length >= least) {
        return {std::min<uint64_t>(most, run->length - (offset - run->start()) % run->length), true};
    }
    while (run->end - offset < most && run[1].length < least) {
        ++run;
    }
    return {std::min(most, run->end - offset), false};
}

template <bool Packs>
void Layout::move(uint64_t offset, std::byte* bytes, size_t length) const noexcept {
    for (const Run* run = run_at(offset); length != 0; ++run) {
        const size_t step = std::min<uint64_t>(run->end - offset, length);
        move_part_of<Packs>(*run, offset - run->start(), bytes, step);
        offset += step;
        bytes += step;
        length -= step;
    }
}

void Layout::pack(void* state, uint64_t offset, void* bytes, size_t length) noexcept {
    static_cast<const Layout*>(state)->move<true>(offset, static_cast<std::byte*>(bytes), length);
}

void Layout::unpack(void* state, uint64_t offset, void* bytes, size_t length) noexcept {
    static_cast<const Layout*>(state)->move<false>(offset, static_cast<std::byte*>(bytes), length);
}

}  // namespace tl
