// Flow control and progress between real processes: floods, first contacts, and ranks that compute.
#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

using Flow = OverEachLink;
RUN_OVER_EACH_LINK(Flow);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kResidentSizeIsOurs = false;
#else
constexpr bool kResidentSizeIsOurs = true;
#endif

// Three ranks make blocking sends to one that only polls, until they have all been held up for a while.
void flood(const std::string& link, uint64_t messages, size_t length) {
    constexpr unsigned kSent = 0;
    run_processes(over(link, 4).with("unexpected_budget", "8M"), [=](Process& process) {
        Member& member = process.member();
        if (process.rank() != 0) {
            process.barrier();
            for (uint64_t index = 0; index < messages; ++index) {
                member.send_pattern(0, 1, length, index);
                process.raise(kSent);
            }
            return;
        }
        const size_t before = resident_bytes();
        process.barrier();
        const Wrid other_tag = member.recv(TL_ANY_SOURCE, 2, {});
        uint64_t sent = 0;
        while (std::exchange(sent, process.count_of(kSent)) != sent ||
               member.counter("unexpected_headers") < 3) {
            member.poll(std::chrono::milliseconds(200));
        }
        EXPECT_LT(sent, messages);
        if (kResidentSizeIsOurs) {
            EXPECT_LE(resident_bytes() - before, 16 * kMiB);
        }
        std::array<uint64_t, 4> next{};
        Data buffer(length);
        for (uint64_t count = 0; count < 3 * messages; ++count) {
            const Completion completion = member.finish(member.recv(TL_ANY_SOURCE, 1, buffer));
            ASSERT_EQ(completion.status, Status::ok);
            ASSERT_TRUE(has_pattern(buffer, next.at(number(completion.peer))++));
        }
        EXPECT_EQ(member->cancel(other_tag), Status::ok);
        EXPECT_LE(member.counter("unexpected_bytes_peak"), 8 * kMiB);
        EXPECT_GT(member.counter("unexpected_budget_hits"), 0U);
    });
}

