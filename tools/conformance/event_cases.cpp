// Completion channels and asynchronous events.
#include <fcntl.h>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

// Returns when the receive's completion is on its way to the CQ, or there.
void send_one(const Pair& pair, uint64_t id, unsigned flags = 0) {
    post_receive(pair.receiver, id, pair.b.sge(0, 1));
    post(pair.sender, {.id = id, .flags = IBV_SEND_SIGNALED | flags});
    pair.a.expect(id);
}

void expect_cq_event(const Side& side) {
    require(becomes_readable(side.channel->fd, true), "the channel stayed silent");
    ibv_cq* cq = nullptr;
    void* user_context = nullptr;
    require_success(ibv_get_cq_event(side.channel, &cq, &user_context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    require(cq == side.cq && user_context == &side, "the event names another CQ");
}

void expect_no_cq_event(const Side& side, const std::string& otherwise) {
    require(!becomes_readable(side.channel->fd, false), otherwise);
}

void one_per_arming(const Target& target) {
    const Pair pair(target);
    for (int round = 0; round < 2; ++round) {
        require_success(ibv_req_notify_cq(pair.b.cq, 0), "ibv_req_notify_cq");
        expect_no_cq_event(pair.b, "an event came before any completion");
        send_one(pair, 1);
        expect_cq_event(pair.b);
        send_one(pair, 2);
        expect_no_cq_event(pair.b, "one arming gave two events");
        pair.b.expect(1);
        pair.b.expect(2);
    }
}

// Nobody polls, so the device has to run the send by itself.
void wakes_a_sender(const Target& target) {
    const Pair pair(target);
    require_success(ibv_req_notify_cq(pair.a.cq, 0), "ibv_req_notify_cq");
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
    expect_cq_event(pair.a);
    pair.a.expect(1);
}

void none_for_old_completions(const Target& target) {
    const Pair pair(target);
    send_one(pair, 1);
    send_one(pair, 2);
    pair.b.expect(1);
    // The read returns only after the second completion has been written.
    post(pair.sender, pair.rdma(IBV_WR_RDMA_READ, 3, 8));
    pair.a.expect(3);
    require_success(ibv_req_notify_cq(pair.b.cq, 0), "ibv_req_notify_cq");
    expect_no_cq_event(pair.b, "a completion from before the arming gave an event");
}

void solicited_only(const Target& target) {
    const Pair pair(target);
    require_success(ibv_req_notify_cq(pair.b.cq, 1), "ibv_req_notify_cq");
    send_one(pair, 1);
    expect_no_cq_event(pair.b, "an unsolicited message gave an event");
    send_one(pair, 2, IBV_SEND_SOLICITED);
    expect_cq_event(pair.b);
}

void non_blocking(const Target& target) {
    const Side side(target);
    for (const int descriptor : {side.channel->fd, side.context->async_fd}) {
        require_success(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK), "fcntl");
    }
    ibv_cq* cq = nullptr;
    void* user_context = nullptr;
    const bool no_cq_event = ibv_get_cq_event(side.channel, &cq, &user_context) != 0 && errno == EAGAIN;
    require(no_cq_event, "an empty channel does not give EAGAIN");
    ibv_async_event event{};
    const bool no_async_event = ibv_get_async_event(side.context, &event) != 0 && errno == EAGAIN;
    require(no_async_event, "an empty event queue does not give EAGAIN");
}

int arm_limit(ibv_srq* srq, uint32_t limit) {
    ibv_srq_attr attributes{.srq_limit = limit};
    return ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT);
}

void srq_limit(const Target& target) {
    constexpr uint32_t kLimit = 4;
    const Pair pair(target, {}, true);
    const auto consume = [&](uint32_t count) {
        for (uint32_t done = 0; done < count; ++done) {
            post(pair.sender, {.id = 1});
            pair.a.expect(1);
            pair.b.expect(0);
        }
    };
    for (int round = 0; round < 2; ++round) {
        for (uint32_t count = 0; count < 2 * kLimit; ++count) {
            post_receive(pair.srq, 0, pair.b.sge(0, 1));
        }
        require_success(arm_limit(pair.srq, kLimit), "arming the limit");
        consume(kLimit - 1);
        require(!pair.b.find_event({IBV_EVENT_SRQ_LIMIT_REACHED}, false), "the event came above the limit");
        consume(2);
        require(pair.b.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == pair.srq,
                "the event names another SRQ");
        consume(kLimit - 1);
        require(!pair.b.find_event({IBV_EVENT_SRQ_LIMIT_REACHED}, false), "one arming gave two events");
    }
}

void arming_below_the_limit(const Target& target) {
    Side side(target);
    require_success(arm_limit(side.make_srq(), 4), "arming the limit");
    require(!side.find_event({IBV_EVENT_SRQ_LIMIT_REACHED}, false), "arming alone raised the event");
}

void srq_limit_at_depth(const Target& target) {
    Side side(target);
    ibv_srq* srq = side.make_srq();
    ibv_srq_attr attributes{};
    require_success(ibv_query_srq(srq, &attributes), "ibv_query_srq");
    require_refusal(arm_limit(srq, attributes.max_wr + 1), "a limit above the depth");
    require_refusal(arm_limit(srq, attributes.max_wr), "a limit at the depth");
}

void last_wqe_reached(const Target& target) {
    const Pair pair(target, {}, true);
    move_to(pair.receiver, IBV_QPS_ERR);
    require(pair.b.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == pair.receiver,
            "the event names another queue pair");
}

void destroy_discards_completions(const Target& target) {
    Pair pair(target, {}, true);
    post_receive(pair.srq, 1, pair.b.sge(0, 1));
    post(pair.sender, {.id = 2});
    pair.a.expect(2);
    require_success(pair.b.destroy(pair.receiver), "ibv_destroy_qp");
    expect_no_completion(pair.b.cq);
}

}  // namespace

std::vector<Case> event_cases() {
    return {{"event.one_per_arming", Weight::kReliedOn, one_per_arming},
            {"event.wakes_a_sender", Weight::kReliedOn, wakes_a_sender},
            {"event.none_for_old_completions", Weight::kDescriptive, none_for_old_completions},
            {"event.solicited_only", Weight::kDescriptive, solicited_only},
            {"event.non_blocking", Weight::kReliedOn, non_blocking},
            {"event.srq_limit", Weight::kDescriptive, srq_limit},
            {"event.arming_below_the_limit", Weight::kDescriptive, arming_below_the_limit},
            {"event.srq_limit_at_depth", Weight::kDescriptive, srq_limit_at_depth},
            {"event.last_wqe_reached", Weight::kDescriptive, last_wqe_reached},
            {"event.destroy_discards_completions", Weight::kDescriptive, destroy_discards_completions}};
}

}  // namespace trunkline::conformance
