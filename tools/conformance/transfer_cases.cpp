// Sends, writes, reads and atomics that succeed, over RC.
#include <endian.h>

#include <set>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

constexpr uint32_t kSizes[] = {1, 8, 255, 1024, 1025, 4096, 4097, 300'001};
constexpr uint32_t kImmediate = 0x01020304;

void sends(const Target& target) {
    const Pair pair(target);
    for (const uint32_t size : kSizes) {
        pair.a.fill(0, size, size);
        post_receive(pair.receiver, size, pair.b.sge(0, kBufferBytes));
        post(pair.sender, {.id = size, .sges = {pair.a.sge(0, size)}});
        require_equal(pair.a.expect(size).opcode, IBV_WC_SEND, "the sender's opcode");
        const ibv_wc wc = pair.b.expect(size);
        require_equal(wc.opcode, IBV_WC_RECV, "the receiver's opcode");
        require_equal(wc.byte_len, size, "byte_len");
        require_equal(wc.qp_num, pair.receiver->qp_num, "qp_num");
        pair.b.expect_filled(0, size, size);
        pair.b.expect_untouched(size, 1);
    }
}

void empty_send_with_immediate(const Target& target) {
    const Pair pair(target);
    post_receive(pair.receiver, 1, pair.b.sge(0, 1));
    post(pair.sender, {.opcode = IBV_WR_SEND_WITH_IMM, .id = 2, .immediate = kImmediate});
    pair.a.expect(2);
    const ibv_wc wc = pair.b.expect(1);
    require((wc.wc_flags & IBV_WC_WITH_IMM) != 0, "the completion does not announce immediate data");
    require_equal(be32toh(wc.imm_data), kImmediate, "the immediate data");
    require_equal(wc.byte_len, 0, "byte_len");
}

void scatter_and_gather(const Target& target) {
    const Pair pair(target);
    pair.a.fill(0, 100);
    require_success(try_post_receive(pair.receiver, 1, {pair.b.sge(0, 70), pair.b.sge(70, 70)}),
                    "posting a receive");
    post(pair.sender, {.id = 2, .sges = {pair.a.sge(0, 33), pair.a.sge(33, 67)}});
    pair.a.expect(2);
    require_equal(pair.b.expect(1).byte_len, 100, "byte_len");
    pair.b.expect_filled(0, 100);
    pair.b.expect_untouched(100, 40);
}

// The buffer is posted last, so the send cannot have run before its source is overwritten.
void inline_is_copied_at_once(const Target& target) {
    const Pair pair(target);
    const uint32_t length = std::min(kInlineBytes, inline_size_of(pair.sender));
    if (length == 0) {
        throw Unsupported("the device has no inline data");
    }
    pair.a.fill(0, length, 1);
    post(pair.sender,
         {.id = 1, .sges = {{pair.a.address(0), length, 0}}, .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
    pair.a.fill(0, length, 2);
    post_receive(pair.receiver, 2, pair.b.sge(0, length));
    pair.a.expect(1);
    pair.b.expect(2);
    pair.b.expect_filled(0, length, 1);
}

void in_posting_order(const Target& target) {
    const Pair pair(target);
    for (uint32_t id = 0; id < kQueueDepth; ++id) {
        post_receive(pair.receiver, id, pair.b.sge(0, kBufferBytes));
        post(pair.sender, {.id = id,
                           .sges = {pair.a.sge(0, id % 2 == 0 ? 20'000 : 1)},
                           .flags = id % 2 * IBV_SEND_SIGNALED});
    }
    for (uint32_t id = 0; id < kQueueDepth; ++id) {
        pair.b.expect(id);
        if (id % 2 == 1) {
            pair.a.expect(id);
        }
    }
    expect_no_completion(pair.a.cq);
}

void writes_and_reads(const Target& target) {
    const Pair pair(target);
    for (const uint32_t size : kSizes) {
        pair.a.fill(0, size, 1);
        post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, size));
        require_equal(pair.a.expect(1).opcode, IBV_WC_RDMA_WRITE, "the opcode");
        // Only a read proves that the write has left the adapter for memory.
        pair.a.fill(0, size, 2);
        post(pair.sender, pair.rdma(IBV_WR_RDMA_READ, 2, size));
        require_equal(pair.a.expect(2).opcode, IBV_WC_RDMA_READ, "the opcode");
        pair.a.expect_filled(0, size, 1);
        pair.b.expect_filled(0, size, 1);
        pair.b.expect_untouched(size, 1);
    }
    expect_no_completion(pair.b.cq);
}

void send_follows_write(const Target& target) {
    const Pair pair(target);
    pair.a.fill(0, kBufferBytes);
    post_receive(pair.receiver, 1, pair.b.sge(0, 1));
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 2, kBufferBytes));
    post(pair.sender, {.id = 3});
    pair.b.expect(1);
    pair.b.expect_filled(0, kBufferBytes);
}

void write_with_immediate(const Target& target) {
    const Pair pair(target);
    pair.a.fill(0, 5000);
    Work write = pair.rdma(IBV_WR_RDMA_WRITE_WITH_IMM, 1, 5000);
    write.immediate = kImmediate;
    require_success(try_post_receive(pair.receiver, 2, {}), "posting a receive without a buffer");
    post(pair.sender, write);
    const ibv_wc wc = pair.b.expect(2);
    require_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM, "the opcode");
    require_equal(be32toh(wc.imm_data), kImmediate, "the immediate data");
    require_equal(wc.byte_len, 5000, "byte_len");
    pair.b.expect_filled(0, 5000);
}

