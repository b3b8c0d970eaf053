#include "links/shm/bulk_copy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace tl::shm {
namespace {

CopyVotes settled_on(bool bypassing) {
    CopyVotes votes;
    for (int trial = 0; trial < 8; ++trial) {
        votes.record(bypassing ? 200 : 120, 100);
    }
    return votes;
}

TEST(BulkCopy, EachWayCopiesExactlyItsBytesAtAnyAlignment) {
    std::mt19937 random(4);
    std::vector<std::byte> from(20 * kKiB);
    std::generate(from.begin(), from.end(), [&] { return static_cast<std::byte>(random() | 1); });
    for (size_t offset = 0; offset <= 64; ++offset) {
        for (CopyVotes votes : {CopyVotes(), settled_on(false), settled_on(true)}) {
            const Bytes payload = Bytes(from).subspan(random() % 64, 8 * kKiB + random() % (8 * kKiB));
            std::vector<std::byte> into(from.size());
            std::vector<std::byte> expected = into;
            std::copy(payload.begin(), payload.end(), &expected[offset]);
            copy_bulk(votes, &into[offset], payload);
            ASSERT_EQ(into, expected);
        }
    }
}

TEST(BulkCopy, OneDisturbedTrialChangesNothingButAFewDo) {
    CopyVotes votes = settled_on(false);
    votes.record(1'000'000, 100);
    EXPECT_FALSE(votes.bypasses());
    for (int copy = 0; copy < 16; ++copy) {
        if (votes.trial_due()) {
            votes.record(200, 100);
        }
    }
    EXPECT_TRUE(votes.bypasses());
}

}  // namespace
}  // namespace tl::shm
