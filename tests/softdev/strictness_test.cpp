// Liberties that hardware may take and the adapter does take. Each is a matter of chance, so each test
// tries so often that missing it would take a broken generator.
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/softdev/support.hpp"

namespace softdev::test {
namespace {

using Strictness = Adapter;

constexpr int kTries = 400;

template <typename Attempt>
int count_of(Attempt attempt) {
    int count = 0;
    for (int index = 0; index < kTries; ++index) {
        count += attempt() ? 1 : 0;
    }
    return count;
}

int count_early_reuses() {
    const Pair pair;
    return count_of([&] {
        pair.a.word(0) = 1;
        post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
        pair.a.word(0) = 2;
        pair.a.expect(1);
        return pair.b.word(0) == 2;
    });
}

TEST_F(Strictness, BufferReusedEarlyShows) {
    EXPECT_GT(count_early_reuses(), 0);
    configure("late=0");
    EXPECT_EQ(count_early_reuses(), 0);
}

TEST_F(Strictness, LastByteOfAWriteMayLandFirst) {
    const Pair pair;
    const int count = count_of([&] {
        pair.a.word(0) = pair.a.word(511) = pair.a.word(0) + 1;
        post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 4096));
        bool seen = false;
        for (ibv_wc wc{}; ibv_poll_cq(pair.a.cq, 1, &wc) == 0;) {
            seen = seen || pair.b.word(511) > pair.b.word(0);
        }
        return seen;
    });
    EXPECT_GT(count, 0);
}

TEST_F(Strictness, WriteOvertakesReadUnlessFenced) {
    const Pair pair;
    const auto count_overtaken = [&](unsigned fence) {
        return count_of([&] {
            pair.a.word(1) = pair.b.word(0) + 1;
            post(pair.sender, pair.rdma(IBV_WR_RDMA_READ, 1, 8));
            post(pair.sender, {IBV_WR_RDMA_WRITE,
                               2,
                               {pair.a.sge(8, 8)},
                               IBV_SEND_SIGNALED | fence,
                               0,
                               pair.b.address(0),
                               pair.b.mr->rkey});
            pair.a.expect(1);
            pair.a.expect(2);
            return pair.a.word(0) == pair.a.word(1);
        });
    };
    EXPECT_GT(count_overtaken(0), 0);
    EXPECT_EQ(count_overtaken(IBV_SEND_FENCE), 0);
}

TEST_F(Strictness, TwoSrqsBehindOneTargetCompleteInAnyOrder) {
    Side a;
    Side b;
    ibv_xrcd* domain = b.open_domain(-1);
    ibv_srq* const srqs[] = {b.make_xrc_srq(domain), b.make_xrc_srq(domain)};
    ibv_qp* target = b.make_target(domain);
    ibv_qp* sender = a.make_qp(IBV_QPT_XRC_SEND);
    b.connect(target, a.address_of(sender));
    a.connect(sender, b.address_of(target));
    const int count = count_of([&] {
        for (const int index : {0, 1}) {
            post_receive(srqs[index], index, b.sge(0, 1));
            post(sender, {.srq_number = number_of(srqs[index])});
            a.expect(0);
        }
        const uint64_t first = await_completion(b.cq).wr_id;
        b.expect(1 - first);
        return first == 1;
    });
    EXPECT_GT(count, 0);
    EXPECT_LT(count, kTries);
    EXPECT_EQ(b.expect_event(IBV_EVENT_COMM_EST).element.qp, target);
    move_to(target, IBV_QPS_ERR);
    EXPECT_FALSE(b.find_event({IBV_EVENT_QP_LAST_WQE_REACHED}, false));
}

TEST_F(Strictness, NumbersAreReusedAtOnce) {
    Side side;
    ibv_xrcd* domain = side.open_domain(-1);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    ibv_srq* srq = side.make_xrc_srq(domain);
    const uint32_t qp_number = qp->qp_num;
    const uint32_t srq_number = number_of(srq);
    ASSERT_EQ(side.destroy(qp), 0);
    ASSERT_EQ(side.destroy(srq), 0);
    EXPECT_EQ(number_of(side.make_xrc_srq(domain)), srq_number);
    EXPECT_EQ(side.make_qp(IBV_QPT_UD)->qp_num, qp_number);
}

