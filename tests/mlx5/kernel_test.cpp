// The front end as a kernel: its files, its commands, and what it does when a process goes.
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <filesystem>
#include <fstream>

#include "tests/mlx5/connectx.hpp"

namespace softdev::test {
namespace {

class Kernel : public ConnectX {};

std::string first_line(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

// Returns 0 or errno.
int destroy_pd_by_method(const ibv_context* context, uint32_t handle, uint32_t driver = RDMA_DRIVER_MLX5,
                         uint16_t attribute = UVERBS_ATTR_DESTROY_PD_HANDLE) {
    alignas(ib_uverbs_ioctl_hdr) char call[sizeof(ib_uverbs_ioctl_hdr) + sizeof(ib_uverbs_attr)] = {};
    auto* header = reinterpret_cast<ib_uverbs_ioctl_hdr*>(call);
    header->length = sizeof(call);
    header->object_id = UVERBS_OBJECT_PD;
    header->method_id = UVERBS_METHOD_PD_DESTROY;
    header->num_attrs = 1;
    header->driver_id = driver;
    header->attrs[0] = {.attr_id = attribute, .flags = UVERBS_ATTR_F_MANDATORY, .data = handle};
    return ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, header) == 0 ? 0 : errno;
}

int write_command(const ibv_context* context, std::vector<uint32_t> words) {
    return write(context->cmd_fd, words.data(), words.size() * sizeof(uint32_t)) < 0 ? errno : 0;
}

TEST_P(Kernel, EachPretendHostHasItsOwnSysfs) {
    configure("adapters=2,partitions=1");
    const HostSide one("one");
    EXPECT_EQ(ibv_get_device_guid(one.context->device), one.device.node_guid);
    const std::string guid = first_line("/sys/class/infiniband/mlx5_0/node_guid");
    const std::string pkey = first_line("/sys/class/infiniband/mlx5_0/ports/1/pkeys/1");
    const HostSide other("other", {.device = "mlx5_1"});
    EXPECT_NE(first_line("/sys/class/infiniband/mlx5_0/node_guid"), guid);
    EXPECT_NE(first_line("/sys/class/infiniband/mlx5_0/ports/1/pkeys/1"), pkey);
    EXPECT_EQ(ibv_get_device_guid(other.context->device), other.device.node_guid);
    EXPECT_EQ(first_line("/sys/class/infiniband/mlx5_1/device/vendor"), "0x15b3");
    EXPECT_TRUE(std::filesystem::is_character_file("/dev/infiniband/uverbs1"));
    EXPECT_FALSE(std::filesystem::exists("/dev/infiniband/uverbs2"));
}

TEST_P(Kernel, RefusesBadCommandsAsLinuxDoes) {
    Side side;
    constexpr uint32_t kDealloc = IB_USER_VERBS_CMD_DEALLOC_PD;
    constexpr uint32_t kNoHandle = 9999;
    EXPECT_EQ(write_command(side.context, {kDealloc, 3, side.pd->handle}), EBUSY);
    EXPECT_EQ(write_command(side.context, {kDealloc, 3, side.cq->handle}), EINVAL);
    EXPECT_EQ(write_command(side.context, {kDealloc, 3, kNoHandle}), ENOENT);
    EXPECT_EQ(write_command(side.context, {kDealloc, 4, side.pd->handle}), EINVAL);
    EXPECT_EQ(write_command(side.context, {kDealloc, 2}), ENOSPC);
    EXPECT_EQ(write_command(side.context, {IB_USER_VERBS_CMD_ALLOC_MW, 2}), EOPNOTSUPP);

    const auto or_absent = [](int error) { return GetParam() ? error : ENOTTY; };
    EXPECT_EQ(destroy_pd_by_method(side.context, side.pd->handle), or_absent(EBUSY));
    EXPECT_EQ(destroy_pd_by_method(side.context, kNoHandle), or_absent(ENOENT));
    EXPECT_EQ(destroy_pd_by_method(side.context, kNoHandle, RDMA_DRIVER_RXE), or_absent(EINVAL));
    EXPECT_EQ(destroy_pd_by_method(side.context, kNoHandle, RDMA_DRIVER_MLX5, 7), or_absent(EPROTONOSUPPORT));
}

TEST_P(Kernel, RefusesRingsThatLinuxRefuses) {
    Side side;
    ibv_qp_init_attr sender = side.qp_attributes(IBV_QPT_XRC_SEND);
    sender.cap.max_recv_wr = 4;
    EXPECT_EQ(ibv_create_qp(side.pd, &sender), nullptr);

    ibv_srq_init_attr shared{
        .attr = {.max_wr = 4, .max_sge = static_cast<uint32_t>(side.device.max_srq_sge) + 1}};
    EXPECT_EQ(ibv_create_srq(side.pd, &shared), nullptr);
    shared.attr = {.max_wr = 4, .max_sge = static_cast<uint32_t>(side.device.max_srq_sge)};
    side.own(ibv_create_srq(side.pd, &shared), ibv_destroy_srq, "ibv_create_srq");
}

TEST_P(Kernel, ClosingTheDescriptorFreesEverything) {
    Child child([](const Line& line) {
        const Pair pair({}, {}, true);
        post_receive(pair.srq, 1, pair.b.sge(0, 1));
        line.send(process_census().live[SOFTDEV_RC_QPS]);
        close(pair.a.context->cmd_fd);
        close(pair.b.context->cmd_fd);
        line.send(process_census());
        line.await();
    });
    EXPECT_EQ(child.receive<uint64_t>(), 2U);
    for (const uint64_t live : child.receive<softdev_census>().live) {
        EXPECT_EQ(live, 0U);
    }
    child.kill();
}

TEST_P(Kernel, AForkedChildLeavesItsParentsObjectsAlone) {
    const Pair pair;
    Child child([&](const Line&) {
        require(ibv_dereg_mr(pair.b.mr) != 0, "the child destroyed its parent's region");
        close(pair.b.context->cmd_fd);
        const Pair own;
        post(own.sender, own.rdma(IBV_WR_RDMA_WRITE, 1, 8));
        own.a.expect(1);
    });
    EXPECT_TRUE(child.succeeds());
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
    pair.a.expect(1);
}

TEST_P(Kernel, AnArmingBeforeTheLastEventIsReadIsIgnored) {
    const Pair pair;
    const auto arm_and_complete = [&] {
        ASSERT_EQ(ibv_req_notify_cq(pair.a.cq, 0), 0);
        post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
        pair.a.expect(1);
    };
    const auto take_event = [&] {
        ibv_cq* cq = nullptr;
        void* cookie = nullptr;
        ASSERT_TRUE(becomes_readable(pair.a.channel->fd, true));
        ASSERT_EQ(ibv_get_cq_event(pair.a.channel, &cq, &cookie), 0);
        ibv_ack_cq_events(cq, 1);
    };
    arm_and_complete();
    arm_and_complete();
    take_event();
    EXPECT_FALSE(becomes_readable(pair.a.channel->fd, false));
    arm_and_complete();
    take_event();
}

TEST_P(Kernel, AProcessKeepsItsFrontEnd) {
    const Side side;
    Adapter::configure("driver=own");
    testing::internal::CaptureStderr();
    EXPECT_EQ(ibv_get_device_list(nullptr), nullptr);
    EXPECT_NE(testing::internal::GetCapturedStderr().find("'driver' cannot change"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(By, Kernel, testing::Bool(), interface_name);

}  // namespace
}  // namespace softdev::test
