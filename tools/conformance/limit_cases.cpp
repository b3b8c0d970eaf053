// Limits of queues and of registration.
#include <sys/mman.h>
#include <unistd.h>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

// No queue made at kQueueDepth is rounded up this far.
constexpr uint32_t kBeyondAnyRounding = 4096;

template <typename Post>
uint32_t count_until_full(Post post_one) {
    for (uint32_t count = 0; count < kBeyondAnyRounding; ++count) {
        if (const int error = post_one(count)) {
            require_equal(error, ENOMEM, "the error of a full queue");
            require(count >= kQueueDepth, "the queue was full after " + std::to_string(count) + " requests");
            return count;
        }
    }
    throw Failure("the queue never filled");
}

template <typename Object>
void require_null(Side& side, Object* object, int (*destructor)(Object*), const std::string& what) {
    if (object != nullptr) {
        side.own(object, destructor, "");
        throw Failure(what + " was accepted");
    }
}

void beyond_the_device(const Target& target) {
    Side side(target);
    require_null(side, ibv_create_cq(side.context, side.device.max_cqe + 1, nullptr, nullptr, 0),
                 ibv_destroy_cq, "a CQ deeper than max_cqe");
    ibv_qp_init_attr deep = side.qp_attributes(IBV_QPT_RC);
    deep.cap.max_send_wr = side.device.max_qp_wr + 1;
    require_null(side, ibv_create_qp(side.pd, &deep), ibv_destroy_qp, "a queue deeper than max_qp_wr");
    ibv_qp_init_attr wide = side.qp_attributes(IBV_QPT_RC);
    wide.cap.max_inline_data = 1 << 20;
    require_null(side, ibv_create_qp(side.pd, &wide), ibv_destroy_qp, "a megabyte of inline data");
    ibv_srq_init_attr shared{.attr = {static_cast<uint32_t>(side.device.max_srq_wr) + 1, 1, 0}};
    require_null(side, ibv_create_srq(side.pd, &shared), ibv_destroy_srq, "an SRQ deeper than max_srq_wr");
}

void oversized_requests(const Target& target) {
    const Pair pair(target);
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    require_success(ibv_query_qp(pair.sender, &attributes, IBV_QP_CAP, &creation), "ibv_query_qp");
    // A device without inline data may ignore the flag.
    if (attributes.cap.max_inline_data != 0) {
        require_refusal(try_post(pair.sender, {.sges = {pair.a.sge(0, attributes.cap.max_inline_data + 1)},
                                               .flags = IBV_SEND_INLINE}),
                        "a byte more than max_inline_data");
    }
    require_refusal(
        try_post(pair.sender, {.sges = std::vector(attributes.cap.max_send_sge + 1, pair.a.sge(0, 1))}),
        "an entry more than max_send_sge");
}

void full_receive_queues(const Target& target) {
    const Pair pair(target, {}, true);
    count_until_full([&](uint32_t id) { return try_post_receive(pair.sender, id, {pair.a.sge(0, 1)}); });
    const uint32_t depth =
        count_until_full([&](uint32_t id) { return try_post_receive(pair.srq, id, {pair.b.sge(0, 1)}); });
    ibv_srq_attr attributes{};
    require_success(ibv_query_srq(pair.srq, &attributes), "ibv_query_srq");
    require_equal(depth, attributes.max_wr, "the number of receives that fit the SRQ");
}

// No buffer is posted, so nothing leaves the queue.
void full_send_queue(const Target& target) {
    const Pair pair(target, {.rnr_timer = 20});
    count_until_full([&](uint32_t id) { return try_post(pair.sender, {.id = id, .flags = 0}); });
}

void signalling_frees_slots(const Target& target) {
    const Pair pair(target);
    for (uint64_t id = 1; id <= uint64_t{8} * kQueueDepth; ++id) {
        Work write = pair.rdma(IBV_WR_RDMA_WRITE, id, 1);
        write.flags = id % kQueueDepth == 0 ? IBV_SEND_SIGNALED : 0;
        post(pair.sender, write);
        if (write.flags != 0) {
            pair.a.expect(id);
        }
    }
}

// Each send is seen to arrive before the next is posted, and yet the queue fills.
void only_polling_frees_slots(const Target& target) {
    const Pair pair(target);
    count_until_full([&](uint32_t id) {
        require(id < 8 * kQueueDepth, "slots came back although no completion was polled");
        const int error = try_post(pair.sender, {.id = id, .flags = 0});
        if (error == 0) {
            post_receive(pair.receiver, id, pair.b.sge(0, 1));
            pair.b.expect(id);
        }
        return error;
    });
}

void cq_overrun(const Target& target) {
    Side side(target);
    ibv_qp_init_attr attributes = side.qp_attributes(IBV_QPT_RC);
    attributes.send_cq = side.make_cq(2);
    if (attributes.send_cq->cqe + 2 > static_cast<int>(kQueueDepth)) {
        throw Unsupported("the smallest CQ is too deep to overrun");
    }
    ibv_qp* qp = side.make_qp(attributes);
    side.connect(qp, side.address_of(qp));
    for (int count = 0; count < attributes.send_cq->cqe + 2; ++count) {
        try_post(qp, {.opcode = IBV_WR_RDMA_WRITE});
    }
    require(side.expect_event(IBV_EVENT_CQ_ERR).element.cq == attributes.send_cq,
            "the event names another CQ");
    require_equal(state_of(qp), IBV_QPS_ERR, "the state of a queue pair whose CQ has overrun");
}

void registration(const Target& target) {
    Side side(target);
    const auto try_register = [&](void* start, size_t length, int access) {
        return ibv_reg_mr(side.pd, start, length, access);
    };
    const size_t page = getpagesize();
    void* pages = mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "mmap failed");
    const std::shared_ptr<void> unmap(pages, [page](void* start) { munmap(start, 3 * page); });
    require_null(side, try_register(pages, page, IBV_ACCESS_LOCAL_WRITE), ibv_dereg_mr,
                 "write access to read-only memory");
    side.destroy(side.own(try_register(pages, page, IBV_ACCESS_REMOTE_READ), ibv_dereg_mr,
                          "registering read-only memory"));
    munmap(static_cast<char*>(pages) + page, page);
    require_null(side, try_register(pages, 3 * page, 0), ibv_dereg_mr, "a range with a hole");
    require_null(side, try_register(side.bytes(0), page, IBV_ACCESS_REMOTE_WRITE), ibv_dereg_mr,
                 "remote write without local write");
    side.make_mr(int{IBV_ACCESS_LOCAL_WRITE} | IBV_ACCESS_RELAXED_ORDERING);
}

}  // namespace

std::vector<Case> limit_cases() {
    return {{"limit.beyond_the_device", Weight::kDescriptive, beyond_the_device},
            {"limit.oversized_requests", Weight::kDescriptive, oversized_requests},
            {"limit.full_receive_queues", Weight::kDescriptive, full_receive_queues},
            {"limit.full_send_queue", Weight::kDescriptive, full_send_queue},
            {"limit.signalling_frees_slots", Weight::kReliedOn, signalling_frees_slots},
            {"limit.only_polling_frees_slots", Weight::kDescriptive, only_polling_frees_slots},
            {"limit.cq_overrun", Weight::kDescriptive, cq_overrun},
            {"limit.registration", Weight::kReliedOn, registration}};
}

}  // namespace trunkline::conformance
