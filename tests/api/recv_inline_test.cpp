// The receive without a record keeps to the same matching order as any other.
#include "tests/support/job.hpp"

namespace test {
namespace {

// Longer than any of these tests needs a message to travel, which ends the call.
constexpr unsigned kPolls = 1000;

struct RecvInline : testing::Test {
    // Without service threads nothing arrives unseen, and the first exchanges earn credit and a ring.
    RecvInline() {
        for (int round = 0; round < 20; ++round) {
            job.exchange(0, 1);
        }
    }

    void send(uint32_t tag, size_t length) {
        ASSERT_EQ(job[0]->send({Rank{1}, tag}, pattern(length, tag), Wrid{}, TL_SEND_MAY_FINISH),
                  Status::done);
    }

    // Starts a receive that must not finish within its call.
    Wrid post(Envelope from, Data& buffer, unsigned polls = kPolls) {
        const Wrid wrid = job[1].fresh_wrid();
        EXPECT_EQ(job[1]->recv_inline(from, buffer, wrid, polls), Status::ok);
        return wrid;
    }

    Job job{over("shm").with("service_delay", "0")};
    Message message{};
};

TEST_F(RecvInline, TakesEveryShortLengthExactlyAndDescribesIt) {
    constexpr std::byte kGuard{0xa5};
    for (uint32_t length = 0; length < 200; ++length) {
        send(length, length);
        Data buffer(length + 2, kGuard);
        const auto room = std::span(buffer).subspan(1);
        ASSERT_EQ(job[1]->recv_inline({kAnySource, kAnyTag}, room, Wrid{}, kPolls, &message), Status::done);
        EXPECT_EQ(std::tuple(message.source, message.tag, message.length), std::tuple(0, length, length));
        EXPECT_TRUE(has_pattern(room.first(length), length));
        EXPECT_TRUE(buffer.front() == kGuard && buffer.back() == kGuard);
    }
    job.poll();
    EXPECT_EQ(job[1].uncollected(), 0);
}

TEST_F(RecvInline, IsPostedWhenNothingComes) {
    for (const unsigned polls : {0U, kPolls}) {
        Data buffer(8);
        const Wrid receive = post({Rank{0}, 1}, buffer, polls);
        send(1, 8);
        EXPECT_EQ(job[1].finish(receive).status, Status::ok);
        EXPECT_TRUE(has_pattern(buffer, 1));
    }
}

TEST_F(RecvInline, TakesAWaitingMessageWithoutPollingAndReleasesItsSender) {
    const Data data = pattern(100, 2);
    send(1, 8);
    const Wrid synchronous = job[0].send(1, 2, data, TL_SEND_SYNC);
    job.run_until([&] { return job[1]->probe({Rank{0}, 2}, message) == Status::ok; });
    Data buffer(100);
    ASSERT_EQ(job[1]->recv_inline({kAnySource, 2}, buffer, Wrid{}, 0, &message), Status::done);
    EXPECT_EQ(std::tuple(message.source, message.tag, message.length), std::tuple(0, 2, 100));
    EXPECT_EQ(buffer, data);
    EXPECT_EQ(job.finish(0, synchronous).status, Status::ok);
    job[1].recv_pattern(0, kAnyTag, 8, 1);
}

TEST_F(RecvInline, TakesASynchronousMessageAsItArrivesAndReleasesItsSender) {
    const Data data = pattern(100, 2);
    const Wrid synchronous = job[0].send(1, 2, data, TL_SEND_SYNC);
    Data buffer(100);
    ASSERT_EQ(job[1]->recv_inline({kAnySource, kAnyTag}, buffer, Wrid{}, kPolls, &message), Status::done);
    EXPECT_EQ(std::tuple(message.source, message.tag, message.length), std::tuple(0, 2, 100));
    EXPECT_EQ(buffer, data);
    EXPECT_EQ(job.finish(0, synchronous).status, Status::ok);
}

// The service thread registers for barriers, which takes its time. It then never takes over.
TEST(RecvInlineWithThreads, FinishesWithinTheCallOnceItsThreadIsFavoured) {
    Layout layout = over("shm").with("service_delay", "1000s");
    layout.thread_safe = true;
    Job job(layout);
    uint32_t tag = 0;
    job.run_until([&] {
        const Data data = pattern(8, ++tag);
        const Wrid send = job[0].send(1, tag, data);
        Data buffer(data.size());
        const Wrid wrid = job[1].fresh_wrid();
        const Status status = job[1]->recv_inline({Rank{0}, kAnyTag}, buffer, wrid, kPolls);
        if (status == Status::ok) {
            job[1].finish(wrid);
        }
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
        EXPECT_EQ(buffer, data);
        return status == Status::done;
    });
}

TEST_F(RecvInline, ACallerThatSendsBetweenItsPollsStillCatchesUp) {
    constexpr uint32_t kMessages = 300;
    Data buffer(8);
    Wrid last{};
    for (uint32_t tag = 0; tag < kMessages; ++tag) {
        last = job[1].recv(0, tag, buffer);
        send(tag, buffer.size());
    }
    for (uint32_t round = 0; round < kMessages / 5; ++round) {
        job[1].send(0, 0, {});
        job[1].poll();
    }
    EXPECT_TRUE(job[1].is_complete(last));
}

TEST_F(RecvInline, YieldsToAPostedReceive) {
    Data first(8);
    Data second(8);
    const Wrid earlier = job[1].recv(0, kAnyTag, first);
    send(1, 8);
    const Wrid later = post({Rank{0}, kAnyTag}, second);
    send(2, 8);
    EXPECT_EQ(job[1].finish(earlier).tag, 1);
    EXPECT_EQ(job[1].finish(later).tag, 2);
}

TEST_F(RecvInline, NeverOvertakesAMessageThatIsTooLongForIt) {
    Data buffer(8);
    // A poll that has found something is followed by one that takes several frames.
    send(0, 8);
    ASSERT_EQ(job[1]->recv_inline({Rank{0}, 0}, buffer, Wrid{}, kPolls), Status::done);
    send(1, 9);
    send(2, 10);
    send(3, 8);
    for (const uint32_t tag : {1, 2}) {
        const Completion completion = job[1].finish(post({Rank{0}, kAnyTag}, buffer));
        EXPECT_EQ(std::tuple(completion.status, completion.tag), std::tuple(Status::truncated, tag));
    }
    job[1].recv_pattern(0, kAnyTag, 8, 3);
}

TEST_F(RecvInline, IgnoresAnotherTagContextOrSource) {
    for (const Envelope from : {Envelope{Rank{0}, 2}, Envelope{Rank{0}, 1, 7}, Envelope{Rank{1}, 1}}) {
        Data buffer(8);
        send(1, 8);
        const Wrid receive = post(from, buffer);
        job[1].recv_pattern(0, 1, 8, 1);
        EXPECT_EQ(job[1]->cancel(receive), Status::ok);
        EXPECT_EQ(job[1].finish(receive).status, Status::cancelled);
    }
}

TEST_F(RecvInline, RefusesWhatTheOrdinaryReceiveRefuses) {
    Data buffer(8);
    for (const unsigned polls : {0U, kPolls}) {
        EXPECT_EQ(job[1]->recv_inline({Rank{2}, 1}, buffer, Wrid{}, polls),
                  job[1]->recv({Rank{2}, 1}, buffer, Wrid{}));
        EXPECT_EQ(tl_recv_inline(job[1]->handle(), 0, 0, 1, nullptr, 8, 0, polls, nullptr), TL_ERR_ARGUMENT);
    }
}

}  // namespace
}  // namespace test
