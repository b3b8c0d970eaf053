// The library's handles on other processes' XRC targets, under the driver that cannot release its own.
#include <malloc.h>

#include "tests/mlx5/connectx.hpp"
#include "tests/support/footprint.hpp"

namespace softdev::test {
namespace {

using ::test::open_descriptors;
using tl::verbs::XrcTarget;

class OpenedTargets : public ConnectX {};

struct Node {
    Node()
        : maker("far"),
          opener("far"),
          target(maker.make_target(maker.open_domain(file.descriptor()))),
          domain(opener.open_domain(file.descriptor())) {}

    XrcTarget open(uint32_t number) const { return XrcTarget::open(domain, file.descriptor(), number); }

    DomainFile file;
    HostSide maker;
    HostSide opener;
    ibv_qp* target;
    ibv_xrcd* domain;
};

TEST_P(OpenedTargets, TenThousandRoundsLeakNothing) {
    const Node node;
    ASSERT_TRUE(tl::verbs::mlx5::drives(node.opener.context));
    const auto run = [&](int rounds) {
        for (int round = 0; round < rounds; ++round) {
            ASSERT_TRUE(node.open(node.target->qp_num));
            ASSERT_EQ(node.open(node.target->qp_num + 1).error(), EINVAL);
        }
    };
    run(100);
    const softdev_census before = process_census();
    const size_t descriptors = open_descriptors();
    const size_t heap = mallinfo2().uordblks;
    run(10'000);
    // Under the address sanitizer this is always 0, and its own leak check takes over.
    EXPECT_LE(mallinfo2().uordblks, heap);
    EXPECT_EQ(open_descriptors(), descriptors);
    const softdev_census after = process_census();
    EXPECT_TRUE(std::ranges::equal(before.live, after.live));
    EXPECT_EQ(after.peak[SOFTDEV_OPENED_TARGETS], 1U);
}

TEST_P(OpenedTargets, KeepTheTargetAliveAndCanStopIt) {
    Node node;
    HostSide sender("near");
    ibv_qp* trunk = sender.make_qp(IBV_QPT_XRC_SEND);
    node.maker.connect(node.target, sender.address_of(trunk));
    sender.connect(trunk, node.maker.address_of(node.target), kShortTimeout);
    ibv_srq* srq = node.opener.make_xrc_srq(node.domain);
    {
        const XrcTarget opened = node.open(node.target->qp_num);
        ASSERT_EQ(node.maker.destroy(node.target), 0);
        post_receive(srq, 1, node.opener.sge(0, 1));
        post(trunk, {.id = 2, .srq_number = number_of(srq)});
        sender.expect(2);
        node.opener.expect(1);

        ASSERT_EQ(opened.move_to_error(), 0);
        post(trunk, {.id = 3, .srq_number = number_of(srq)});
        sender.expect(3, IBV_WC_RETRY_EXC_ERR);
        EXPECT_EQ(fabric_census().live[SOFTDEV_TARGETS], 1U);
    }
    EXPECT_EQ(fabric_census().live[SOFTDEV_TARGETS], 0U);
}

TEST_P(OpenedTargets, SayWhereTheTargetLeads) {
    for (const char* profile : {"profile=default", "profile=roce"}) {
        configure(profile);
        const Node node;
        HostSide sender("near");
        const SideAddress trunk = sender.address_of(sender.make_qp(IBV_QPT_XRC_SEND));
        node.maker.connect(node.target, trunk);
        const tl::verbs::Handle<tl::verbs::mlx5::OpenedTarget, tl::verbs::mlx5::close_target> opened(
            tl::verbs::mlx5::open_target(node.opener.context, node.file.descriptor(), node.target->qp_num));
        ibv_qp_attr found{};
        ASSERT_EQ(tl::verbs::mlx5::query(*opened.get(), found), 0);
        EXPECT_EQ(found.qp_state, IBV_QPS_RTR);
        EXPECT_EQ(found.dest_qp_num, trunk.qp_num);
        EXPECT_EQ(found.ah_attr.dlid, trunk.lid);
        EXPECT_TRUE(trunk.lid != 0 || std::ranges::equal(found.ah_attr.grh.dgid.raw, trunk.gid.raw));
    }
}

INSTANTIATE_TEST_SUITE_P(By, OpenedTargets, testing::Bool(), interface_name);

}  // namespace
}  // namespace softdev::test
