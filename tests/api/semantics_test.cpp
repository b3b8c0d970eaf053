// What sends and receives mean, over every link.
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "tests/support/job.hpp"

namespace test {
namespace {

using Semantics = OverEachLink;
RUN_OVER_EACH_LINK(Semantics);

constexpr std::array<size_t, 4> kEagerAndRendezvous{24, 3000, 70'000, 3 * kMiB + 5};

void await_message(Job& job, uint32_t rank, Envelope from, Message& message) {
    job.run_until([&] { return job[rank]->probe(from, message) == Status::ok; });
}

TEST_P(Semantics, EverySizeAroundEachLimitArrivesWhole) {
    Layout layout = over(GetParam());
    layout.adapter = "max_message=2M";
    Job job(layout);
    // Every limit is a power of two, or a header less.
    std::vector<size_t> sizes;
    for (size_t size = 0; size < 300; ++size) {
        sizes.push_back(size);
    }
    for (size_t limit = 512; limit <= 4 * kMiB; limit *= 2) {
        const size_t below = limit <= 64 * kKiB ? 130 : 1;
        for (size_t size = limit - below; size <= limit + 1; ++size) {
            sizes.push_back(size);
        }
    }
    for (const size_t size : sizes) {
        job.exchange(0, 1, size);
    }
    job.poll();
    EXPECT_EQ(job[0].uncollected() + job[1].uncollected(), 0U);
    EXPECT_EQ(job[0].counter("operations." + link_used(GetParam())), sizes.size());
}

// Enough of them that, on one host, each size is tried both in frames and by a direct copy.
TEST_P(Semantics, RepeatedLongMessagesArriveWhole) {
    Job job(over(GetParam()));
    for (int round = 0; round < 9; ++round) {
        for (const size_t size : {128 * kKiB, 300 * kKiB + 1, kMiB + 7}) {
            job.exchange(0, 1, size);
        }
    }
    job.poll();
    EXPECT_EQ(job[0].uncollected() + job[1].uncollected(), 0U);
}

TEST_P(Semantics, AShortBufferIsTruncatedAndItsGuardsAreIntact) {
    constexpr size_t kGuard = 64;
    constexpr std::byte kMark{0xa5};
    Job job(over(GetParam()));
    for (const size_t size : kEagerAndRendezvous) {
        for (const size_t room : {size_t{0}, size / 2, size - 1}) {
            for (const bool posted_early : {true, false}) {
                SCOPED_TRACE(testing::Message()
                             << size << " bytes into " << room << ", early " << posted_early);
                const Data sent = pattern(size, room);
                Data guarded(room + 2 * kGuard, kMark);
                const std::span<std::byte> buffer = std::span(guarded).subspan(kGuard, room);
                Wrid receive = posted_early ? job[1].recv(TL_ANY_SOURCE, kAnyTag, buffer) : Wrid{};
                const Wrid send = job[0].send(1, 7, sent);
                if (Message message{}; !posted_early) {
                    await_message(job, 1, {Rank{0}, 7}, message);
                    receive = job[1].recv(TL_ANY_SOURCE, kAnyTag, buffer);
                }
                const Completion completion = job.finish(1, receive);
                EXPECT_EQ(completion.status, Status::truncated);
                EXPECT_EQ(completion.peer, Rank{0});
                EXPECT_EQ(completion.tag, 7U);
                EXPECT_EQ(completion.length, room);
                EXPECT_NE(job[1]->last_error().find(std::to_string(size)), std::string::npos);
                EXPECT_EQ(job.finish(0, send).status, Status::ok);
                EXPECT_TRUE(has_pattern(buffer, room));
                EXPECT_EQ(Data(guarded.begin(), guarded.begin() + kGuard), Data(kGuard, kMark));
                EXPECT_EQ(Data(guarded.end() - kGuard, guarded.end()), Data(kGuard, kMark));
                job.exchange(0, 1);
            }
        }
    }
}

TEST_P(Semantics, MessagesMatchInSendOrderAcrossProtocols) {
    Job job(over(GetParam()));
    std::vector<Data> sent;
    std::vector<Wrid> sends;
    for (size_t index = 0; index < 24; ++index) {
        sent.push_back(pattern(kEagerAndRendezvous[index * 7 % 4], index));
        sends.push_back(job[0].send(1, 0, sent.back(), index % 5 == 0 ? TL_SEND_SYNC : 0));
    }
    for (const Data& expected : sent) {
        Data buffer(kEagerAndRendezvous.back());
        buffer.resize(job.finish(1, job[1].recv(0, 0, buffer)).length);
        ASSERT_TRUE(buffer == expected);
    }
    for (const Wrid send : sends) {
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
    }
}

TEST_P(Semantics, ASynchronousSendCompletesOnlyOnceMatched) {
    Job job(over(GetParam()));
    for (const size_t size : {size_t{0}, size_t{8}, size_t{3000}}) {
        Data data = pattern(size, 1);
        const Wrid send = job[0].send(1, 5, data, TL_SEND_SYNC | TL_SEND_MAY_FINISH);
        job.exchange(0, 1);
        job.exchange(1, 0);
        EXPECT_FALSE(job[0].is_complete(send));
        Data buffer(size);
        EXPECT_EQ(job.finish(1, job[1].recv(0, 5, buffer)).status, Status::ok);
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
        EXPECT_EQ(buffer, data);
    }
}

TEST_P(Semantics, ProbingAloneMakesProgressAndAClaimedMessageIsOutOfMatching) {
    Job job(over(GetParam()).with("service_delay", "0"));
    Message message{};
    EXPECT_EQ(job[1]->claim({kAnySource, kAnyTag}, message), Status::not_found);
    for (const size_t size : kEagerAndRendezvous) {
        const Data first = pattern(size, 1);
        const Wrid send = job[0].send(1, 3, first);
        const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
        while (job[1]->claim({kAnySource, kAnyTag}, message) == Status::not_found) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline);
            job[0].poll();
        }
        EXPECT_EQ(message.length, size);
        EXPECT_EQ(message.tag, 3U);
        Message again{};
        EXPECT_EQ(job[1]->probe({kAnySource, kAnyTag}, again), Status::not_found);
        Data buffer(size);
        const Wrid receive =
            job[1].start([&](Wrid wrid) { return job[1]->recv_claimed(message, buffer, wrid); });
        EXPECT_EQ(job[1]->recv_claimed(message, buffer, Wrid{}), Status::bad_argument);
        EXPECT_EQ(job.finish(1, receive).length, size);
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
        EXPECT_TRUE(has_pattern(buffer, 1));
    }
}

TEST_P(Semantics, ACancelThatRacesArrivalCancelsOrDeliversButNeverBoth) {
    Job job(over(GetParam()));
    job.exchange(0, 1);
    std::array<unsigned, 2> outcomes{};
    for (unsigned round = 0; round < 200; ++round) {
        const Data sent = pattern(round % 2 == 0 ? 8 : 100'000, round);
        Data buffer(sent.size());
        const Wrid receive = job[1].recv(0, 0, buffer);
        const Wrid send = job[0].send(1, 0, sent);
        for (unsigned polls = 0; polls < round / 2 % 5; ++polls) {
            job.poll();
        }
        if (round % 50 == 0) {
            job.exchange(0, 1);
        }
        const bool cancelled = job[1]->cancel(receive) == Status::ok;
        ++outcomes[cancelled ? 1 : 0];
        ASSERT_EQ(job.finish(1, receive).status, cancelled ? Status::cancelled : Status::ok);
        if (cancelled) {
            ASSERT_EQ(buffer, Data(sent.size()));
            ASSERT_EQ(job.finish(1, job[1].recv(0, 0, buffer)).status, Status::ok);
        }
        ASSERT_TRUE(has_pattern(buffer, round));
        ASSERT_EQ(job.finish(0, send).status, Status::ok);
    }
    EXPECT_GT(outcomes[0], 0U);
    EXPECT_GT(outcomes[1], 0U);
}

TEST_P(Semantics, ReadOnlyMemoryIsSentAndEnvelopesKeepTheirFullWidth) {
    Job job(over(GetParam()));
    for (const size_t size : kEagerAndRendezvous) {
        void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        std::memcpy(pages, pattern(size, 9).data(), size);
        ASSERT_EQ(::mprotect(pages, size, PROT_READ), 0);
        const Envelope to{Rank{1}, UINT32_MAX - 1, UINT32_MAX};
        Data decoy(size);
        Data buffer(size);
        const auto post = [&](Envelope from, Data& into) {
            return job[1].start([&](Wrid wrid) { return job[1]->recv(from, into, wrid); });
        };
        const Wrid other_tag = post({Rank{0}, INT32_MAX - 1, UINT32_MAX}, decoy);
        const Wrid other_context = post({Rank{0}, UINT32_MAX - 1, INT32_MAX}, decoy);
        const Wrid receive = post({Rank{0}, to.tag, to.context}, buffer);
        const Wrid send = job[0].start([&](Wrid wrid) {
            return job[0]->send(to, {static_cast<const std::byte*>(pages), size}, wrid);
        });
        EXPECT_EQ(job.finish(1, receive).context, UINT32_MAX);
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
        EXPECT_TRUE(has_pattern(buffer, 9));
        EXPECT_EQ(job[1]->cancel(other_tag), Status::ok);
        EXPECT_EQ(job[1]->cancel(other_context), Status::ok);
        ::munmap(pages, size);
    }
}

TEST_P(Semantics, ShortMessagesOvertakeALargeTransferOnTheSameTrunk) {
    Layout layout = over(GetParam(), 4, 2).with("service_delay", "0");
    Job job(layout);
    job.exchange(0, 2);
    job.exchange(0, 3);
    const Data large = pattern(64 * kMiB, 1);
    Data buffer(large.size());
    const Wrid large_receive = job[2].recv(0, 1, buffer);
    const Wrid large_send = job[0].send(2, 1, large);
    job.run_until([&] { return std::memcmp(buffer.data(), large.data(), 8) == 0; });
    for (const uint32_t to : {2U, 3U, 2U, 3U}) {
        job.exchange(0, to);
    }
    EXPECT_FALSE(job[0].is_complete(large_send));
    EXPECT_FALSE(job[2].is_complete(large_receive));
    EXPECT_EQ(job.finish(2, large_receive).length, large.size());
    EXPECT_EQ(job.finish(0, large_send).status, Status::ok);
    EXPECT_TRUE(buffer == large);
}

TEST_P(Semantics, SendingToOneselfWorksWhateverTheLinks) {
    Job job(over(GetParam(), 1).with("links", GetParam() == "mixed" ? "auto" : GetParam()));
    for (const size_t size : kEagerAndRendezvous) {
        job.exchange(0, 0, size);
    }
    EXPECT_EQ(job[0].counter("self_operations"), kEagerAndRendezvous.size());
}

// Bytes behind a stream, which note whether any thread but the test's touches them.
struct Streamed {
    Data data;
    bool sends = false;
    std::thread::id owner = std::this_thread::get_id();
    bool met_stranger = false;
    Stream stream{copy, this};

    static void copy(void* state, uint64_t offset, void* bytes, size_t length) {
        auto& self = *static_cast<Streamed*>(state);
        self.met_stranger |= std::this_thread::get_id() != self.owner;
        ASSERT_LE(offset + length, self.data.size());
        std::byte* own = self.data.data() + offset;
        std::memcpy(self.sends ? bytes : own, self.sends ? own : bytes, length);
    }
};

TEST_P(Semantics, StreamsMoveScatteredDataAndRunOnlyOnTheCallersThread) {
    Job job(over(GetParam()));
    for (const size_t size : kEagerAndRendezvous) {
        for (const int streams : {1, 2, 3}) {
            Streamed from{pattern(size, 4), true};
            Streamed into{Data(size)};
            const Wrid receive = job[1].start([&](Wrid wrid) {
                return streams & 1 ? job[1]->recv({Rank{0}}, &into.stream, size, wrid)
                                   : job[1]->recv({Rank{0}}, into.data, wrid);
            });
            const Wrid send = job[0].start([&](Wrid wrid) {
                return streams & 2 ? job[0]->send({Rank{1}}, &from.stream, size, wrid)
                                   : job[0]->send({Rank{1}}, from.data, wrid);
            });
            // Long enough for both service threads to meet the streams.
            std::this_thread::sleep_for(std::chrono::milliseconds(25));
            EXPECT_EQ(job.finish(1, receive).length, size);
            EXPECT_EQ(job.finish(0, send).status, Status::ok);
            EXPECT_TRUE(has_pattern(into.data, 4));
            EXPECT_FALSE(from.met_stranger || into.met_stranger);
        }
    }
}

TEST_P(Semantics, AHandlerGetsUnmatchedMessagesInOrderAndMayAnswer) {
    constexpr uint32_t kContext = 9;
    Job job(over(GetParam()).with("unexpected_budget", "16k"));
    struct Seen {
        Member& member;
        std::vector<Data> messages;
        std::vector<Wrid> answers;
    } seen{job[1]};
    std::vector<Data> sent;
    std::vector<Wrid> sends;
    for (uint32_t index = 0; index < 40; ++index) {
        sent.push_back(pattern(index == 20 ? kMiB : kEagerAndRendezvous[index % 3], index));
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

TEST_P(Semantics, ASenderThatStopsInMidMessageHoldsUpOnlyItsOwnAtAHandler) {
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

TEST_P(Semantics, RemovingAHandlerLosesNoMessageAndKeepsTheirOrder) {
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
TEST_P(Semantics, HandlersThatComeAndGoShareEachMessageOnceAndInOrderWithReceives) {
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

TEST_P(Semantics, ASenderThatHasLeftKeepsNoBudgetAndFailsNoWildcard) {
    Job job(over(GetParam(), 3).with("unexpected_budget", "64k"));
    const Data data = pattern(kKiB, 1);
    const Data large(kMiB);
    job[1].send(0, 2, large);
    constexpr uint64_t kSent = 300;
    for (uint64_t count = 0; count < kSent; ++count) {
        job[1].send(0, 1, data);
    }
    job.run_until([&] { return job[0].counter("unexpected_headers") > kSent / 2; });
    const Wrid watch = job[0].recv(1, 9, {});
    job.close(1);
    EXPECT_EQ(job.finish(0, watch).status, Status::peer_gone);
    Data buffer(kKiB);
    for (Message message{}; job[0]->probe({Rank{1}, 1}, message) == Status::ok;) {
        const Status status = job.finish(0, job[0].recv(1, 1, buffer)).status;
        ASSERT_TRUE(status == Status::peer_gone || has_pattern(buffer, 1));
    }
    EXPECT_EQ(job[0].counter("unexpected_bytes"), 0U);
    ASSERT_EQ(job[0].counter("unexpected_headers"), 0U);
    EXPECT_EQ(job.finish(2, job[2].send(0, 2, data)).status, Status::ok);
    EXPECT_EQ(job.finish(0, job[0].recv(TL_ANY_SOURCE, kAnyTag, buffer)).peer, Rank{2});
}

TEST_P(Semantics, AClosedPeersMessagesArriveAndWhatElseWaitsForItFails) {
    Job job(over(GetParam()));
    const Data last = pattern(100, 1);
    ASSERT_EQ(job.finish(1, job[1].send(0, 1, last)).status, Status::ok);
    const Data large = pattern(kMiB, 2);
    const Wrid never_matched = job[0].send(1, 2, large);
    const Wrid never_sent = job[0].recv(1, 3, {});
    job.close(1);
    EXPECT_EQ(job.finish(0, never_matched).status, Status::peer_gone);
    EXPECT_EQ(job.finish(0, never_sent).status, Status::peer_gone);
    EXPECT_NE(job[0]->last_error().find("rank 1 on host"), std::string::npos) << job[0]->last_error();
    job[0].recv_pattern(1, 1, last.size(), 1);
    Message message{};
    EXPECT_EQ(job[0]->probe({Rank{1}}, message), Status::peer_gone);
    EXPECT_EQ(job[0]->send({Rank{1}}, last, Wrid{}), Status::peer_gone);
    EXPECT_EQ(job.finish(0, job[0].recv(1, 3, {})).status, Status::peer_gone);
}

using Huge = OverEachLink;
RUN_OVER_EACH_LINK(Huge);

TEST_P(Huge, AMessageOfMoreThanFourGibibytesArrivesWhole) {
    Job job(over(GetParam()));
    job.exchange(0, 1, 4 * kKiB * kMiB + 1);
}

}  // namespace
}  // namespace test
