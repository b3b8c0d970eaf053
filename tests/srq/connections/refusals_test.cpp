// A device that refuses for a while: for lack of resources, or because a neighbour does not answer.
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using Refusals = OverEachLink;
RUN_OVER_CONNECTIONS(Refusals);

void expect_whole_budgets(Job& job) {
    EXPECT_EQ(sum_of(job, "qp_budget"), job.size() * 256);
    EXPECT_EQ(sum_of(job, "incoming_budget"), job.size() * 4096);
}

Layout on_roce(Layout layout) {
    layout.adapter = "profile=roce";
    return layout;
}

TEST_P(Refusals, LostNeighboursCostNoBudgetAndNoPeer) {
    Layout layout = over(GetParam(), 6);
    layout.adapter = "profile=lost-neighbours,neighbour_ms=1";
    Job job(layout);
    run_flows(job, all_to_all(6), mixed_lengths());
    expect_whole_budgets(job);
    EXPECT_EQ(sum_of(job, "evictions") + sum_of(job, "peers_lost"), 0);
}

TEST_P(Refusals, APeerIsConnectedOnceItsNeighbourEntryIsBack) {
    Job job(on_roce(over(GetParam() + ",ud")));
    run_flows(job, all_to_all(2));  // which leaves the address handles made
    ASSERT_EQ(softdev_set_faults(nullptr, "no_neighbour=1"), 0);
    run_flows(job, all_to_all(2), std::vector<size_t>(500, 8));
    EXPECT_EQ(sum_of(job, "connections"), 0);
    ASSERT_EQ(softdev_set_faults(nullptr, "no_neighbour=0"), 0);
    for (int round = 0; sum_of(job, "connections") < 2; ++round) {
        ASSERT_LT(round, 20000);
        run_flows(job, all_to_all(2));
    }
}

// An atomic cannot go by datagram, so it waits for the connection.
class LostNeighbour {
public:
    explicit LostNeighbour(const Layout& layout)
        : job(on_roce(layout)),
          region_(job[1]->expose(std::as_writable_bytes(std::span(&word_, 1)), TL_EXPOSE_ADAPTER_ATOMICS)) {
        run_flows(job, all_to_all(2));
        EXPECT_EQ(softdev_set_faults(nullptr, "no_neighbour=1"), 0);
        add = job[0].start([&](Wrid id) { return job[0]->fetch_add(region_.key(), 0, 1, &previous_, id); });
    }

    Job job;
    Wrid add{};

private:
    uint64_t word_ = 0;
    uint64_t previous_ = 0;
    Region region_;
};

TEST_P(Refusals, ALostNeighbourOutlastsTheTriesOfABrokenConnection) {
    LostNeighbour lost(over(GetParam() + ",ud"));
    const auto returns = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while (std::chrono::steady_clock::now() < returns) {
        lost.job[0].poll(std::chrono::milliseconds(10));
    }
    EXPECT_FALSE(lost.job[0].is_complete(lost.add));
    ASSERT_EQ(softdev_set_faults(nullptr, "no_neighbour=0"), 0);
    EXPECT_EQ(lost.job.finish(0, lost.add).status, Status::ok);
    EXPECT_EQ(lost.job[0].counter("connections"), 1);
}

TEST_P(Refusals, ANeighbourThatStaysLostEndsTheWaitAfterThePeerTimeout) {
    LostNeighbour lost(over(GetParam() + ",ud").with("peer_timeout", "2s"));
    EXPECT_EQ(lost.job.finish(0, lost.add).status, Status::ok);  // in a frame
    EXPECT_EQ(lost.job[0].counter("connections"), 0);
}

TEST_P(Refusals, BudgetsRecoverWhenTheDeviceHasRoomAgain) {
    Layout layout = over(GetParam(), 5);
    layout.adapter = "max_qp=4";
    Job job(layout);
    run_flows(job, all_to_all(5));
    EXPECT_LT(sum_of(job, "qp_budget"), 5 * 256);
    ASSERT_EQ(softdev_set_faults(nullptr, "max_qp=100"), 0);
    const auto limit = std::chrono::steady_clock::now() + kTimeLimit / 4;
    while (sum_of(job, "send_qps") < 20 || sum_of(job, "incoming") < 20) {
        ASSERT_LT(std::chrono::steady_clock::now(), limit);
        run_flows(job, all_to_all(5));
    }
}

TEST_P(Refusals, CachedRegistrationsMakeWayForAQueuePair) {
    run_processes(over(GetParam(), 3).with("registration_budget", "32M"), [](Process& self) {
        constexpr size_t kLength = 4 * kMiB;
        if (self.rank() != 0) {
            self->recv_pattern(0, 1, self.rank() == 1 ? kLength : 8, 1);
        } else {
            const Data data = pattern(kLength, 1);
            EXPECT_EQ(self->finish(self->send(1, 1, data)).status, Status::ok);
            EXPECT_GT(self->counter("registered_bytes"), kLength / 2);
            const std::string limit =
                "memlock=" + std::to_string(adapter_census().live[SOFTDEV_REGISTERED_BYTES]);
            EXPECT_EQ(softdev_set_faults(nullptr, limit.c_str()), 0);
            EXPECT_EQ(self->finish(self->send(2, 1, std::span(data).first(8), TL_SEND_SYNC)).status,
                      Status::ok);
            EXPECT_EQ(self->counter("registered_bytes"), 0);
            EXPECT_EQ(self->counter("qp_budget"), 256);
        }
        self.barrier();
    });
}

}  // namespace
}  // namespace test
