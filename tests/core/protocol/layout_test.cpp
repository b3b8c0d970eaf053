#include "core/protocol/layout.hpp"

#include <gtest/gtest.h>

#include <random>

namespace tl {
namespace {

// Moves the message in stretches that begin and end anywhere.
void move_in_stretches(const Layout& layout, std::vector<std::byte>& packed, std::mt19937& random) {
    for (size_t offset = 0; offset < packed.size();) {
        const size_t length = std::min<size_t>(1 + random() % 6000, packed.size() - offset);
        layout.copy(layout.state, offset, &packed[offset], length);
        offset += length;
    }
}

// Each length has its own loop, with ways of its own for long stretches and for their ends.
TEST(Layout, MovesBlocksOfEveryLengthAndLeavesTheGapsAlone) {
    std::mt19937 random(1);
    for (size_t length = 1; length <= 130; ++length) {
        for (const bool goes_backwards : {false, true}) {
            const size_t count = 12'000 / length + random() % 64;
            const size_t step = length + 1 + random() % 9;
            const auto place_of = [&](size_t byte) {
                return (goes_backwards ? count - 1 - byte / length : byte / length) * step + byte % length;
            };
            std::vector<std::byte> source(count * step);
            std::ranges::generate(source, [&] { return static_cast<std::byte>(1 + random() % 255); });
            std::vector<std::byte> expected_packed(count * length);
            std::vector<std::byte> expected_target(source.size());
            for (size_t byte = 0; byte < expected_packed.size(); ++byte) {
                expected_packed[byte] = source[place_of(byte)];
                expected_target[place_of(byte)] = source[place_of(byte)];
            }

            const ptrdiff_t stride = static_cast<ptrdiff_t>(step) * (goes_backwards ? -1 : 1);
            std::vector<std::byte> packed(expected_packed.size());
            const Blocks from{&source[place_of(0)], length, count, stride};
            move_in_stretches(*Layout::make({&from, 1}, true), packed, random);
            ASSERT_TRUE(packed == expected_packed) << "packing blocks of " << length;

            std::vector<std::byte> target(source.size());
            const Blocks to{&target[place_of(0)], length, count, stride};
            move_in_stretches(*Layout::make({&to, 1}, false), packed, random);
            ASSERT_TRUE(target == expected_target) << "unpacking blocks of " << length;
        }
    }
}

}  // namespace
}  // namespace tl
