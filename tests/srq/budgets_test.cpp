// Queue pairs, incoming connections and pinned memory at their budgets, and on devices that refuse.
// Rails divide the budgets, so a test that fills one keeps to one rail.
#include <sys/resource.h>

#include <cstring>
#include <thread>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using Budgets = OverEachLink;
RUN_OVER_CONNECTIONS(Budgets);

// Repeats the pattern until a hundred rounds in a row have gone wholly by connections.
void settle_on_connections(Job& job, const Flows& flows) {
    constexpr int kMostRounds = 20000;
    int clean = 0;
    for (int round = 0; clean < 100; ++round) {
        ASSERT_LT(round, kMostRounds);
        const uint64_t cold = sum_of(job, "operations.ud");
        run_flows(job, flows);
        clean = sum_of(job, "operations.ud") == cold ? clean + 1 : 0;
    }
}

TEST_P(Budgets, SendsThatFinishAtOnceDoNotPileUpBehindALaneThatHasDrained) {
    constexpr uint32_t kMessages = 300;
    Job job(over(GetParam()).with("pinned_budget", "16M").with("service_delay", "0"));
    const Data data(8);
    run_flows(job, ring(2, 1), std::vector<size_t>(size_t{2} * kMessages, data.size()));
    const uint64_t completions = job[0].counter("send_completions");
    for (uint32_t message = 0; message < kMessages; ++message) {
        ASSERT_EQ(job[0]->send({Rank{1}, 0, 0}, data, Wrid{}, TL_SEND_MAY_FINISH), Status::done);
        job[1].poll();
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    EXPECT_GT(job[0].counter("send_completions"), completions);
}

TEST_P(Budgets, WithoutDatagramsPeersTakeTurns) {
    for (const int budget : {1, 2}) {
        Job job(over(GetParam(), 8).with("rails", "1").with("qp_budget", std::to_string(budget)));
        for (int round = 0; round < 3; ++round) {
            run_flows(job, all_to_all(8), mixed_lengths());
        }
        EXPECT_EQ(largest(job, "send_qps_peak"), budget);
        EXPECT_GT(sum_of(job, "evictions"), 0);
        EXPECT_GT(sum_of(job, "qp_budget_hits"), 0);
    }
}

TEST_P(Budgets, TurnsSurviveLostHandshakes) {
    for (int seed = 1; seed <= 3; ++seed) {
        Layout layout = over(GetParam(), 6, 2).with("qp_budget", "1");
        layout.adapter =
            "ud_loss=0.1,ud_duplicate=0.2,ud_reorder=0.3,open_first=1,seed=" + std::to_string(seed);
        Job job(layout);
        run_flows(job, all_to_all(6), mixed_lengths());
        EXPECT_EQ(largest(job, "send_qps_peak"), 1);
    }
}

TEST_P(Budgets, AnAllToAllAboveTheBudgetDoesNotThrash) {
    Job job(over(GetParam() + ",ud", 8).with("rails", "1").with("qp_budget", "2"));
    uint64_t messages = 0;
    for (int round = 0; round < 300; ++round) {
        messages += run_flows(job, all_to_all(8), {round % 50 == 49 ? 70000U : 64U});
    }
    EXPECT_EQ(largest(job, "send_qps_peak"), 2);
    EXPECT_LT(sum_of(job, "evictions"), messages / 100);
}

TEST_P(Budgets, ARingEndsUpOnConnectionsAndFollowsItsNeighbours) {
    Job job(over(GetParam() + ",ud", 8).with("rails", "1").with("qp_budget", "2"));
    for (const uint32_t step : {1, 3, 2}) {
        Flows flows = ring(8, step);
        std::ranges::copy(ring(8, 8 - step), std::back_inserter(flows));
        settle_on_connections(job, flows);
    }
    EXPECT_EQ(largest(job, "send_qps_peak"), 2);
    // Eviction frees the far side too.
    job.run_until([&] { return largest(job, "incoming") <= 2; });
}

TEST(IncomingBudget, SendersTakeTurnsOrStayOnDatagrams) {
    for (const char* links : {"xrc", "xrc,ud"}) {
        Job job(over(links, 9).with("rails", "1").with("incoming_budget", "2"));
        for (int round = 0; round < 5; ++round) {
            run_flows(job, incast(9), mixed_lengths(2));
        }
        EXPECT_EQ(job[0].counter("incoming_peak"), 2);
        EXPECT_GT(job[0].counter("incoming_budget_hits"), 0);
    }
}

TEST(IncomingBudget, AnIdleSenderMakesWayForABusyOne) {
    Job job(over("xrc,ud", 3).with("incoming_budget", "1"));
    settle_on_connections(job, {{1, 0}});
    settle_on_connections(job, {{2, 0}});
    EXPECT_EQ(job[0].counter("incoming_peak"), 1);
    EXPECT_EQ(job[1].counter("send_qps"), 0);
}

TEST_P(Budgets, ADeviceThatRefusesTheNinthQueuePairLowersTheBudget) {
    for (const std::string& links : {GetParam(), GetParam() + ",ud"}) {
        Layout layout = over(links, 12);
        layout.adapter = "max_qp=8";
        Job job(layout);
        for (int round = 0; round < 2; ++round) {
            run_flows(job, all_to_all(12), mixed_lengths());
        }
        EXPECT_LE(largest(job, "send_qps_peak"), 7);
        EXPECT_LT(sum_of(job, "qp_budget") + sum_of(job, "incoming_budget"), 12 * (256 + 4096));
    }
}

using Pools = OverEachLink;
RUN_OVER_THE_NETWORK(Pools);

TEST_P(Pools, EachCreationCallFailsInTurnAndNothingLeaks) {
    const Layout layout = over(GetParam(), 4, 2);
    for (int call = 1;; ++call) {
        SCOPED_TRACE("failing call " + std::to_string(call));
        const softdev_census before = adapter_census();
        try {
            // Making a member starts the adapter's count again, so no earlier one's start is counted.
            Layout failing = layout;
            failing.adapter = "fail_create=" + std::to_string(call);
            Member first(layout, 0, {});
            Member neighbour(layout, 2, [&](Rank) { return first->address(); });
            Member last(failing, 3, [&](Rank) { return first->address(); });
            const Data data = pattern(100 * kKiB, 1);
            // Over xrc, the neighbour makes the target and the last one opens it.
            first->add_peer(neighbour->address());
            first->add_peer(last->address());
            for (auto [from, to] :
                 {std::pair(&first, &neighbour), std::pair(&first, &last), std::pair(&last, &first)}) {
                const Wrid send = from->send(number((*to)->rank()), 1, data);
                to->recv_pattern(TL_ANY_SOURCE, 1, data.size(), 1);
                EXPECT_EQ(from->finish(send).status, Status::ok);
            }
        } catch (const Error& error) {
            EXPECT_TRUE(error.status() == Status::device || error.status() == Status::no_resource)
                << error.what();
        }
        const softdev_census after = adapter_census();
        for (int kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
            EXPECT_EQ(after.live[kind], before.live[kind]) << "objects of kind " << kind;
        }
        if (after.total[SOFTDEV_INJECTED_FAILURES] == before.total[SOFTDEV_INJECTED_FAILURES]) {
            EXPECT_GT(call, 15);
            break;
        }
    }
}

TEST_P(Budgets, ADeviceWithNoQueuePairToSpareGivesAClearError) {
    Layout layout = over(GetParam());
    Job job(layout);
    ASSERT_EQ(softdev_set_faults(nullptr, "max_qp=1"), 0);
    const Data data = pattern(8, 1);
    EXPECT_EQ(job.finish(0, job[0].send(1, 1, data, TL_SEND_SYNC)).status, Status::unreachable);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "refuses a queue pair", job[0]->last_error());
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "rank 0 on host0", job[0]->last_error());
}

