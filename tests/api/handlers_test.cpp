// Messages that go to a handler in place of a receive, over every link.
#include <deque>
#include <random>

#include "tests/support/job.hpp"

namespace test {
namespace {

using Handlers = OverEachLink;
RUN_OVER_EACH_LINK(Handlers);

TEST_P(Handlers, AHandlerGetsUnmatchedMessagesInOrderAndMayAnswer) {
    constexpr uint32_t kContext = 9;
    constexpr std::array<size_t, 3> kSizes{24, 3000, 70'000};
    Job job(over(GetParam()).with("unexpected_budget", "16k"));
    struct Seen {
        Member& member;
        std::vector<Data> messages;
        std::vector<Wrid> answers;
    } seen{job[1]};
    std::vector<Data> sent;
    std::vector<Wrid> sends;
    for (uint32_t index = 0; index < 40; ++index) {
        sent.push_back(pattern(index == 20 ? kMiB : kSizes[index % kSizes.size()], index));
        sends.push_back(job[0].start([&](Wrid wrid) {
            return job[0]->send({Rank{1}, index, kContext}, sent.back(), wrid,
                                index % 7 == 0 ? TL_SEND_SYNC : 0);
        }));
        if (index == 10) {
            job.exchange(0, 1);
            const auto handler = [](void* state, const Message* message, const void* data) {
                auto& own = *static_cast<Seen*>(state);
                const auto* bytes = static_cast<const std::byte*>(data);
                own.messages.emplace_back(bytes, bytes + message->length);
                own.answers.push_back(own.member.send(message->source, message->tag, {}));
            };
            job[1]->set_handler(kContext, handler, &seen);
        }
    }
    for (uint32_t index = 0; index < sent.size(); ++index) {
        EXPECT_EQ(job.finish(0, job[0].recv(1, kAnyTag, {})).tag, index);
        EXPECT_EQ(job.finish(0, sends[index]).status, Status::ok);
    }
    EXPECT_TRUE(seen.messages == sent);
}

// Keeps what a handler gets in context 0, by source.
struct Handled {
    std::map<uint32_t, std::vector<Data>> from;

    static void keep(void* state, const Message* message, const void* data) {
        const auto* bytes = static_cast<const std::byte*>(data);
        static_cast<Handled*>(state)->from[message->source].emplace_back(bytes, bytes + message->length);
    }
};

// Polls only these ranks. Without service threads, the others are then as good as stopped.
bool poll_until(Job& job, std::initializer_list<uint32_t> ranks, const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit / 8;
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
        for (const uint32_t rank : ranks) {
            job[rank].poll();
        }
    }
    return condition();
}

// Makes progress at rank 1 without running its handlers, until it holds a header.
void await_header(Job& job) {
    ASSERT_TRUE(poll_until(job, {0}, [&] {
        Message message{};
        EXPECT_EQ(job[1]->probe({Rank{0}, 0, 99}, message), Status::not_found);
        return job[1].counter("unexpected_headers") != 0;
    }));
}

TEST_P(Handlers, ASenderThatStopsInMidMessageHoldsUpOnlyItsOwnAtAHandler) {
    Job job(over(GetParam(), 3).with("service_delay", "0"));
    job.exchange(0, 1);
    job.exchange(2, 1);
    Handled handled;
    job[1]->set_handler(0, Handled::keep, &handled);
    const std::vector<Data> messages{pattern(100 * kKiB, 1), pattern(8, 2), pattern(3 * kMiB, 3)};
    for (const Data& message : messages) {
        job[0].send(1, 0, message);
    }
    await_header(job);
    for (const Data& message : messages) {
        job[2].send(1, 0, message);
    }
    EXPECT_TRUE(poll_until(job, {1, 2}, [&] { return handled.from[2] == messages; }));
    EXPECT_TRUE(handled.from[0].empty());
    job.run_until([&] { return handled.from[0] == messages && handled.from[2] == messages; });
}

TEST_P(Handlers, RemovingAHandlerLosesNoMessageAndKeepsTheirOrder) {
    Job job(over(GetParam()).with("service_delay", "0"));
    job.exchange(0, 1);
    Handled handled;
    const std::vector<Data> messages{pattern(4 * kMiB, 1), pattern(8, 2), pattern(8, 3)};
    for (const bool removed_first : {true, false}) {
        job[1]->set_handler(0, Handled::keep, &handled);
        std::vector<Wrid> sends{job[0].send(1, 0, messages[0]), job[0].send(1, 0, messages[1])};
        await_header(job);
        job[1].poll();  // which starts to fetch the long one
        if (removed_first) {
            job[1]->set_handler(0, nullptr, nullptr);
        }
        std::vector<Data> received;
        std::vector<Wrid> receives;
        receives.reserve(messages.size());
        for (const Data& message : messages) {
            receives.push_back(job[1].recv(0, 0, received.emplace_back(message.size())));
        }
        sends.push_back(job[0].send(1, 0, messages[2]));
        job[1]->set_handler(0, nullptr, nullptr);
        for (size_t index = 0; index < messages.size(); ++index) {
            ASSERT_EQ(job.finish(1, receives[index]).length, messages[index].size());
            EXPECT_EQ(job.finish(0, sends[index]).status, Status::ok);
        }
        EXPECT_TRUE(received == messages && handled.from.empty());
    }
}

// Two ranks send numbered messages of every kind. The third sets and removes a handler, and claims some
// itself.
TEST_P(Handlers, HandlersThatComeAndGoShareEachMessageOnceAndInOrderWithReceives) {
    constexpr uint32_t kMessages = 150;
    static constexpr std::array<size_t, 7> kSizes{0, 8, 900, 5000, 5000, 40 * kKiB, 600 * kKiB};
    Job job(over(GetParam(), 3).with("unexpected_budget", "24k").with("service_delay", "0"));
    std::mt19937 random(1);
    std::deque<Data> sent;
    std::vector<std::pair<uint32_t, Wrid>> started;
    for (uint32_t count = 0; count < 2 * kMessages; ++count) {
        const uint32_t from = 1 + count % 2;
        const Data& data = sent.emplace_back(pattern(kSizes[random() % kSizes.size()], count / 2));
        started.emplace_back(from, job[from].send(0, count / 2, data, random() % 8 == 0 ? TL_SEND_SYNC : 0));
    }
    std::array<uint32_t, 3> next{};
    const auto handler = [](void* state, const Message* message, const void* data) {
        EXPECT_EQ(message->tag, static_cast<uint32_t*>(state)[message->source]++);
        EXPECT_TRUE(has_pattern({static_cast<const std::byte*>(data), message->length}, message->tag));
    };
    std::deque<std::pair<uint32_t, Data>> received;
    ASSERT_TRUE(poll_until(job, {0}, [&] {
        const auto choice = random() % 64;
        Message message{};
        if (choice < 8) {
            job[0]->set_handler(0, choice < 6 ? +handler : nullptr, next.data());
        } else if (choice < 12 && job[0]->claim({kAnySource, kAnyTag}, message) == Status::ok) {
            EXPECT_EQ(message.tag, next.at(message.source)++);
            Data& buffer = received.emplace_back(message.tag, Data(message.length)).second;
            started.emplace_back(
                0, job[0].start([&](Wrid wrid) { return job[0]->recv_claimed(message, buffer, wrid); }));
        }
        job[1 + choice % 2].poll();
        return next[1] + next[2] >= 2 * kMessages;
    }));
    for (const auto& [rank, wrid] : started) {
        ASSERT_EQ(job.finish(rank, wrid).status, Status::ok) << job[rank]->last_error();
    }
    for (const auto& [tag, data] : received) {
        EXPECT_TRUE(has_pattern(data, tag));
    }
    job.run_until([&] { return job[0].counter("handler_bytes") == 0; });
    EXPECT_EQ(job[0].counter("unexpected_bytes") + job[0].counter("unexpected_headers"), 0U);
}

}  // namespace
}  // namespace test
