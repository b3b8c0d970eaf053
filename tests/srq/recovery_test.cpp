// Broken connections are made again, unseen by the caller.
#include <random>

#include "srq/adapter.hpp"
#include "tests/srq/traffic.hpp"
#include "tests/support/footprint.hpp"

namespace test {
namespace {

using Recovery = OverEachLink;
RUN_OVER_CONNECTIONS(Recovery);

TEST_P(Recovery, MessagesArriveOnceAndInOrderAcrossBreaks) {
    for (const std::string& links : {GetParam(), GetParam() + ",ud"}) {
        for (int seed = 1; seed <= 3; ++seed) {
            Layout layout = over(links, 6, 2);
            layout.adapter = "break_qp=0.02,ud_loss=0.02,open_first=1,seed=" + std::to_string(seed);
            Job job(layout);
            for (int round = 0; round < 3; ++round) {
                run_flows(job, all_to_all(6), mixed_lengths(3));
            }
            EXPECT_GT(sum_of(job, "reconnects"), 0);
            EXPECT_EQ(largest(job, "send_qps_peak"), GetParam() == "xrc" ? 2 : 4);
            EXPECT_EQ(sum_of(job, "peers_lost"), 0);
        }
    }
}

TEST_P(Recovery, BreaksLossAndEvictionsTogetherLeakNothing) {
    const char* wanted = std::getenv("SOAK_SEEDS");
    const unsigned seeds = wanted == nullptr ? 6 : std::stoul(wanted);
    Job(over(GetParam())).exchange(0, 1);  // the adapter keeps descriptors of its own from then on
    const size_t descriptors = open_descriptors();
    const softdev_census before = adapter_census();
    for (unsigned seed = 1; seed <= seeds; ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        std::mt19937 random(seed);
        const auto up_to = [&](uint32_t most) { return 1 + static_cast<uint32_t>(random() % most); };
        Layout layout = over(GetParam() + (seed % 2 == 0 ? ",ud" : ""), 6, up_to(3));
        layout.with("qp_budget", std::to_string(up_to(3))).with("incoming_budget", std::to_string(up_to(4)));
        layout.adapter = "break_qp=0.01,ud_loss=0.03,ud_reorder=0.1,ud_duplicate=0.05,open_first=1,seed=" +
                         std::to_string(seed);
        Job job(layout);
        for (int round = 0; round < 3; ++round) {
            Flows flows = all_to_all(6);
            std::erase_if(flows, [&](const auto&) { return up_to(2) == 1; });
            run_flows(job, flows, mixed_lengths(up_to(3)));
        }
    }
    EXPECT_EQ(open_descriptors(), descriptors);
    for (int kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        EXPECT_EQ(adapter_census().live[kind], before.live[kind]) << "objects of kind " << kind;
    }
}

TEST_P(Recovery, AGetResumesWhereItsConnectionBroke) {
    constexpr size_t kLength = 8 * kMiB;
    std::mt19937 random(1);
    Job job(over(GetParam()).with("service_delay", "0").with("registration_budget", "32M"));
    Data memory = pattern(kLength, 1);
    const Region region = job[1]->expose(memory);
    for (int trial = 0; trial < 6; ++trial) {
        Data local(kLength);
        const uint64_t before = adapter_total(SOFTDEV_READ_BYTES);
        const auto moved = [&] { return adapter_total(SOFTDEV_READ_BYTES) - before; };
        const uint64_t reconnects = job[0].counter("reconnects");
        const uint64_t break_after = 1 + random() % (kLength * 3 / 4);
        const Wrid get = job[0].start([&](Wrid wrid) { return job[0]->get(region.key(), 0, local, wrid); });
        job.run_until([&] { return moved() >= break_after; });
        EXPECT_GT(softdev_break_qps(nullptr, 0), 0);
        ASSERT_EQ(job.finish(0, get).status, Status::ok);
        EXPECT_TRUE(has_pattern(local, 1));
        EXPECT_LT(moved(), kLength + kLength / 4);
        EXPECT_GT(job[0].counter("reconnects"), reconnects);
    }
}

// Each break that cuts a frame short would cost the receiver a buffer, and its pools cannot grow here.
TEST_P(Recovery, BuffersOfHalfReceivedFramesComeBack) {
    Layout layout = over(GetParam()).with("pinned_budget", "512K");
    layout.adapter = "break_qp=0.2";
    Job job(layout);
    while (job[0].counter("reconnects") < 200) {
        job.exchange(0, 1, 8 * kKiB);
    }
}

TEST_P(Recovery, BreaksBetweenSuccessfulGetsDoNotAddUp) {
    Layout layout = over(GetParam());
    layout.adapter = "break_qp=0.05";
    Job job(layout);
    Data memory = pattern(64, 1);
    const Region region = job[1]->expose(memory);
    while (job[0].counter("reconnects") < 100) {
        Data local(memory.size());
        const Wrid get = job[0].start([&](Wrid wrid) { return job[0]->get(region.key(), 0, local, wrid); });
        ASSERT_EQ(job.finish(0, get).status, Status::ok) << job[0]->last_error();
        ASSERT_TRUE(has_pattern(local, 1));
    }
}

TEST_P(Recovery, AnInterruptedAtomicOfTheAdapterIsNeverRunTwice) {
    Layout layout = over(GetParam());
    layout.adapter = "break_qp=0.1";
    Job job(layout);
    uint64_t word = 0;
    const Region region =
        job[1]->expose(std::as_writable_bytes(std::span(&word, 1)), TL_EXPOSE_ADAPTER_ATOMICS);
    unsigned unknown = 0;
    for (unsigned bit = 0; bit < 63; ++bit) {
        uint64_t previous = 0;
        const uint64_t added = uint64_t{1} << bit;
        const Wrid add =
            job[0].start([&](Wrid id) { return job[0]->fetch_add(region.key(), 0, added, &previous, id); });
        const Status status = job.finish(0, add).status;
        unknown += status == Status::outcome_unknown ? 1 : 0;
        ASSERT_TRUE(status == Status::outcome_unknown || (status == Status::ok && (word & added) != 0));
        ASSERT_LT(word, 2 * added);
    }
    EXPECT_GT(unknown, 0);
}

TEST_P(Recovery, AFailedDatagramQueuePairIsStartedAgain) {
    Job job(over(GetParam() + ",ud"));
    job.exchange(0, 1);
    ASSERT_GT(softdev_break_qps(nullptr, tl::head_of(job[1]->address())->ports[0].queue), 0);
    run_flows(job, all_to_all(2), mixed_lengths(4));
    EXPECT_EQ(sum_of(job, "peers_lost"), 0);
}

TEST_P(Recovery, DatagramsGoOnAfterAFailedSend) {
    for (const std::string& links : {GetParam(), GetParam() + ",ud"}) {
        Layout layout = over(links, 4).with("peer_timeout", "4s");
        layout.adapter = "ud_error=0.1";
        Job job(layout);
        run_flows(job, all_to_all(4), mixed_lengths(2));
        EXPECT_EQ(sum_of(job, "peers_lost"), 0);
    }
}

TEST_P(Recovery, AConnectionThatAlwaysBreaksFailsWithTheCause) {
    Job job(over(GetParam()));
    job.exchange(0, 1);
    ASSERT_EQ(softdev_set_faults(nullptr, "break_qp=1"), 0);
    const Data data = pattern(8, 1);
    EXPECT_EQ(job.finish(0, job[0].send(1, 1, data, TL_SEND_SYNC)).status, Status::unreachable);
    for (const char* part : {"its connection breaks", "rank 1 on host1", "rank 0 on host0", kind_of_port()}) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, job[0]->last_error());
    }
}

TEST_P(Recovery, DatagramsStandInForAConnectionThatAlwaysBreaks) {
    Layout layout = over(GetParam() + ",ud");
    layout.adapter = "break_qp=1";
    Job job(layout);
    run_flows(job, all_to_all(2), mixed_lengths(10));
    EXPECT_EQ(sum_of(job, "peers_lost"), 0);
}

}  // namespace
}  // namespace test