TEST_P(Pools, StartSmallAndGrowWithinThePinnedBudget) {
    for (const uint64_t budget : {512 * kKiB, 4 * kMiB}) {
        Job job(over(GetParam(), 9).with("rails", "1").with("pinned_budget", std::to_string(budget)));
        run_flows(job, {{1, 0}});
        const uint64_t at_first = job[0].counter("pinned_bytes");
        for (int round = 0; round < 3; ++round) {
            run_flows(job, incast(9), std::vector<size_t>(60, 8000));
            run_flows(job, all_to_all(9), mixed_lengths());
        }
        EXPECT_LE(largest(job, "pinned_bytes_peak"), budget);
        if (budget > kMiB) {
            EXPECT_LT(at_first, budget / 3);
            EXPECT_GT(job[0].counter("pinned_bytes"), at_first);
        }
    }
}

// Lowers the memlock limit for as long as it lives.
class Memlock {
public:
    explicit Memlock(rlim_t bytes) {
        ::getrlimit(RLIMIT_MEMLOCK, &before_);
        const rlimit lower{std::min(bytes, before_.rlim_max), before_.rlim_max};
        EXPECT_EQ(::setrlimit(RLIMIT_MEMLOCK, &lower), 0);
    }
    Memlock(const Memlock&) = delete;
    Memlock& operator=(const Memlock&) = delete;
    ~Memlock() { ::setrlimit(RLIMIT_MEMLOCK, &before_); }

private:
    rlimit before_{};
};

