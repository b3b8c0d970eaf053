// Making connections: how many, between which devices, and when handshakes go astray.
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using Connections = OverEachLink;
RUN_OVER_CONNECTIONS(Connections);

// Two endpoints that need not be alike.
struct Couple {
    Couple(const Layout& one, const Layout& other)
        : first(one, 0, [this](Rank) { return second->address(); }),
          second(other, 1, [this](Rank) { return first->address(); }) {}

    // The service threads move what the one that does not wait has to.
    void exchange(size_t length, bool second_begins = false) {
        Member* const one = second_begins ? &second : &first;
        Member* const other = second_begins ? &first : &second;
        for (auto [from, to] : {std::pair(one, other), std::pair(other, one)}) {
            const Data data = pattern(length, 3);
            const Wrid send = from->send(number((*to)->rank()), 1, data);
            to->recv_pattern(number((*from)->rank()), 1, length, 3);
            EXPECT_EQ(from->finish(send).status, Status::ok);
        }
    }

    Member first;
    Member second;
};

TEST_P(Connections, AllToAllTakesOneQueuePairForEachNodeOrEachPeer) {
    const bool by_node = GetParam() == "xrc";
    softdev_reset_peaks();
    Job job(over(GetParam(), 16, 4));
    run_flows(job, all_to_all(16), {64});
    for (uint32_t rank = 0; rank < 16; ++rank) {
        EXPECT_EQ(job[rank].counter("send_qps_peak"), by_node ? 3 : 12);
        EXPECT_EQ(job[rank].counter("incoming_peak"), 12);
        EXPECT_EQ(job[rank].counter("operations." + GetParam()), 12);
        EXPECT_LE(job[rank].counter("pinned_bytes_peak"), 2 * kMiB);
    }
    EXPECT_EQ(adapter_census().peak[by_node ? SOFTDEV_XRC_SEND_QPS : SOFTDEV_RC_QPS],
              sum_of(job, "send_qps_peak"));
    EXPECT_EQ(sum_of(job, "evictions") + sum_of(job, "strays_dropped"), 0);
}

TEST_P(Connections, ShortMessagesCostOneRequestAndFewCompletions) {
    constexpr uint64_t kMessages = 4000;
    Job job(over(GetParam()));
    job.exchange(0, 1);
    const uint64_t requests = job[0].counter("work_requests");
    const uint64_t completions = job[0].counter("send_completions");
    for (uint64_t round = 0; round < kMessages / 20; ++round) {
        run_flows(job, {{0, 1}}, std::vector<size_t>(20, 8));
    }
    EXPECT_LT(job[0].counter("work_requests") - requests, kMessages * 11 / 10);
    EXPECT_LT(job[0].counter("send_completions") - completions, kMessages / 10);
}

TEST_P(Connections, SurviveLostDoubledAndReorderedHandshakes) {
    for (int seed = 1; seed <= 6; ++seed) {
        Layout layout = over(GetParam(), 6, 2);
        layout.adapter =
            "ud_loss=0.3,ud_duplicate=0.3,ud_reorder=0.4,open_first=1,seed=" + std::to_string(seed);
        Job job(layout);
        run_flows(job, all_to_all(6), mixed_lengths());
        EXPECT_EQ(largest(job, "send_qps_peak"), GetParam() == "xrc" ? 2 : 4) << "seed " << seed;
    }
}

TEST_P(Connections, ThirtyTwoRanksContactOneAtOnce) {
    Job job(over(GetParam(), 33));
    run_flows(job, incast(33), mixed_lengths());
    EXPECT_EQ(job[0].counter("incoming_peak"), 32);
}

TEST_P(Connections, TheDumpSaysWhenAHandshakeIsAwaited) {
    Job job(over(GetParam()));
    ASSERT_EQ(softdev_silence_host("host1", 1), 0);
    const Wrid send = job[0].send(1, 1, {}, TL_SEND_SYNC);
    job.run_until([&] { return job[0]->report(TL_REPORT_PENDING).find("a handshake") != std::string::npos; });
    ASSERT_EQ(softdev_silence_host("host1", 0), 0);
    job.finish(1, job[1].recv(0, 1, {}));
    EXPECT_EQ(job.finish(0, send).status, Status::ok);
}

using Strangers = OverEachLink;
RUN_OVER_THE_NETWORK(Strangers);