TEST_P(Flow, AFloodOfTinyMessagesStaysWithinTheBudget) {
    flood(GetParam(), 50'000, 8);
}

TEST_P(Flow, AFloodOfKibibyteMessagesStaysWithinTheBudget) {
    flood(GetParam(), 15'000, kKiB);
}

using LongFlow = OverEachLink;
RUN_OVER_EACH_LINK(LongFlow);

TEST_P(LongFlow, AMillionTinyMessagesFromEachOfThreeRanks) {
    flood(GetParam(), 1'000'000, 8);
}

TEST_P(LongFlow, AMillionKibibyteMessagesFromEachOfThreeRanks) {
    flood(GetParam(), 1'000'000, kKiB);
}

void receive_last_tag_first(const std::string& link, const std::string& budget, uint32_t messages) {
    run_processes(over(link).with("unexpected_budget", budget), [=](Process& process) {
        Member& member = process.member();
        const Data bytes = pattern(messages, 1);
        if (process.rank() == 0) {
            std::vector<Wrid> sends(messages);
            process.barrier();
            for (uint32_t tag = 0; tag < messages; ++tag) {
                sends[tag] = member.send(1, tag, {&bytes[tag], 1});
            }
            for (const Wrid send : sends) {
                ASSERT_EQ(member.finish(send).status, Status::ok);
            }
            return;
        }
        Data received(messages);
        const size_t before = resident_bytes();
        process.barrier();
        for (uint32_t tag = messages; tag-- != 0;) {
            ASSERT_EQ(member.finish(member.recv(0, tag, {&received[tag], 1})).status, Status::ok);
        }
        EXPECT_TRUE(received == bytes);
        EXPECT_GT(member.counter("unexpected_headers_peak"), 0U);
        if (kResidentSizeIsOurs) {
            constexpr size_t kLinkBuffers = 6 * kMiB;
            EXPECT_LE(resident_bytes() - before, size_t{128} * messages + kLinkBuffers);
        }
    });
}

TEST_P(Flow, TheLastOfManyTagsIsReceivedFirstWithNoBudget) {
    receive_last_tag_first(GetParam(), "0", 10'000);
}

TEST_P(Flow, TheLastOfManyTagsIsReceivedFirstWithASmallBudget) {
    receive_last_tag_first(GetParam(), "64k", 10'000);
}

TEST_P(LongFlow, TheLastOfTwoHundredThousandTagsIsReceivedFirst) {
    receive_last_tag_first(GetParam(), "1M", 200'000);
}

TEST_P(Flow, EveryRankSendsToAllBeforeItReceivesOnFirstContact) {
    run_processes(over(GetParam(), 8, 2), [](Process& process) {
        for (uint32_t to = 0; to < process.size(); ++to) {
            process->send_pattern(to, 0, 64, process.rank() * 100 + to);
        }
        for (uint32_t from = 0; from < process.size(); ++from) {
            process->recv_pattern(from, 0, 64, from * 100 + process.rank());
        }
    });
}

TEST_P(Flow, BothSidesPostAHundredTimesTheBudgetBeforeReceiving) {
    constexpr uint32_t kMessages = 6400;
    run_processes(over(GetParam()).with("unexpected_budget", "64k"), [](Process& process) {
        const uint32_t other = 1 - process.rank();
        std::vector<Data> sent;
        std::vector<Wrid> sends;
        for (uint32_t index = 0; index < kMessages; ++index) {
            sent.push_back(pattern(kKiB, index));
            sends.push_back(process->send(other, 0, sent.back()));
        }
        for (uint32_t index = 0; index < kMessages; ++index) {
            process->recv_pattern(other, 0, kKiB, index);
        }
        for (const Wrid send : sends) {
            ASSERT_EQ(process->finish(send).status, Status::ok);
        }
        EXPECT_LE(process->counter("unexpected_bytes_peak"), 64 * kKiB);
    });
}

// Both ranks are blocked in sends, which only more room at the other can end. Rank 0 waits in the library,
// and rank 1 as a runtime does.
void send_past_the_default_budget(const std::string& link, uint32_t messages, size_t length) {
    run_processes(over(link).with("log", "none"), [=](Process& process) {
        Member& member = process.member();
        const uint64_t budget = member.counter("unexpected_budget");
        const uint32_t other = 1 - process.rank();
        for (uint32_t index = 0; index < messages; ++index) {
            const Data data = pattern(length, index);
            const Wrid send = member.send(other, 0, data, TL_SEND_MAY_FINISH);
            while (process.rank() == 1 && !member.is_complete(send)) {
                member->blocked();
                member.poll(std::chrono::milliseconds(50));
            }
            ASSERT_EQ(member.finish(send).status, Status::ok);
        }
        // A rank that went on to receive would make room by itself.
        member.send_pattern(other, 1, 8, 0);
        member.recv_pattern(other, 1, 8, 0);
        EXPECT_GT(member.counter("unexpected_budget"), budget);
        EXPECT_LE(member.counter("unexpected_bytes_peak"), member.counter("unexpected_budget"));
        for (uint32_t index = 0; index < messages; ++index) {
            member.recv_pattern(other, 0, length, index);
        }
    });
}

TEST(DefaultBudget, GrowsWhenBothRanksAreBlockedInSends) {
    send_past_the_default_budget("shm", 8'000, 4000);
}

TEST_P(LongFlow, BothRanksMakeFiftyThousandBlockingSendsBeforeTheyReceive) {
    send_past_the_default_budget(GetParam(), 50'000, 1000);
}

TEST_P(Flow, DataArrivesWhileItsSenderComputes) {
    constexpr unsigned kReceived = 0;
    constexpr uint32_t kShortOnes = 3000;
    run_processes(over(GetParam()), [](Process& process) {
        if (process.rank() == 1) {
            process->recv_pattern(0, 1, 8 * kMiB, 1);
            for (uint32_t index = 0; index < kShortOnes; ++index) {
                process->recv_pattern(0, 0, 200, index);
            }
            process.raise(kReceived);
            return;
        }
        for (uint32_t index = 0; index < kShortOnes; ++index) {
            process->send_pattern(1, 0, 200, index);
        }
        const Data large = pattern(8 * kMiB, 1);
        const Wrid send = process->send(1, 1, large);
        process.await(kReceived);
        EXPECT_EQ(process->finish(send).status, Status::ok);
        EXPECT_GT(process->counter("service_takeovers"), 0U);
    });
}

size_t peak_resident_bytes() {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return static_cast<size_t>(usage.ru_maxrss) * kKiB;
}

// A stream that compares what it gets with the message, and keeps none of it.
struct Checker {
    const Data* expected = nullptr;
    size_t right = 0;
    Stream stream{check, this};

    static void check(void* state, uint64_t offset, void* bytes, size_t length) {
        auto& self = *static_cast<Checker*>(state);
        self.right += std::memcmp(self.expected->data() + offset, bytes, length) == 0 ? length : 0;
    }
};

// The receiver computes while all its streams' data could arrive, and afterwards polls only now and then.
void receive_streams_while_computing(const std::string& link, uint32_t count, size_t length,
                                     bool posted_first) {
    constexpr auto kAbsence = std::chrono::milliseconds(150);
    const Layout layout = over(link).with("unexpected_budget", "1M").with("service_delay", "1ms");
    run_processes(layout, [=](Process& process) {
        Member& member = process.member();
        const Data data = pattern(length, 1);
        std::vector<Checker> checkers(count);
        std::vector<Wrid> started;
        const size_t before = peak_resident_bytes();
        const auto start_all = [&] {
            for (Checker& checker : checkers) {
                checker.expected = &data;
                started.push_back(
                    process.rank() == 0 ? member.send(1, 0, data) : member.start([&](Wrid wrid) {
                        return member->recv({Rank{0}}, &checker.stream, length, wrid);
                    }));
            }
        };
        const bool goes_first = (process.rank() == 1) == posted_first;
        if (goes_first) {
            start_all();
        }
        process.barrier();
        while (!goes_first && !posted_first && member.counter("unexpected_headers") < count) {
            member.poll(std::chrono::milliseconds(1));
        }
        if (!goes_first) {
            start_all();
        }
        if (process.rank() == 1) {
            for (const auto absence : {kAbsence, kAbsence / 10, kAbsence / 10}) {
                std::this_thread::sleep_for(absence);
                member.poll();
            }
        }
        for (const Wrid wrid : started) {
            ASSERT_EQ(member.finish(wrid).status, Status::ok);
        }
        if (process.rank() == 1) {
            EXPECT_TRUE(
                std::ranges::all_of(checkers, [&](const Checker& each) { return each.right == length; }));
            EXPECT_LE(member.counter("unexpected_bytes_peak"), kMiB);
            EXPECT_TRUE(!kResidentSizeIsOurs || peak_resident_bytes() - before < 32 * kMiB);
            EXPECT_LE(member.counter("stashed_bytes_peak"), 16 * kMiB);
        }
    });
}

TEST(Streams, WhatArrivesWhileTheirReceiverComputesStaysWithinBounds) {
    receive_streams_while_computing("shm", 100, kMiB, true);
    receive_streams_while_computing("shm", 100, kMiB, false);
    receive_streams_while_computing("shm", 8000, 8000, true);
}

TEST_P(LongFlow, WhatArrivesForStreamsWhileTheirReceiverComputesStaysWithinBounds) {
    receive_streams_while_computing(GetParam(), 300, kMiB + 1, true);
    receive_streams_while_computing(GetParam(), 300, kMiB + 1, false);
    receive_streams_while_computing(GetParam(), 10'000, 8000, true);
}

// Rank 0 has registered all that it may for a stopped rank 1. Rank 2 sends until it can write by RDMA again.
void share_registrations(Process& process, bool has_rdma) {
    constexpr uint32_t kMessages = 8;
    constexpr unsigned kStopped = 0;
    enum Tag : uint32_t { other, last };
    Member& member = process.member();
    const Data data = pattern(kMiB, 1);
    std::vector<Data> buffers(kMessages, Data(kMiB));
    std::vector<Wrid> started;
    if (process.rank() == 2) {
        process.await(kStopped);
        while (has_rdma && member.counter("rdma_bytes") == 0) {
            member.send_pattern(0, other, kMiB, 2);
        }
        member.send_pattern(0, last, kMiB, 2);
        return;
    }
    if (process.rank() == 1) {
        member.send_pattern(0, other, kMiB, 1);
        for (uint32_t count = 0; count < kMessages; ++count) {
            started.push_back(member.send(0, other, data));
        }
    } else {
        member.recv_pattern(1, other, kMiB, 1);
        while (member.counter("unexpected_headers") < kMessages) {
            member.poll(std::chrono::milliseconds(1));
        }
        process.signal(1, SIGSTOP);
        for (Data& buffer : buffers) {
            started.push_back(member.recv(1, other, buffer));
        }
        process.raise(kStopped);
        Data buffer(kMiB);
        while (member.finish(member.recv(2, kAnyTag, buffer)).tag != last) {
            ASSERT_TRUE(has_pattern(buffer, 2));
        }
        process.signal(1, SIGCONT);
    }
    for (const Wrid wrid : started) {
        ASSERT_EQ(member.finish(wrid).status, Status::ok);
    }
    EXPECT_TRUE(process.rank() == 1 || buffers == std::vector(kMessages, data));
}

TEST_P(LongFlow, AStoppedSenderLeavesTheRegistrationsToOthersAndLaterDeliversEverything) {
    const bool has_rdma = GetParam() == "xrc" || GetParam() == "rc";
    run_processes(
        over(GetParam(), 3).with("registration_budget", "2M"),
        [=](Process& process) { share_registrations(process, has_rdma); }, std::chrono::seconds(30));
}

TEST_P(Flow, AGetIsServedWhileItsTargetComputes) {
    constexpr unsigned kGot = 0;
    run_processes(over(GetParam()), [](Process& process) {
        Data memory = pattern(process.rank() == 0 ? 3 * kMiB : 0, 5);
        if (process.rank() == 0) {
            const Region region = process.member()->expose(memory);
            process.key_of(0, region.key());
            process.await(kGot);
            return;
        }
        const Key key = process.key_of(0);
        memory.resize(3 * kMiB);
        const Wrid get = process->get(key, 0, memory);
        EXPECT_EQ(process->finish(get).status, Status::ok);
        EXPECT_TRUE(has_pattern(memory, 5));
        process.raise(kGot);
    });
}

TEST_P(Flow, AHeldSenderGoesOnWhenRoomReturnsWithoutAMatch) {
    Job job(over(GetParam()).with("unexpected_budget", "32k"));
    const Data data = pattern(kKiB, 1);
    size_t kept = 0;
    Wrid held = job[0].send(1, 0, data);
    for (;; held = job[0].send(1, 0, data), ++kept) {
        job.run_until([&] { return job[0].is_complete(held) || job[1].counter("unexpected_headers") != 0; });
        if (!job[0].is_complete(held)) {
            break;
        }
    }
    ASSERT_GT(kept, 8U);
    EXPECT_NE(job[0]->report(TL_REPORT_PENDING).find("waits for credit"), std::string::npos);
    for (size_t count = 0; count < kept / 2; ++count) {
        job[1].recv_pattern(0, 0, kKiB, 1);
    }
    EXPECT_EQ(job.finish(0, held).status, Status::ok);
}

TEST_P(Flow, AnIdleWaitUsesAlmostNoProcessorTime) {
    run_processes(over(GetParam()), [](Process& process) {
        const auto processor_time = [] {
            timespec time{};
            ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
            return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
        };
        process->send_pattern(1 - process.rank(), 0, 8, 1);
        process->recv_pattern(1 - process.rank(), 0, 8, 1);
        const auto before = processor_time();
        if (process.rank() == 0) {
            std::this_thread::sleep_for(std::chrono::seconds(1));
            process->send_pattern(1, 0, 8, 2);
        } else {
            process->recv_pattern(0, 0, 8, 2);
        }
        EXPECT_LT(processor_time() - before, std::chrono::milliseconds(100));
    });
}

}  // namespace
}  // namespace test