TEST_P(Budgets, AQuarterOfAGigabyteMovesUnderEightMegabytesOfMemlock) {
    constexpr size_t kLength = 256 * kMiB;
    const Memlock limit(8 * kMiB);
    Layout layout = over(GetParam());
    layout.adapter = "memlock=8M";
    run_processes(layout, [](Process& self) {
        const std::unique_ptr<void, void (*)(void*)> memory(std::calloc(kLength / 8, 8), std::free);
        const std::span words(static_cast<uint64_t*>(memory.get()), kLength / 8);
        const auto bytes = std::as_writable_bytes(words);
        constexpr size_t kStride = 509;
        for (size_t index = 0; self.rank() == 0 && index < words.size(); index += kStride) {
            words[index] = index;
        }
        ASSERT_EQ(self->finish(self.rank() == 0 ? self->send(1, 1, bytes) : self->recv(0, 1, bytes)).status,
                  Status::ok);
        for (size_t index = 0; index < words.size(); index += kStride) {
            ASSERT_EQ(words[index], index);
        }
        EXPECT_GT(self->counter("registrations"), 100);
    });
}

TEST(Memlock, BelowTheMinimumIsAnErrorOnlyIfTheNetworkWasAskedFor) {
    const Memlock limit(64 * kKiB);
    std::string message;
    try {
        const Job job(over("xrc"));
    } catch (const Error& error) {
        message = error.what();
    }
    Job job(Layout{.ranks = 2, .ranks_per_host = 2});
    job.exchange(0, 1);
    for (const char* part : {"64 KiB", "1 MiB", "ulimit -l"}) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, message);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, job[0]->report(TL_REPORT_LINKS));
    }
}

TEST_P(Pools, SixteenSendersMeetEightBuffersAndAPause) {
    constexpr uint64_t kMessages = 100;
    Layout layout = over(GetParam(), 17).with("service_delay", "0");
    layout.adapter = "max_srq_wr=8";
    Job job(layout);
    run_flows(job, incast(17));
    std::vector<Data> sent;
    for (uint64_t index = 0; index < kMessages; ++index) {
        sent.push_back(pattern(64, index));
        for (uint32_t rank = 1; rank < job.size(); ++rank) {
            job[rank].send(0, 1, sent.back());
        }
    }
    const auto resumes = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (std::chrono::steady_clock::now() < resumes) {
        for (uint32_t rank = 1; rank < job.size(); ++rank) {
            job[rank].poll(std::chrono::milliseconds(1));
        }
    }
    Data received(64);
    for (uint32_t rank = 1; rank < job.size(); ++rank) {
        for (uint64_t index = 0; index < kMessages; ++index) {
            ASSERT_EQ(job.finish(0, job[0].recv(rank, 1, received)).status, Status::ok);
            ASSERT_TRUE(has_pattern(received, index));
        }
    }
}

TEST_P(Pools, TenThousandPutsFitThroughTinyQueues) {
    constexpr size_t kPuts = 10000;
    constexpr size_t kLength = 200;
    Layout layout = over(GetParam(), 3);
    layout.adapter = "max_qp_wr=4,max_cqe=48";
    const uint64_t overruns = adapter_total(SOFTDEV_CQ_OVERRUNS);
    Job job(layout);
    const Data source = pattern(kPuts * kLength, 1);
    std::array<Data, 2> targets{Data(source.size()), Data(source.size())};
    const std::array regions{job[1]->expose(targets[0]), job[2]->expose(targets[1])};
    for (size_t offset = 0; offset < source.size(); offset += kLength) {
        for (const Region& region : regions) {
            job[0].start([&](Wrid wrid) {
                return job[0]->put(region.key(), offset, std::span(source).subspan(offset, kLength), wrid);
            });
        }
    }
    const Wrid flush = job[0].start([&](Wrid wrid) { return job[0]->flush(Rank{TL_ALL_PEERS}, wrid); });
    EXPECT_EQ(job.finish(0, flush).status, Status::ok);
    EXPECT_EQ(job[0].uncollected(), 2 * kPuts);
    EXPECT_TRUE(has_pattern(targets[0], 1));
    EXPECT_TRUE(has_pattern(targets[1], 1));
    EXPECT_EQ(adapter_total(SOFTDEV_CQ_OVERRUNS), overruns);
}

}  // namespace
}  // namespace test