TEST_P(Strangers, FirstContactIsOneSidedAndThePeerComputes) {
    for (const uint32_t owner : {0U, 1U, 2U}) {
        for (const std::string first : {"put", "get", "atomic"}) {
            SCOPED_TRACE(first + " to rank " + std::to_string(owner));
            Job job(over(GetParam(), 3, 2));
            Data memory = pattern(300 * kKiB, 1);
            Data local = pattern(memory.size(), 2);
            const Region region = job[owner]->expose(memory, TL_EXPOSE_ADAPTER_ATOMICS);
            uint64_t previous = 0;
            const Wrid access = job[0].start([&](Wrid wrid) {
                if (first == "atomic") {
                    return job[0]->fetch_add(region.key(), 0, 0, &previous, wrid);
                }
                return first == "put" ? job[0]->put(region.key(), 0, local, wrid)
                                      : job[0]->get(region.key(), 0, local, wrid);
            });
            ASSERT_EQ(job[0].finish(access).status, Status::ok) << job[0]->last_error();
            ASSERT_EQ(job[0]
                          .finish(job[0].start([&](Wrid wrid) { return job[0]->flush(Rank{owner}, wrid); }))
                          .status,
                      Status::ok);
            if (first == "atomic") {
                EXPECT_TRUE(has_pattern(std::as_bytes(std::span(&previous, 1)), 1));
            } else {
                EXPECT_TRUE(first == "put" ? has_pattern(memory, 2) : has_pattern(local, 1));
            }
        }
    }
}

TEST_P(Connections, ShortMessagesPassALongTransfer) {
    Job job(over(GetParam(), 4, 2));
    run_flows(job, {{0, 2}, {0, 3}});
    const Data sent = pattern(64 * kMiB, 1);
    Data received(sent.size());
    const uint64_t written = adapter_total(SOFTDEV_WRITE_BYTES);
    const Wrid receive = job[2].recv(0, 1, received);
    const Wrid send = job[0].send(2, 1, sent);
    job.run_until([&] { return adapter_total(SOFTDEV_WRITE_BYTES) > written; });
    run_flows(job, {{0, 2}, {0, 3}}, {8, 8});
    EXPECT_FALSE(job[2].is_complete(receive));
    EXPECT_EQ(job.finish(2, receive).status, Status::ok);
    EXPECT_EQ(job.finish(0, send).status, Status::ok);
    EXPECT_TRUE(has_pattern(received, 1));
}

TEST_P(Connections, WorkOnEveryProfileOfTheAdapter) {
    for (const char* profile : {"open-first", "roce", "infiniband", "port-down", "two-adapters", "small"}) {
        SCOPED_TRACE(profile);
        Layout layout = over(GetParam(), 4, 2);
        layout.adapter = std::string("profile=") + profile;
        Job job(layout);
        run_flows(job, all_to_all(4), mixed_lengths(4));
        run_flows(job, ring(4, 2), {3 * kMiB});
    }
}

TEST_P(Connections, JoinPortsWithDifferentGidIndexesAndMtus) {
    Couple couple(on("roce=1,gid_index=3,mtu=4096", over(GetParam() + ",ud")),
                  on("roce=1,gid_index=7,mtu=1024", over(GetParam() + ",ud")));
    couple.exchange(8000);
    couple.exchange(kMiB);
    EXPECT_EQ(couple.first.counter("send_qps_peak"), 1);
}

TEST_P(Connections, AreMadeAtTheLeastMtuOnHostsWithTwoAdapters) {
    Job job(on("adapters=2,mtu=256", over(GetParam())).with("pinned_budget", "4M"));
    EXPECT_EQ(largest(job, "ports"), 1);
    run_flows(job, all_to_all(2), mixed_lengths());
    EXPECT_EQ(job[0].counter("send_qps_peak"), 1);
}

TEST(LinkChoice, TwoRailsReachAPortOfTheLeastMtuWhicheverBegins) {
    for (const char* link : {"rc", "ud"}) {
        for (const bool narrow_begins : {false, true}) {
            Couple couple(on("adapters=2", over(link)).with("pinned_budget", "4M"),
                          on("mtu=256", over(link)));
            ASSERT_EQ(couple.first.counter("ports"), 2);
            couple.exchange(kMiB, narrow_begins);
            EXPECT_EQ(couple.second.counter("strays_dropped"), 0);
        }
    }
}

TEST(LinkChoice, APathTooNarrowForAnAddressIsRefusedAtBothEndsWithTheRemedy) {
    Couple couple(on("adapters=2,ports=2", over("rc")).with("pinned_budget", "6M").with("rails", "3"),
                  on("mtu=256", over("rc")));
    ASSERT_EQ(couple.first.counter("ports"), 3);
    EXPECT_THROW(couple.first.send_pattern(1, 0, 8, 1), Error);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "TRUNKLINE_RAILS=2", couple.first->last_error());
    EXPECT_THROW(couple.second.send_pattern(0, 0, 8, 1), Error);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "an MTU of 256", couple.second->last_error());
}

