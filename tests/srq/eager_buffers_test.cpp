// A few busy peers get a buffer at their receiver, and write their medium messages into it.
#include <algorithm>
#include <random>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using EagerBuffers = OverEachLink;
RUN_OVER_CONNECTIONS(EagerBuffers);

constexpr size_t kBufferSize = 256 * kKiB;

// The budget has room to lend one buffer, and to borrow one.
Layout with_one_buffer(const std::string& links, uint32_t ranks) {
    return over(links, ranks).with("pinned_budget", "4M").with("eager_buffer_from", "512");
}

uint64_t buffered_by(Job& job, uint32_t from, uint32_t to, size_t length) {
    const uint64_t before = job[from].counter("eager_buffer_bytes");
    job.exchange(from, to, length);
    return job[from].counter("eager_buffer_bytes") - before;
}

// Returns how many messages it took.
unsigned earn_buffer(Job& job, uint32_t from, uint32_t to, size_t length = kKiB) {
    constexpr unsigned kMost = 5000;
    unsigned messages = 1;
    while (buffered_by(job, from, to, length) == 0 && messages < kMost) {
        ++messages;
    }
    EXPECT_LT(messages, kMost) << from << " got no buffer at " << to;
    return messages;
}

TEST_P(EagerBuffers, ABusyPeerEarnsOneForTheSizesBetweenTheThresholds) {
    Job job(with_one_buffer(GetParam(), 2));
    EXPECT_GT(earn_buffer(job, 0, 1), 16);
    EXPECT_EQ(job[1].counter("eager_buffers"), 1);
    EXPECT_EQ(job[0].counter("eager_buffers"), 0);
    for (const size_t length : {size_t{512}, 8 * kKiB, 8 * kKiB + 1, 32 * kKiB}) {
        job.exchange(0, 1, length);  // which earns credit for that length
        job.exchange(1, 0, 1);       // which arrives behind the credit
        const uint64_t written = adapter_total(SOFTDEV_WRITE_BYTES);
        const uint64_t buffered = buffered_by(job, 0, 1, length);
        EXPECT_EQ(buffered, length + 24);
        EXPECT_EQ(adapter_total(SOFTDEV_WRITE_BYTES) - written, buffered);
    }
    EXPECT_EQ(buffered_by(job, 0, 1, 511), 0);
    // It goes in 17 segments, each a frame between the thresholds.
    EXPECT_EQ(buffered_by(job, 0, 1, 32 * kKiB + 1), 32 * kKiB + 1 + 36 + size_t{16} * 16);
    EXPECT_EQ(buffered_by(job, 0, 1, kMiB), 0);
}

TEST_P(EagerBuffers, AreOffByDefault) {
    Job job(over(GetParam()).with("pinned_budget", "4M"));
    run_flows(job, ring(2, 1), std::vector<size_t>(100, 16 * kKiB));
    EXPECT_EQ(sum_of(job, "eager_buffers_peak"), 0);
}

TEST_P(EagerBuffers, WithoutAShortestLengthTakeOnlyWhatNoPoolHolds) {
    Job job(over(GetParam()).with("pinned_budget", "4M").with("eager_buffer_to", "32K"));
    earn_buffer(job, 0, 1, 8 * kKiB + 1);
    EXPECT_EQ(buffered_by(job, 0, 1, 8 * kKiB), 0);
}

TEST_P(EagerBuffers, CanBeTurnedOff) {
    Job job(with_one_buffer(GetParam(), 2).with("eager_buffer_to", "0"));
    run_flows(job, ring(2, 1), std::vector<size_t>(100, 4 * kKiB));
    EXPECT_EQ(sum_of(job, "eager_buffers_peak"), 0);
}

TEST_P(EagerBuffers, KeepOrderAndDataThroughBreaksAndLostControlMessages) {
    for (unsigned seed = 1; seed <= 4; ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        std::mt19937 random(seed);
        Layout layout =
            with_one_buffer(GetParam() + (seed % 2 == 0 ? ",ud" : ""), 3).with("eager_buffer_to", "64K");
        layout.adapter =
            "break_qp=0.003,ud_loss=0.1,ud_reorder=0.1,ud_duplicate=0.1,seed=" + std::to_string(seed);
        Job job(layout);
        // Which control messages are lost depends on timing. A lost request puts a buffer off by 20 rounds.
        const auto has_lapped = [&](uint32_t rank) {
            return job[rank].counter("eager_buffer_bytes") > 4 * kBufferSize;
        };
        for (int round = 0; round < 40 || !has_lapped(0) || !has_lapped(1) || !has_lapped(2); ++round) {
            ASSERT_LT(round, 400);
            std::vector<size_t> lengths(1 + random() % 30);
            std::ranges::generate(lengths, [&] { return random() % (size_t{80} << random() % 11); });
            run_flows(job, ring(3, 1), lengths);
        }
        EXPECT_GT(sum_of(job, "reconnects"), 0);
        EXPECT_EQ(sum_of(job, "peers_lost"), 0);
    }
}

TEST_P(EagerBuffers, AreBoundedAndFollowTheBusiestPeer) {
    Job job(with_one_buffer(GetParam(), 4));
    earn_buffer(job, 1, 0);
    earn_buffer(job, 2, 0);  // the receiver recalls it
    earn_buffer(job, 2, 3);  // the sender gives it back
    earn_buffer(job, 1, 0);
    EXPECT_EQ(largest(job, "eager_buffers_peak"), 1);
    EXPECT_LE(largest(job, "pinned_bytes_peak"), 4 * kMiB);
}

TEST_P(EagerBuffers, StayWithAPeerThatKeepsUsingIt) {
    Job job(with_one_buffer(GetParam(), 3));
    earn_buffer(job, 1, 0);
    for (int message = 0; message < 2000; ++message) {
        job.exchange(1, 0, kKiB);
        job.exchange(2, 0, kKiB);
    }
    EXPECT_EQ(job[2].counter("eager_buffer_bytes"), 0);
}

TEST_P(EagerBuffers, AreUnpinnedWhenTheirSenderClosesAfterItsLastMessage) {
    Job job(with_one_buffer(GetParam(), 2));
    earn_buffer(job, 0, 1, 16 * kKiB);
    const uint64_t pinned = job[1].counter("pinned_bytes");
    job[0].send_pattern(1, 1, 16 * kKiB, 7);
    job.close(0);
    job[1].recv_pattern(0, 1, 16 * kKiB, 7);
    job.run_until([&] { return job[1].counter("peers_lost") == 1; });
    EXPECT_EQ(job[1].counter("eager_buffers"), 0);
    EXPECT_EQ(job[1].counter("pinned_bytes"), pinned - kBufferSize);
}

}  // namespace
}  // namespace test