void empty_write_needs_no_key(const Target& target) {
    const Pair pair(target);
    post(pair.sender, {.opcode = IBV_WR_RDMA_WRITE, .id = 1});
    pair.a.expect(1);
}

void atomics(const Target& target) {
    const Pair pair(target);
    if (pair.a.device.atomic_cap == IBV_ATOMIC_NONE) {
        throw Unsupported("the device has no atomics");
    }
    const auto apply = [&](ibv_wr_opcode opcode, uint64_t operand, uint64_t swap) {
        Work work = pair.rdma(opcode, 1, sizeof(uint64_t));
        work.operand = operand;
        work.swap = swap;
        post(pair.sender, work);
        pair.a.expect(1);
        return pair.a.word(0);
    };
    pair.b.word(0) = 40;
    require_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), 40, "the value before the addition");
    require_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 41, 7), 42, "the value at a swap that fails");
    require_equal(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 42, 7), 42, "the value at a swap that succeeds");
    require_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 7, "the value after the swap");
}

void loopback(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    side.connect(qp, side.address_of(qp));
    side.fill(0, 100);
    post_receive(qp, 1, side.sge(100, 100));
    post(qp, {.sges = {side.sge(0, 100)}, .flags = 0});
    side.expect(1);
    side.expect_filled(100, 100);
}

void narrow_operation_flags(const Target& target) {
    Side side(target);
    ibv_qp_init_attr_ex attributes{.send_cq = side.cq,
                                   .recv_cq = side.cq,
                                   .cap = side.qp_attributes(IBV_QPT_RC).cap,
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                   .pd = side.pd,
                                   .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    ibv_qp* qp = ibv_create_qp_ex(side.context, &attributes);
    if (qp == nullptr && errno == EOPNOTSUPP) {
        throw Unsupported("the device has no send_ops_flags");
    }
    side.own(qp, ibv_destroy_qp, "ibv_create_qp_ex");
    side.connect(qp, side.address_of(qp));
    post(qp, {.opcode = IBV_WR_RDMA_WRITE, .id = 1});
    side.expect(1);
}

void one_srq_for_two_senders(const Target& target) {
    Pair pair(target, {}, true);
    ibv_qp* sender = pair.a.make_qp(IBV_QPT_RC);
    ibv_qp* receiver = pair.b.make_qp(IBV_QPT_RC, pair.srq);
    pair.b.connect(receiver, pair.a.address_of(sender));
    pair.a.connect(sender, pair.b.address_of(receiver));
    post_receive(pair.srq, 1, pair.b.sge(0, 8));
    post_receive(pair.srq, 2, pair.b.sge(8, 8));
    post(pair.sender, {});
    post(sender, {});
    const ibv_wc first = await_completion(pair.b.cq);
    const ibv_wc second = await_completion(pair.b.cq);
    require(first.status == IBV_WC_SUCCESS && second.status == IBV_WC_SUCCESS, "a receive failed");
    require(std::set{first.wr_id, second.wr_id} == std::set<uint64_t>{1, 2},
            "the buffers were not used once each");
    require(std::set{first.qp_num, second.qp_num} == std::set{pair.receiver->qp_num, receiver->qp_num},
            "the completions do not name the two queue pairs");
}

}  // namespace

std::vector<Case> transfer_cases() {
    return {{"rc.sends", Weight::kReliedOn, sends},
            {"rc.empty_send_with_immediate", Weight::kReliedOn, empty_send_with_immediate},
            {"rc.scatter_and_gather", Weight::kReliedOn, scatter_and_gather},
            {"rc.inline_is_copied_at_once", Weight::kReliedOn, inline_is_copied_at_once},
            {"rc.in_posting_order", Weight::kReliedOn, in_posting_order},
            {"rc.writes_and_reads", Weight::kReliedOn, writes_and_reads},
            {"rc.send_follows_write", Weight::kReliedOn, send_follows_write},
            {"rc.write_with_immediate", Weight::kDescriptive, write_with_immediate},
            {"rc.empty_write_needs_no_key", Weight::kReliedOn, empty_write_needs_no_key},
            {"rc.atomics", Weight::kReliedOn, atomics},
            {"rc.loopback", Weight::kReliedOn, loopback},
            {"rc.narrow_operation_flags", Weight::kReliedOn, narrow_operation_flags},
            {"rc.one_srq_for_two_senders", Weight::kReliedOn, one_srq_for_two_senders}};
}

}  // namespace trunkline::conformance
