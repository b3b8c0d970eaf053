// The receive without a record keeps to the same matching order as any other.
#include "tests/support/job.hpp"

namespace test {
namespace {

// Longer than any of these tests needs a message to travel, which ends the call.
constexpr unsigned kPolls = 1000;

struct TryRecv : testing::Test {
    // Without service threads nothing arrives unseen, and the first exchanges earn an allowance and a ring.
    TryRecv() {
        for (int round = 0; round < 20; ++round) {
            job.exchange(0, 1);
        }
    }

    void send(uint32_t tag, size_t length) {
        ASSERT_EQ(job[0]->send({Rank{1}, tag}, pattern(length, tag), Wrid{}, TL_SEND_MAY_FINISH),
                  Status::done);
    }

    Job job{over("shm").with("service_delay", "0")};
    Message message{};
};

TEST_F(TryRecv, TakesEveryShortLengthExactlyAndDescribesIt) {
    constexpr std::byte kGuard{0xa5};
    for (uint32_t length = 0; length < 200; ++length) {
        send(length, length);
        Data buffer(length + 2, kGuard);
        const auto room = std::span(buffer).subspan(1);
        ASSERT_EQ(job[1]->try_recv({kAnySource, kAnyTag}, room, kPolls, &message), Status::done);
        EXPECT_EQ(std::tuple(message.source, message.tag, message.length), std::tuple(0, length, length));
        EXPECT_TRUE(has_pattern(room.first(length), length));
        EXPECT_TRUE(buffer.front() == kGuard && buffer.back() == kGuard);
    }
    job.poll();
    EXPECT_EQ(job[1].uncollected(), 0);
}

TEST_F(TryRecv, LeavesNothingBehindWhenNothingComes) {
    Data buffer(8);
    EXPECT_EQ(job[1]->try_recv({Rank{0}, 1}, buffer, kPolls), Status::not_found);
    send(1, 8);
    job.poll();
    EXPECT_EQ(buffer, Data(8));
    job[1].recv_pattern(0, 1, 8, 1);
}

TEST_F(TryRecv, YieldsToAPostedReceive) {
    Data first(8);
    Data second(8);
    const Wrid posted = job[1].recv(0, kAnyTag, first);
    send(1, 8);
    EXPECT_EQ(job[1]->try_recv({Rank{0}, kAnyTag}, second, kPolls), Status::not_found);
    EXPECT_EQ(job[1].finish(posted).tag, 1);
    EXPECT_EQ(second, Data(8));
}

TEST_F(TryRecv, NeverOvertakesAMessageThatItCouldNotTake) {
    Data buffer(8);
    // A poll that has found something is followed by one that takes several frames.
    send(0, 8);
    ASSERT_EQ(job[1]->try_recv({Rank{0}, 0}, buffer, kPolls), Status::done);
    send(1, 9);
    send(2, 8);
    EXPECT_EQ(job[1]->try_recv({Rank{0}, kAnyTag}, buffer, kPolls), Status::not_found);
    send(3, 8);
    EXPECT_EQ(job[1]->try_recv({Rank{0}, kAnyTag}, buffer, kPolls), Status::not_found);
    job[1].recv_pattern(0, kAnyTag, 9, 1);
    job[1].recv_pattern(0, kAnyTag, 8, 2);
    job[1].recv_pattern(0, kAnyTag, 8, 3);
}

TEST_F(TryRecv, IgnoresAnotherTagContextOrSource) {
    for (const Envelope from : {Envelope{Rank{0}, 2}, Envelope{Rank{0}, 1, 7}, Envelope{Rank{1}, 1}}) {
        Data buffer(8);
        send(1, 8);
        EXPECT_EQ(job[1]->try_recv(from, buffer, kPolls), Status::not_found);
        job[1].recv_pattern(0, 1, 8, 1);
    }
}

}  // namespace
}  // namespace test
