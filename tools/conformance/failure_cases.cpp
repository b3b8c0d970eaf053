// Requests that wait or fail, over RC, and what each side sees then.
#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

void expect_failure(const Pair& pair, const Work& work, std::initializer_list<ibv_wc_status> statuses) {
    post(pair.sender, work);
    require_equal(expect_completion(pair.a.cq, work.id, statuses).qp_num, pair.sender->qp_num, "qp_num");
    await_state(pair.sender, IBV_QPS_ERR);
}

void rnr_waits(const Target& target) {
    const Pair pair(target, {.rnr_timer = 12}, true);
    post(pair.sender, {.id = 1});
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 2, 1));
    expect_no_completion(pair.a.cq);
    post_receive(pair.srq, 3, pair.b.sge(0, 1));
    pair.a.expect(1);
    pair.a.expect(2);
    pair.b.expect(3);
}

void rnr_gives_up(const Target& target) {
    const Pair pair(target, {.rnr_retry = 2}, true);
    expect_failure(pair, {.id = 1}, {IBV_WC_RNR_RETRY_EXC_ERR});
    require_equal(state_of(pair.receiver), IBV_QPS_RTS, "the receiver's state");
}

void peer_gone(const Target& target) {
    Pair pair(target, kShortTimeout);
    require_success(pair.b.destroy(pair.receiver), "ibv_destroy_qp");
    expect_failure(pair, {.id = 1}, {IBV_WC_RETRY_EXC_ERR});
}

void peer_in_error(const Target& target) {
    const Pair pair(target, kShortTimeout);
    move_to(pair.receiver, IBV_QPS_ERR);
    expect_failure(pair, {.id = 1}, {IBV_WC_RETRY_EXC_ERR});
}

void peer_ready_late(const Target& target) {
    Side a(target);
    Side b(target);
    ibv_qp* sender = a.make_qp(IBV_QPT_RC);
    ibv_qp* receiver = b.make_qp(IBV_QPT_RC);
    a.connect(sender, b.address_of(receiver));
    post(sender, {.opcode = IBV_WR_RDMA_WRITE, .id = 1});
    expect_no_completion(a.cq);
    b.connect(receiver, a.address_of(sender));
    a.expect(1);
}

void overlong_send(const Pair& pair) {
    pair.a.fill(0, 65);
    post_receive(pair.srq, 1, pair.b.sge(0, 64));
    post(pair.sender, {.id = 2, .sges = {pair.a.sge(0, 65)}});
}

void message_too_long(const Target& target) {
    const Pair pair(target, {}, true);
    overlong_send(pair);
    require(await_completion(pair.a.cq).status != IBV_WC_SUCCESS, "the send succeeded");
    require(await_completion(pair.b.cq).status != IBV_WC_SUCCESS, "the receive succeeded");
    await_state(pair.sender, IBV_QPS_ERR);
    await_state(pair.receiver, IBV_QPS_ERR);
    pair.b.expect_untouched(64, 1);
}

void message_too_long_statuses(const Target& target) {
    const Pair pair(target, {}, true);
    overlong_send(pair);
    pair.b.expect(1, IBV_WC_LOC_LEN_ERR);
    pair.a.expect(2, IBV_WC_REM_INV_REQ_ERR);
}

void expect_access_error(const Target& target, const std::function<void(Pair&, Work&)>& spoil) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        Pair pair(target);
        pair.a.fill(0, 8);
        Work work = pair.rdma(opcode, 1, 8);
        spoil(pair, work);
        expect_failure(pair, work, {IBV_WC_REM_ACCESS_ERR});
        await_state(pair.receiver, IBV_QPS_ERR);
        pair.a.expect_filled(0, 8);
        pair.b.expect_untouched(0, kBufferBytes);
    }
}

void stale_rkey(const Target& target) {
    expect_access_error(
        target, [](Pair& pair, Work&) { require_success(pair.b.destroy(pair.b.mr), "ibv_dereg_mr"); });
}

void out_of_bounds(const Target& target) {
    expect_access_error(target,
                        [](Pair& pair, Work& work) { work.address = pair.b.address(kBufferBytes - 7); });
}

void region_forbids(const Target& target) {
    expect_access_error(
        target, [](Pair& pair, Work& work) { work.rkey = pair.b.make_mr(IBV_ACCESS_LOCAL_WRITE)->rkey; });
}

void other_protection_domain(const Target& target) {
    expect_access_error(target, [](Pair& pair, Work& work) {
        work.rkey = pair.b.make_mr(kAllAccess & ~IBV_ACCESS_REMOTE_ATOMIC, pair.b.make_pd())->rkey;
    });
}

void queue_pair_forbids(const Target& target) {
    const Pair pair(target, {.access = IBV_ACCESS_REMOTE_READ});
    expect_failure(pair, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8), {IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR});
}

void access_error_event(const Target& target) {
    const Pair pair(target);
    Work write = pair.rdma(IBV_WR_RDMA_WRITE, 1, 8);
    write.address = pair.b.address(kBufferBytes);
    expect_failure(pair, write, {IBV_WC_REM_ACCESS_ERR});
    const std::optional<ibv_async_event> event =
        pair.b.find_event({IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL});
    require(event && event->element.qp == pair.receiver, "no event told the responder");
    require_equal(event->event_type, IBV_EVENT_QP_ACCESS_ERR, "the event's type");
}

