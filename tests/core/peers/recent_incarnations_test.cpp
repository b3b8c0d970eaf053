#include "core/peers/recent_incarnations.hpp"

#include <gtest/gtest.h>

namespace tl {
namespace {

TEST(RecentIncarnations, HoldNothingAtFirst) {
    RecentIncarnations recent;
    EXPECT_FALSE(recent.contains(0));
    recent.make_room();
    EXPECT_FALSE(recent.contains(0));
    recent.add(1);
    recent.make_room();
    EXPECT_FALSE(recent.contains(0));
    EXPECT_TRUE(recent.contains(1));
}

TEST(RecentIncarnations, AreExactlyTheLatest) {
    constexpr uint64_t kAdded = 2 * RecentIncarnations::kMost + 5;
    // The first step uses all chains, and the second only a few.
    for (const uint64_t step : {uint64_t{1}, uint64_t{64}}) {
        RecentIncarnations recent;
        recent.make_room();
        for (uint64_t count = 1; count <= kAdded; ++count) {
            recent.add(count * step);
        }
        for (uint64_t count = 0; count <= kAdded + 1; ++count) {
            const bool is_recent = count <= kAdded && count > kAdded - RecentIncarnations::kMost;
            ASSERT_EQ(recent.contains(count * step), is_recent) << count << " steps of " << step;
        }
    }
}

}  // namespace
}  // namespace tl
