// The choice between frames and direct copies, on machines whose speeds the test sets.
#include "core/protocol/copy_choice.hpp"

#include <gtest/gtest.h>

#include <utility>

namespace tl::test {
namespace {

using std::chrono::microseconds;

struct Choosing : testing::Test {
    CopyChoice choice;
    Instant now{};
    Rank sender{};
    bool is_busy = false;
    Duration direct_time = microseconds(100);
    Duration frames_time = microseconds(100);

    Instant time_for(CopyChoice::Class size) const {
        return choice.needs_time(size, sender) ? now : Instant{};
    }

    // Returns whether the first message went directly.
    bool burst(uint64_t length, int messages = 1, Duration lateness = {}) {
        const CopyChoice::Class size = CopyChoice::class_of(length, is_busy);
        const bool direct = choice.begin(size, sender, time_for(size));
        for (int more = 1; more < messages; ++more) {
            EXPECT_EQ(choice.begin(size, sender, time_for(size)), direct);
        }
        now += lateness;
        for (int each = 0; each < messages; ++each) {
            now += direct ? direct_time : frames_time;
            choice.end(size, length, time_for(size));
        }
        now += std::chrono::seconds(1);
        return direct;
    }

    int direct_among(int bursts, uint64_t length) {
        int direct = 0;
        for (int each = 0; each < bursts; ++each) {
            direct += burst(length) ? 1 : 0;
        }
        return direct;
    }
};

TEST_F(Choosing, ATieKeepsFramesUnderAMebibyteAndDirectCopiesFromThere) {
    EXPECT_LT(direct_among(1000, kMiB - 1), 20);
    EXPECT_GT(direct_among(1000, kMiB), 980);
}

TEST_F(Choosing, EachSizeFindsItsFasterWayWithinSevenMessages) {
    for (const uint64_t length : {16 * kKiB, 64 * kKiB, 128 * kKiB, 512 * kKiB, 2 * kMiB, 64 * kMiB}) {
        const bool direct_wins = length < kMiB;
        frames_time = microseconds(direct_wins ? 200 : 50);
        direct_among(7, length);
        EXPECT_NEAR(direct_among(1000, length), direct_wins ? 1000 : 0, 20) << length;
    }
}

TEST_F(Choosing, ABusyReceiverHasItsOwnFasterWay) {
    int wrong = 0;
    for (int each = 0; each < 2000; ++each) {
        is_busy = each % 2 == 0;
        frames_time = microseconds(is_busy ? 150 : 75);
        wrong += burst(64 * kKiB) != is_busy ? 1 : 0;
    }
    EXPECT_LT(wrong, 40);
}

TEST_F(Choosing, AWayThatLosesByFarIsSeldomTriedButNotForgotten) {
    frames_time = microseconds(25);
    EXPECT_LT(direct_among(20'000, 16 * kKiB), 50);
    frames_time = microseconds(200);
    direct_among(2045, 16 * kKiB);
    EXPECT_GT(direct_among(1000, 16 * kKiB), 980);
}

TEST_F(Choosing, ItFollowsAMachineThatChanges) {
    frames_time = microseconds(200);
    direct_among(1000, kMiB);
    frames_time = microseconds(50);
    direct_among(262, kMiB);
    EXPECT_LT(direct_among(1000, kMiB), 20);
}

TEST_F(Choosing, NeitherLateSendersNorLongBurstsMisleadIt) {
    frames_time = microseconds(200);
    int direct = 0;
    for (int each = 0; each < 1000; ++each) {
        const Duration lateness = microseconds(each % 3 == 0 ? 0 : 1'000'000);
        direct += burst(kMiB, 1 + each % 64, lateness) ? 1 : 0;
    }
    EXPECT_GT(direct, 980);
}

TEST_F(Choosing, EachSenderGetsItsOwnFasterWay) {
    int wrong = 0;
    for (uint32_t each = 0; each < 7000; ++each) {
        sender = Rank{each % 7 * 16};
        const bool is_near = sender == Rank{32};
        frames_time = microseconds(is_near ? 25 : 150);
        wrong += burst(kMiB) == is_near ? 1 : 0;
    }
    EXPECT_LT(wrong, 140);
}

TEST_F(Choosing, ACheapBufferInALoopDoesNotMisleadIt) {
    for (int loop = 2; loop <= 16; ++loop) {
        choice = {};
        int direct = 0;
        for (int each = 0; each < 10'000; ++each) {
            direct_time = microseconds(each % loop == 0 ? 50 : 100);
            frames_time = direct_time * 3 / 2;
            direct += burst(kMiB) ? 1 : 0;
        }
        EXPECT_GT(direct, 9000) << loop;
    }
}

TEST_F(Choosing, AStreamThatNeverDrainsFindsItsFasterWay) {
    const CopyChoice::Class size = CopyChoice::class_of(kMiB, false);
    bool older = choice.begin(size, sender, time_for(size));
    int direct = 0;
    for (int each = 0; each < 100'000; ++each) {
        const bool newer = choice.begin(size, sender, time_for(size));
        now += microseconds(std::exchange(older, newer) ? 100 : 50);
        choice.end(size, kMiB, time_for(size));
        direct += newer ? 1 : 0;
    }
    EXPECT_LT(direct, 4000);
}

TEST_F(Choosing, AWayWhoseMessagesFailDoesNotLookFast) {
    direct_among(4, kMiB);
    const CopyChoice::Class size = CopyChoice::class_of(kMiB, false);
    for (int each = 0; each < 3; ++each) {
        ASSERT_FALSE(choice.begin(size, sender, time_for(size)));
        choice.end(size, 0, now);
    }
    EXPECT_TRUE(burst(kMiB));
}

}  // namespace
}  // namespace tl::test
