#include "links/shm/ring.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace tl::shm {
namespace {

// Every word of every payload is a valid stamp of the next lap, and writers come and go.
TEST(Ring, NeverTakesOldPayloadForAFrame) {
    const auto memory = std::make_unique<Ring>();
    std::mt19937 random(1);
    RingWriter writer;
    writer.enter(*memory);
    RingReader reader(*memory);
    std::deque<size_t> lengths;
    uint64_t position = 0;
    const auto read_all = [&] {
        for (; !lengths.empty(); lengths.pop_front()) {
            ASSERT_EQ(reader.peek(), lengths.front());
            reader.take(lengths.front());
            reader.release();
        }
    };
    for (size_t step = 0; step < 200'000; ++step) {
        // Stretches of more than two laps have one-line frames only.
        const bool may_be_long = step / 10'000 % 2 == 0 && random() % 8 == 0;
        const size_t length = random() % (may_be_long ? kMaxRingFrame + 1 : kLine - sizeof(ring::Stamp) + 1);
        writer.refresh();
        if (!writer.fits(length) || step / 20'000 % 2 == 0) {
            ASSERT_NO_FATAL_FAILURE(read_all());
            ASSERT_TRUE(RingReader::empty(reader.peek())) << "step " << step;
            writer.refresh();
        }
        ASSERT_TRUE(writer.fits(length));
        const size_t words = length / sizeof(ring::Stamp);
        std::fill_n(reinterpret_cast<ring::Stamp*>(writer.frame(length) + length) - words, words,
                    ring::lap_of(position + kRingSize) | 1);
        writer.commit(length);
        position = ring::after(position, length);
        lengths.push_back(length);
        if (random() % 7000 == 0) {
            writer.leave();
            ASSERT_NO_FATAL_FAILURE(read_all());
            ASSERT_EQ(reader.peek(), ring::kEnd);
            writer.enter(*memory);
            reader = RingReader(*memory);
        }
    }
}

TEST(Ring, ShortMessageTakesOneLine) {
    EXPECT_EQ(ring::footprint(kEagerHeaderSize + 48), kLine);
    EXPECT_EQ(ring::footprint(kEagerHeaderSize + 49), 2 * kLine);
}

}  // namespace
}  // namespace tl::shm
