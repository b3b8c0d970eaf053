// Pretend hosts, the device families, and the census.
#include <endian.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <thread>

#include "tests/softdev/support.hpp"

namespace softdev::test {
namespace {

using Profiles = Adapter;

ibv_wc_status write_between(Side& a, Side& b, uint32_t length = 8, Tuning here = kShortTimeout,
                            Tuning there = kShortTimeout) {
    ibv_qp* sender = a.make_qp(IBV_QPT_RC);
    ibv_qp* receiver = b.make_qp(IBV_QPT_RC);
    b.connect(receiver, a.address_of(sender), there);
    a.connect(sender, b.address_of(receiver), here);
    post(sender, {.opcode = IBV_WR_RDMA_WRITE,
                  .sges = {a.sge(0, length)},
                  .address = b.address(0),
                  .rkey = b.mr->rkey});
    return await_completion(a.cq).status;
}

std::string host_name() {
    char name[HOST_NAME_MAX + 1];
    gethostname(name, sizeof(name));
    return name;
}

TEST_F(Profiles, PretendHostHasItsOwnNameAndAddresses) {
    const std::string real = host_name();
    HostSide one("one");
    HostSide two("two");
    utsname description{};
    uname(&description);
    EXPECT_STREQ(description.nodename, "two");
    std::thread([] {
        softdev_set_thread_host("three");
        EXPECT_EQ(host_name(), "three");
    }).join();
    EXPECT_EQ(host_name(), "two");
    EXPECT_NE(one.port.lid, two.port.lid);
    EXPECT_EQ(HostSide("one").port.lid, one.port.lid);
    EXPECT_EQ(write_between(one, two), IBV_WC_SUCCESS);
    EXPECT_EQ(softdev_set_host(std::string(64, 'x').c_str()), EINVAL);
    softdev_set_host(nullptr);
    EXPECT_EQ(host_name(), real);
}

TEST_F(Profiles, OnlyTheRoutableGidCrossesHosts) {
    configure("profile=roce,gid_index=7");
    HostSide far("far");
    HostSide far_link_local("far", {.gid_index = 1});
    configure("profile=roce");
    HostSide near("near");
    HostSide version_1("near", {.gid_index = 2});
    HostSide link_local("near", {.gid_index = 1});
    EXPECT_EQ(near.gid_index, 3);
    EXPECT_EQ(far.gid_index, 7);
    EXPECT_EQ(near.port.lid, 0);
    EXPECT_EQ(write_between(near, far), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(version_1, far), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(link_local, far_link_local), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(link_local, link_local), IBV_WC_SUCCESS);
    ibv_gid_entry entries[16];
    EXPECT_EQ(ibv_query_gid_table(far.context, entries, 16, 0), 4);
    EXPECT_EQ(ibv_query_gid_ex(far.context, 1, 3, entries, 0), ENODATA);
}

TEST_F(Profiles, RoceDoesNotReachInfiniband) {
    HostSide infiniband("one");
    configure("profile=roce");
    HostSide roce("two");
    EXPECT_EQ(write_between(roce, infiniband), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Profiles, PartitionsMatchByValue) {
    configure("profile=infiniband");
    HostSide a("partitioned-1");
    HostSide b("partitioned-2");
    const auto in = [](const Side& side, uint16_t pkey) {
        Tuning tuning = kShortTimeout;
        tuning.pkey_index = ibv_get_pkey_index(side.context, 1, htobe16(pkey));
        return tuning;
    };
    EXPECT_NE(in(a, 0x8001).pkey_index, in(b, 0x8001).pkey_index);
    EXPECT_EQ(write_between(a, b, 8, in(a, 0x8001), in(b, 0x8001)), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(a, b, 8, in(a, 0x8001), in(b, 0x8002)), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(a, b, 8, in(a, 0x0003), in(b, 0x0003)), IBV_WC_RETRY_EXC_ERR)
        << "both are limited";
}

TEST_F(Profiles, PortThatIsDownCarriesNothing) {
    configure("profile=port-down");
    Side up;
    Side down;
    EXPECT_EQ(up.port_number, 2);
    EXPECT_EQ(write_between(down, up), IBV_WC_SUCCESS);
    down.port_number = 1;
    --down.port.lid;
    EXPECT_EQ(write_between(down, up), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(up, down), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Profiles, TwoAdaptersHaveTwoDomains) {
    configure("profile=two-adapters");
    const DomainFile file;
    Side first(Target{"softdev0"});
    Side second(Target{"softdev1"});
    first.open_domain(file.descriptor());
    EXPECT_EQ(second.try_open_domain(file.descriptor(), 0), nullptr);
    EXPECT_EQ(write_between(first, second), IBV_WC_SUCCESS);
    configure("adapters=0");
    EXPECT_THROW(Side(), Failure);
}

TEST_F(Profiles, SeparateFabricsShareTheirPrefixAndNoTraffic) {
    configure("profile=two-fabrics");
    HostSide first("one", Target{"softdev0"});
    HostSide second("one", Target{"softdev1"});
    HostSide far_second("two", Target{"softdev1"});
    EXPECT_NE(first.port.sm_lid, second.port.sm_lid);
    EXPECT_EQ(second.port.sm_lid, far_second.port.sm_lid);
    EXPECT_EQ(write_between(second, far_second), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(first, far_second), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(first, second), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Profiles, TrafficAndEventsFollowAChangedPort) {
    for (const bool roce : {false, true}) {
        configure(roce ? "profile=roce" : "");
        HostSide changed("changing");
        HostSide other("other");
        const auto works_after = [&](softdev_port_change change, ibv_event_type event, unsigned index = 0,
                                     unsigned value = 0) {
            EXPECT_EQ(softdev_change_port("changing", 0, 1, change, index, value), 0);
            EXPECT_EQ(changed.expect_event(event).element.port_num, 1);
            const ibv_wc_status inwards = write_between(other, changed);
            EXPECT_EQ(write_between(changed, other), inwards);
            return inwards == IBV_WC_SUCCESS;
        };
        EXPECT_FALSE(works_after(SOFTDEV_PORT_DOWN, IBV_EVENT_PORT_ERR));
        EXPECT_TRUE(works_after(SOFTDEV_PORT_UP, IBV_EVENT_PORT_ACTIVE));
        EXPECT_EQ(works_after(SOFTDEV_PORT_MOVE_LID, IBV_EVENT_LID_CHANGE), roce);
        EXPECT_TRUE(works_after(SOFTDEV_PORT_MOVE_LID, IBV_EVENT_LID_CHANGE));
        EXPECT_FALSE(works_after(SOFTDEV_PORT_SET_PKEY, IBV_EVENT_PKEY_CHANGE, 0, 0x8009));
        EXPECT_TRUE(works_after(SOFTDEV_PORT_SET_PKEY, IBV_EVENT_PKEY_CHANGE, 0, 0xffff));
        EXPECT_TRUE(works_after(SOFTDEV_PORT_REMOVE_GID, IBV_EVENT_GID_CHANGE, 1));
    }
    EXPECT_EQ(softdev_change_port("changing", 0, 0, SOFTDEV_PORT_DOWN, 0, 0), EINVAL);
    EXPECT_EQ(softdev_change_port("changing", 0, 1, SOFTDEV_PORT_SET_PKEY, 8, 0), EINVAL);
}

TEST_F(Profiles, ARemovedGidCutsAConnectionThatUsesIt) {
    configure("profile=roce");
    HostSide here("here");
    HostSide there("readdressed");
    ibv_qp* sender = here.make_qp(IBV_QPT_RC);
    ibv_qp* receiver = there.make_qp(IBV_QPT_RC);
    there.connect(receiver, here.address_of(sender), kShortTimeout);
    here.connect(sender, there.address_of(receiver), kShortTimeout);
    ASSERT_EQ(softdev_change_port("readdressed", 0, 1, SOFTDEV_PORT_REMOVE_GID, 3, 0), 0);
    post(sender, {.opcode = IBV_WR_RDMA_WRITE});
    EXPECT_EQ(await_completion(here.cq).status, IBV_WC_RETRY_EXC_ERR);
    ASSERT_EQ(softdev_change_port("readdressed", 0, 1, SOFTDEV_PORT_RESTORE_GID, 3, 0), 0);
    EXPECT_EQ(write_between(here, there), IBV_WC_SUCCESS);
}

TEST_F(Profiles, AnUnprotectedForkTakesTheParentsQueues) {
    configure("copy_on_fork=0");
    const Pair pair;
    EXPECT_EQ(ibv_fork_init(), EINVAL);
    EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
    pair.a.expect(1);
    const uint64_t writes = process_census().total[SOFTDEV_POSTED_WRITES];
    ASSERT_TRUE(Child([](const Line&) {}).succeeds());
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 2, 8));
    EXPECT_EQ(process_census().total[SOFTDEV_POSTED_WRITES], writes);
}

TEST_F(Profiles, SizeLimitsAreEnforced) {
    configure("max_message=2000");
    HostSide large("one");
    configure("mtu=1024");
    HostSide small("two");
    EXPECT_EQ(write_between(large, large, 2000), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(large, large, 2001), IBV_WC_LOC_LEN_ERR);
    EXPECT_EQ(write_between(large, small, 1024), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(large, small, 1025), IBV_WC_REM_INV_REQ_ERR) << "the path MTUs differ";
}

TEST_F(Profiles, OpenFirstRefusesAReceiveThroughAnUnopenedTarget) {
    for (const bool strict : {false, true}) {
        configure(strict ? "profile=open-first" : "");
        const DomainFile file;
        Side maker;
        Side other;
        ibv_qp* target = maker.make_target(maker.open_domain(file.descriptor()));
        ibv_qp* sender = maker.make_qp(IBV_QPT_XRC_SEND);
        maker.connect(target, maker.address_of(sender));
        maker.connect(sender, maker.address_of(target));
        ibv_srq* srq = other.make_xrc_srq(other.open_domain(file.descriptor()));
        post_receive(srq, 1, other.sge(0, 1));
        post(sender, {.srq_number = number_of(srq)});
        maker.expect(0);
        ibv_wc wc{};
        EXPECT_EQ(ibv_poll_cq(other.cq, 1, &wc), strict ? -EINVAL : 1);
    }
}

TEST_F(Profiles, CensusCountsObjectsAndTraffic) {
    ASSERT_EQ(softdev_reset_peaks(), 0);
    const softdev_census before = process_census();
    {
        const Pair pair;
        post(pair.sender, {.opcode = IBV_WR_RDMA_WRITE, .flags = 0});
        post(pair.sender, pair.rdma(IBV_WR_RDMA_READ, 1, 300));
        pair.a.expect(1);
    }
    const softdev_census after = process_census();
    const auto added = [&](softdev_total kind) { return after.total[kind] - before.total[kind]; };
    EXPECT_EQ(after.peak[SOFTDEV_RC_QPS], 2U);
    EXPECT_EQ(after.peak[SOFTDEV_UD_QPS], 0U);
    EXPECT_EQ(added(SOFTDEV_POSTED_WRITES), 1U);
    EXPECT_EQ(added(SOFTDEV_POSTED_READS), 1U);
    EXPECT_EQ(added(SOFTDEV_SEND_COMPLETIONS), 1U);
    EXPECT_EQ(added(SOFTDEV_READ_BYTES), 300U);
}

TEST_F(Profiles, PathsListWhatEachObjectWasGiven) {
    Child fresh([](const Line& line) {
        configure("profile=infiniband");
        Side side;
        ibv_qp* qp = side.make_ready_ud_qp(nullptr, ibv_get_pkey_index(side.context, 1, htobe16(0x8002)));
        ibv_ah_attr route = side.route_to(side.address_of(qp), true);
        route.sl = 5;
        route.grh.traffic_class = 96;
        route.grh.flow_label = 77;
        ibv_destroy_ah(ibv_create_ah(side.pd, &route));
        ibv_destroy_ah(ibv_create_ah(side.pd, &route));
        softdev_path paths[2];
        require_equal(softdev_paths(paths, 2), 2, "the number of paths");
        line.send(paths[0]);
        line.send(paths[1]);
    });
    const auto qp = fresh.receive<softdev_path>();
    const auto ah = fresh.receive<softdev_path>();
    EXPECT_EQ(std::tuple(qp.kind, qp.pkey), std::tuple(SOFTDEV_UD_QPS, 0x8002));
    EXPECT_EQ(std::tuple(ah.kind, ah.sl, ah.traffic_class, ah.flow_label, ah.uses),
              std::tuple(SOFTDEV_AHS, 5, 96, 77U, 2U));
}

}  // namespace
}  // namespace softdev::test