TEST(LinkChoice, MixedDevicesAgreeOnRc) {
    for (const char* lesser : {"xrc=0", "open_qp=0"}) {
        Couple couple(on("xrc=1", over("xrc,rc")), on(lesser, over("xrc,rc")));
        couple.exchange(100 * kKiB);
        EXPECT_EQ(couple.first.counter("operations.rc"), 1);
        EXPECT_EQ(couple.second.counter("operations.rc"), 1);
        EXPECT_NE(couple.second->report(TL_REPORT_LINKS).find("xrc: not used: the device"),
                  std::string::npos);
    }
}

TEST(LinkChoice, ALinkThatTheDeviceLacksFailsWithTheReason) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "the device has no XRC", refusal_of(on("xrc=0", over("xrc"))));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "ibv_open_qp", refusal_of(on("open_qp=0", over("xrc"))));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "TRUNKLINE_GID",
                        refusal_of(on("roce=1", over("xrc")).with("gid", "12")));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "at least 512 KiB",
                        refusal_of(over("xrc").with("pinned_budget", "64K")));
}

TEST(LinkChoice, PeersWithNoLinkInCommonAreToldSo) {
    Couple couple(over("xrc"), over("rc"));
    EXPECT_THROW(couple.first.send_pattern(1, 0, 8, 1), Error);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no network link in common", couple.first->last_error());
}

TEST(LinkChoice, ColdPeersUseDatagramsAndBusyOnesEarnATrunk) {
    Job job(over("xrc,rc,ud", 3));
    run_flows(job, all_to_all(3), {8, 8, 8});
    EXPECT_EQ(sum_of(job, "send_qps_peak"), 0);
    EXPECT_EQ(sum_of(job, "operations.ud"), 18);
    job.run_until([&] {
        run_flows(job, {{0, 1}}, {8, 5000, 100});
        return job[0].counter("operations.xrc") > 0;
    });
    EXPECT_EQ(job[0].counter("send_qps_peak"), 1);
    EXPECT_EQ(job[2].counter("send_qps_peak") + job[2].counter("incoming_peak"), 0);
}

TEST_P(Strangers, ARestartedRankGetsNoFrameOfItsPredecessors) {
    const Layout layout = over(GetParam()).with("peer_timeout", "1s");
    Address old_address;
    Member sender(layout, 0, [&](Rank) { return old_address; });
    {
        Member predecessor(layout, 1, {});
        old_address = predecessor->address();
    }
    Member successor(layout, 1, [&](Rank) { return sender->address(); });
    // The sender knows only the predecessor, so the successor's datagrams are strays to it, and its own are
    // lost.
    sender->add_peer(old_address);
    Data buffer(8);
    const Wrid receive = successor.recv(0, 1, buffer);
    const Data data = pattern(8, 1);
    const Wrid send = sender.send(1, 1, data, TL_SEND_SYNC);
    EXPECT_EQ(successor.finish(receive).status, Status::unreachable);
    EXPECT_GT(sender.counter("strays_dropped"), 0);
    EXPECT_EQ(sender.finish(send).status, Status::unreachable);
}

TEST_P(Strangers, TwoJobsOnTheSameNodesStayApart) {
    Layout layout = over(GetParam());
    const auto make = [&](uint32_t rank, uint64_t key) {
        softdev_set_thread_host(layout.host_of(rank).c_str());
        return Endpoint::create(Rank{rank}, 2, {.settings = layout.settings, .job_key = key});
    };
    ASSERT_EQ(softdev_configure(nullptr), 0);
    std::array endpoints{make(0, 1), make(1, 1), make(0, 2), make(1, 2)};
    EXPECT_THROW(endpoints[0].add_peer(endpoints[3].address()), Error);
    std::array<Data, 2> sent{pattern(8, 0), pattern(8, 1)};
    std::array<Data, 2> received{Data(8), Data(8)};
    for (size_t job = 0; job < 2; ++job) {
        endpoints[2 * job].add_peer(endpoints[2 * job + 1].address());
        ASSERT_EQ(endpoints[2 * job].send({Rank{1}, 1}, sent[job], Wrid{1}), Status::ok);
    }
    for (size_t job = 0; job < 2; ++job) {
        std::array<Completion, 1> completion;
        ASSERT_EQ(endpoints[2 * job + 1].recv({Rank{TL_ANY_SOURCE}, 1}, received[job], Wrid{2}), Status::ok);
        ASSERT_EQ(endpoints[2 * job + 1].wait(completion, kTimeLimit), 1);
        EXPECT_TRUE(has_pattern(received[job], job));
    }
}

TEST_P(Strangers, AServerLearnsItsClientsFromTheirFirstMessage) {
    const Layout layout = over(GetParam());
    Member server(layout, 0, {});
    Member client(layout, 1, [&](Rank) { return server->address(); });
    client.send_pattern(0, 1, 8, 1);
    server.recv_pattern(TL_ANY_SOURCE, 1, 8, 1);
    server.send_pattern(1, 2, 8, 2);
    client.recv_pattern(0, 2, 8, 2);
}

}  // namespace
}  // namespace test
