#include "core/engine/service_thread.hpp"

#include <gtest/gtest.h>

namespace tl {
namespace {

using namespace std::chrono_literals;

TEST(NextLook, IsTheSameForThreadsThatWokeAtDifferentTimes) {
    for (const Duration late : {0us, 60us, 1400us}) {
        EXPECT_EQ(next_look(Instant(300ms + late), 3ms), Instant(303ms));
    }
}

TEST(NextLook, IsWithinHalfADelayOfOneDelayAway) {
    for (Instant now{300ms}; now < Instant(310ms); now += 25us) {
        const Instant next = next_look(now, 3ms);
        EXPECT_EQ(next.time_since_epoch() % 3ms, 0ns);
        EXPECT_GT(next - now, 1500us);
        EXPECT_LE(next - now, 4500us);
    }
}

}  // namespace
}  // namespace tl