void misaligned_atomic(const Target& target) {
    const Pair pair(target);
    if (pair.a.device.atomic_cap == IBV_ATOMIC_NONE) {
        throw Unsupported("the device has no atomics");
    }
    Work add = pair.rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);
    add.address += 4;
    // The device may see it at the post already.
    if (try_post(pair.sender, add) == 0) {
        pair.a.expect(1, IBV_WC_REM_INV_REQ_ERR);
    }
}

void bad_local_key(const Target& target) {
    Pair pair(target);
    const Work write = pair.rdma(IBV_WR_RDMA_WRITE, 1, 1000);
    require_success(pair.a.destroy(pair.a.mr), "ibv_dereg_mr");
    expect_failure(pair, write, {IBV_WC_LOC_PROT_ERR});
}

void bad_receive_key(const Target& target) {
    Pair pair(target);
    post_receive(pair.receiver, 1, {pair.b.address(0), 8, pair.b.make_mr(IBV_ACCESS_REMOTE_READ)->lkey});
    expect_failure(pair, {.id = 2, .sges = {pair.a.sge(0, 8)}}, {IBV_WC_REM_OP_ERR});
    pair.b.expect(1, IBV_WC_LOC_PROT_ERR);
}

// The first send waits for a buffer, so that all are posted before any fails.
void flush_order(const Target& target) {
    const Pair pair(target, {.rnr_timer = 12});
    post(pair.sender, {.id = 1});
    Work write = pair.rdma(IBV_WR_RDMA_WRITE, 2, 8);
    write.address = pair.b.address(kBufferBytes);
    write.flags = 0;
    post(pair.sender, write);
    post(pair.sender, {.id = 3, .flags = 0});
    post(pair.sender, {.id = 4});
    post_receive(pair.receiver, 5, pair.b.sge(0, 1));
    pair.a.expect(1);
    pair.a.expect(2, IBV_WC_REM_ACCESS_ERR);
    pair.a.expect(3, IBV_WC_WR_FLUSH_ERR);
    pair.a.expect(4, IBV_WC_WR_FLUSH_ERR);
}

void flush_on_demand(const Target& target) {
    const Pair pair(target, {.rnr_timer = 12});
    post(pair.sender, {.id = 1, .flags = 0});
    post(pair.sender, {.id = 2});
    move_to(pair.sender, IBV_QPS_ERR);
    pair.a.expect(1, IBV_WC_WR_FLUSH_ERR);
    pair.a.expect(2, IBV_WC_WR_FLUSH_ERR);
}

void flush_receives(const Target& target) {
    const Pair pair(target);
    post_receive(pair.receiver, 1, pair.b.sge(0, 1));
    post_receive(pair.receiver, 2, pair.b.sge(0, 1));
    move_to(pair.receiver, IBV_QPS_ERR);
    pair.b.expect(1, IBV_WC_WR_FLUSH_ERR);
    pair.b.expect(2, IBV_WC_WR_FLUSH_ERR);
}

void send_after_failure(const Target& target) {
    const Pair pair(target);
    move_to(pair.sender, IBV_QPS_ERR);
    post(pair.sender, {.id = 1});
    pair.a.expect(1, IBV_WC_WR_FLUSH_ERR);
}

void srq_outlives_failure(const Target& target) {
    Pair pair(target, {}, true);
    post_receive(pair.srq, 1, pair.b.sge(0, 1));
    move_to(pair.receiver, IBV_QPS_ERR);
    expect_no_completion(pair.b.cq);
    ibv_qp* qp = pair.b.make_qp(IBV_QPT_RC, pair.srq);
    pair.b.connect(qp, pair.b.address_of(qp));
    post(qp, {.flags = 0});
    pair.b.expect(1);
}

}  // namespace

std::vector<Case> failure_cases() {
    return {{"failure.rnr_waits", Weight::kReliedOn, rnr_waits},
            {"failure.rnr_gives_up", Weight::kDescriptive, rnr_gives_up},
            {"failure.peer_gone", Weight::kReliedOn, peer_gone},
            {"failure.peer_in_error", Weight::kReliedOn, peer_in_error},
            {"failure.peer_ready_late", Weight::kReliedOn, peer_ready_late},
            {"failure.message_too_long", Weight::kReliedOn, message_too_long},
            {"failure.message_too_long_statuses", Weight::kDescriptive, message_too_long_statuses},
            {"failure.stale_rkey", Weight::kReliedOn, stale_rkey},
            {"failure.out_of_bounds", Weight::kReliedOn, out_of_bounds},
            {"failure.region_forbids", Weight::kReliedOn, region_forbids},
            {"failure.other_protection_domain", Weight::kReliedOn, other_protection_domain},
            {"failure.queue_pair_forbids", Weight::kDescriptive, queue_pair_forbids},
            {"failure.access_error_event", Weight::kDescriptive, access_error_event},
            {"failure.misaligned_atomic", Weight::kDescriptive, misaligned_atomic},
            {"failure.bad_local_key", Weight::kDescriptive, bad_local_key},
            {"failure.bad_receive_key", Weight::kDescriptive, bad_receive_key},
            {"failure.flush_order", Weight::kReliedOn, flush_order},
            {"failure.flush_on_demand", Weight::kReliedOn, flush_on_demand},
            {"failure.flush_receives", Weight::kDescriptive, flush_receives},
            {"failure.send_after_failure", Weight::kDescriptive, send_after_failure},
            {"failure.srq_outlives_failure", Weight::kReliedOn, srq_outlives_failure}};
}

}  // namespace trunkline::conformance
