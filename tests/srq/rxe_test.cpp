// The rc link on a kernel's RoCE device. It runs in the rig, where every rank is on one host.
#include <csignal>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using Rxe = OverEachLink;
INSTANTIATE_TEST_SUITE_P(Over, Rxe, testing::Values("rc", "rc,ud"), name_of_links);

Layout on_the_device(const std::string& links, uint32_t ranks) {
    return {.ranks = ranks, .settings = {{"links", links}}};
}

TEST_P(Rxe, CarriesEverySizeOnOnePairForEachPeer) {
    Job job(on_the_device(GetParam(), 3));
    run_flows(job, all_to_all(3), mixed_lengths(3));
    run_flows(job, {{0, 1}}, {kMiB});
    EXPECT_EQ(largest(job, "send_qps_peak"), 2);
    EXPECT_EQ(sum_of(job, "reconnects") + sum_of(job, "strays_dropped"), 0);
}

TEST_P(Rxe, KeepsToABudgetOfOne) {
    Job job(on_the_device(GetParam(), 4).with("qp_budget", "1"));
    run_flows(job, all_to_all(4), mixed_lengths(2));
    EXPECT_EQ(largest(job, "send_qps_peak"), 1);
}

TEST_P(Rxe, ReadsAndAddsThroughTheAdapterItselfIncluded) {
    Job job(on_the_device(GetParam(), 2));
    Data memory = pattern(600 * kKiB, 1);
    const Region region = job[1]->expose(memory, TL_EXPOSE_ADAPTER_ATOMICS);
    Data local(memory.size());
    const Wrid get = job[0].start([&](Wrid wrid) { return job[0]->get(region.key(), 0, local, wrid); });
    ASSERT_EQ(job.finish(0, get).status, Status::ok);
    EXPECT_TRUE(has_pattern(local, 1));
    std::array<uint64_t, 2> previous{};
    for (const uint32_t rank : {0, 1}) {
        const Wrid add = job[rank].start(
            [&](Wrid wrid) { return job[rank]->fetch_add(region.key(), 0, 5, &previous[rank], wrid); });
        ASSERT_EQ(job.finish(rank, add).status, Status::ok);
    }
    EXPECT_EQ(previous[1], previous[0] + 5);
}

TEST_P(Rxe, KeepsItsPinnedPagesAcrossAFork) {
    run_processes(on_the_device(GetParam(), 2), fork_during_transfer);
}

TEST_P(Rxe, WritesMediumMessagesIntoEagerBuffers) {
    Job job(on_the_device(GetParam(), 2).with("pinned_budget", "4M").with("eager_buffer_from", "512"));
    for (int round = 0; round < 10; ++round) {
        run_flows(job, {{0, 1}}, {600, 20 * kKiB, 8, 5000, 32 * kKiB, 600, 600, 600});
    }
    EXPECT_GT(job[0].counter("eager_buffer_bytes"), 256 * kKiB);
}

TEST_P(Rxe, ReportsADeathAndGoesOn) {
    run_processes(on_the_device(GetParam(), 3), [](Process& self) {
        constexpr uint64_t kMessages = 20;
        for (uint64_t index = 0; index < kMessages; ++index) {
            if (self.rank() == 0) {
                self->send_pattern(1, 1, 64, index);
            } else if (self.rank() == 1) {
                self->recv_pattern(0, 1, 64, index);
            }
        }
        self.barrier();
        if (self.rank() == 0) {
            self.signal(1, SIGKILL);
            const Data data = pattern(64, 1);
            EXPECT_EQ(self->finish(self->send(1, 1, data, TL_SEND_SYNC)).status, Status::peer_gone);
            self->send_pattern(2, 1, 100 * kKiB, 1);
        } else if (self.rank() == 1) {
            self.await(0);  // for ever
        } else {
            self->recv_pattern(0, 1, 100 * kKiB, 1);
        }
    });
}

}  // namespace
}  // namespace test