TEST_F(Strictness, StaleSenderReachesTheNumbersNextOwnerUnanswered) {
    Pair pair({}, kShortTimeout);
    ASSERT_EQ(pair.b.destroy(pair.receiver), 0);
    ibv_qp* successor = pair.b.make_qp(IBV_QPT_RC);
    pair.b.connect(successor, pair.a.address_of(pair.a.make_qp(IBV_QPT_RC)));
    post_receive(successor, 1, pair.b.sge(0, 1));
    post(pair.sender, {.id = 2});
    pair.b.expect(1);
    pair.a.expect(2, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Strictness, SequenceNumbersMustAgree) {
    Side side;
    ibv_qp* one = side.make_qp(IBV_QPT_RC);
    ibv_qp* other = side.make_qp(IBV_QPT_RC);
    side.connect(other, side.address_of(one), {.psn = 5});
    side.connect(one, side.address_of(other), kShortTimeout);
    post(one, {.opcode = IBV_WR_RDMA_WRITE});
    side.expect(0, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Strictness, LocalKeyIsNoRemoteKey) {
    const Pair pair;
    Work write = pair.rdma(IBV_WR_RDMA_WRITE, 1, 8);
    write.rkey = pair.b.mr->lkey;
    post(pair.sender, write);
    const ibv_wc wc = pair.a.expect(1, IBV_WC_REM_ACCESS_ERR);
    EXPECT_NE(wc.opcode, IBV_WC_RDMA_WRITE) << "a failed completion's opcode means nothing";
}

TEST_F(Strictness, AddressHandleMustOutliveItsRequest) {
    Side side;
    ibv_qp* qp = side.make_ready_ud_qp();
    const int count = count_of([&] {
        ibv_ah* ah = side.make_ah(side.address_of(qp));
        post(qp, {.ah = ah, .qp_num = qp->qp_num});
        side.destroy(ah);
        return await_completion(side.cq).status == IBV_WC_LOC_QP_OP_ERR;
    });
    EXPECT_EQ(count, 1) << "and then the queue pair has failed";
}

TEST_F(Strictness, OpcodeOutsideSendOpsFlagsIsRefused) {
    Side side;
    ibv_qp_init_attr_ex attributes{.send_cq = side.cq,
                                   .recv_cq = side.cq,
                                   .cap = {1, 1, 1, 1, 0},
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                   .pd = side.pd,
                                   .send_ops_flags = IBV_QP_EX_WITH_SEND};
    ibv_qp* qp = side.own(ibv_create_qp_ex(side.context, &attributes), ibv_destroy_qp, "ibv_create_qp_ex");
    side.connect(qp, side.address_of(qp));
    EXPECT_EQ(try_post(qp, {.opcode = IBV_WR_RDMA_WRITE}), EINVAL);
}

TEST_F(Strictness, ReceiveTooManyRuinsTheCq) {
    Side a;
    Side b;
    b.cq = b.make_cq(2);
    ibv_qp* sender = a.make_qp(IBV_QPT_RC);
    ibv_qp* receiver = b.make_qp(IBV_QPT_RC);
    ibv_qp* bystander = b.make_qp(IBV_QPT_RC);
    b.connect(bystander, b.address_of(bystander));
    b.connect(receiver, a.address_of(sender));
    a.connect(sender, b.address_of(receiver));
    for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_REM_OP_ERR}) {
        post_receive(receiver, 0, b.sge(0, 1));
        post(sender, {});
        a.expect(0, status);
    }
    b.expect_event(IBV_EVENT_CQ_ERR);
    EXPECT_EQ(state_of(bystander), IBV_QPS_ERR);
    ibv_wc wc{};
    EXPECT_LT(ibv_poll_cq(b.cq, 1, &wc), 0);
}

TEST_F(Strictness, DestructionWaitsForAcknowledgement) {
    Pair pair({}, {}, true);
    move_to(pair.receiver, IBV_QPS_ERR);
    ibv_async_event event{};
    ASSERT_EQ(ibv_get_async_event(pair.b.context, &event), 0);
    std::atomic<bool> destroyed = false;
    std::thread destroyer([&] { destroyed = pair.b.destroy(pair.receiver) == 0; });
    usleep(20'000);
    EXPECT_FALSE(destroyed);
    ibv_ack_async_event(&event);
    destroyer.join();
    EXPECT_TRUE(destroyed);
}

}  // namespace
}  // namespace softdev::test
