// Unreliable datagrams, which a port does not lose on the way to itself.
#include <endian.h>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

struct Datagrams {
    explicit Datagrams(const Target& target, bool global = false)
        : a(target),
          b(target),
          sender(a.make_ready_ud_qp()),
          receiver(b.make_ready_ud_qp()),
          ah(a.make_ah(b.address_of(receiver), global)) {}

    Work send(uint64_t id, uint32_t length) const {
        return {.id = id, .sges = {a.sge(0, length)}, .ah = ah, .qp_num = receiver->qp_num};
    }

    uint32_t mtu() const { return 128U << a.port.active_mtu; }

    Side a;
    Side b;
    ibv_qp* sender;
    ibv_qp* receiver;
    ibv_ah* ah;
};

void sends(const Target& target) {
    const Datagrams ud(target);
    for (const uint32_t size : {1U, 100U, ud.mtu()}) {
        ud.a.fill(0, size);
        post_receive(ud.receiver, 1, ud.b.sge(0, kGrhBytes + size));
        Work send = ud.send(2, size);
        send.opcode = IBV_WR_SEND_WITH_IMM;
        send.immediate = size;
        post(ud.sender, send);
        ud.a.expect(2);
        const ibv_wc wc = ud.b.expect(1);
        require_equal(wc.byte_len, kGrhBytes + size, "byte_len");
        require_equal(wc.src_qp, ud.sender->qp_num, "src_qp");
        require_equal(be32toh(wc.imm_data), size, "the immediate data");
        ud.b.expect_filled(kGrhBytes, size);
    }
}

void reply_from_completion(const Target& target) {
    for (const bool global : {false, true}) {
        Datagrams ud(target, global);
        post_receive(ud.receiver, 1, ud.b.sge(0, kGrhBytes + 8));
        post(ud.sender, ud.send(2, 8));
        ud.a.expect(2);
        ibv_wc wc = ud.b.expect(1);
        require(!global || (wc.wc_flags & IBV_WC_GRH) != 0, "the completion does not announce the GRH");
        auto* header = reinterpret_cast<ibv_grh*>(ud.b.bytes(0));
        ibv_ah* back = ud.b.own(ibv_create_ah_from_wc(ud.b.pd, &wc, header, ud.b.port_number), ibv_destroy_ah,
                                "ibv_create_ah_from_wc");
        post_receive(ud.sender, 3, ud.a.sge(0, kGrhBytes));
        post(ud.receiver, {.id = 4, .ah = back, .qp_num = wc.src_qp});
        ud.b.expect(4);
        ud.a.expect(3);
    }
}

void no_buffer(const Target& target) {
    const Datagrams ud(target);
    post(ud.sender, ud.send(1, 8));
    ud.a.expect(1);
    expect_no_completion(ud.b.cq);
    post_receive(ud.receiver, 2, ud.b.sge(0, kGrhBytes + 16));
    post(ud.sender, ud.send(3, 16));
    require_equal(ud.b.expect(2).byte_len, kGrhBytes + 16, "the length of the first datagram to arrive");
}

void wrong_qkey(const Target& target) {
    const Datagrams ud(target);
    post_receive(ud.receiver, 1, ud.b.sge(0, kGrhBytes + 16));
    Work stray = ud.send(2, 8);
    ++stray.qkey;
    post(ud.sender, stray);
    post(ud.sender, ud.send(3, 16));
    ud.a.expect(2);
    require_equal(ud.b.expect(1).byte_len, kGrhBytes + 16, "the length of the first datagram to arrive");
}

void receiver_gone(const Target& target) {
    Datagrams ud(target);
    const Work send = ud.send(1, 8);
    require_success(ud.b.destroy(ud.receiver), "ibv_destroy_qp");
    post(ud.sender, send);
    ud.a.expect(1);
    require_equal(state_of(ud.sender), IBV_QPS_RTS, "the sender's state");
}

void longer_than_mtu(const Target& target) {
    const Datagrams ud(target);
    if (try_post(ud.sender, ud.send(1, ud.mtu() + 1)) == 0) {
        ud.a.expect(1, IBV_WC_LOC_LEN_ERR);
    }
}

void no_room_for_header(const Target& target) {
    const Datagrams ud(target);
    post_receive(ud.receiver, 1, ud.b.sge(0, kGrhBytes + 99));
    post(ud.sender, ud.send(2, 100));
    // On a device that drops the first in silence, this one ends the wait.
    post(ud.sender, ud.send(3, 99));
    ud.a.expect(2);
    ud.b.expect(1, IBV_WC_LOC_LEN_ERR);
}

void through_srq(const Target& target) {
    Datagrams ud(target);
    ibv_srq* srq = ud.b.make_srq();
    ud.receiver = ud.b.make_ready_ud_qp(srq);
    post_receive(srq, 1, ud.b.sge(0, kGrhBytes + 8));
    post(ud.sender, ud.send(2, 8));
    require_equal(ud.b.expect(1).qp_num, ud.receiver->qp_num, "qp_num");
}

}  // namespace

std::vector<Case> datagram_cases() {
    return {{"ud.sends", Weight::kReliedOn, sends},
            {"ud.reply_from_completion", Weight::kReliedOn, reply_from_completion},
            {"ud.no_buffer", Weight::kDescriptive, no_buffer},
            {"ud.wrong_qkey", Weight::kReliedOn, wrong_qkey},
            {"ud.receiver_gone", Weight::kReliedOn, receiver_gone},
            {"ud.longer_than_mtu", Weight::kDescriptive, longer_than_mtu},
            {"ud.no_room_for_header", Weight::kDescriptive, no_room_for_header},
            {"ud.through_srq", Weight::kDescriptive, through_srq}};
}

}  // namespace trunkline::conformance
