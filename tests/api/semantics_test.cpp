// What sends and receives mean, over every link.
#include <sys/mman.h>

#include <cstring>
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
