// The states of a queue pair and their masks.
#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

// Makes one step, after seeing it refused without each of its bits in turn, and with a bit too many.
void step_strictly(const Side& side, ibv_qp* qp, ibv_qp_state state, int mask, int surplus) {
    ibv_qp_attr attributes = side.attributes_for(state, side.address_of(qp));
    const std::string step = "the step to state " + std::to_string(state);
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
        if ((mask & bit) != 0) {
            require_refusal(ibv_modify_qp(qp, &attributes, mask & ~bit),
                            step + " without bit " + std::to_string(bit));
        }
    }
    require_refusal(ibv_modify_qp(qp, &attributes, mask | surplus), step + " with a surplus bit");
    require_success(ibv_modify_qp(qp, &attributes, mask), step);
    require_equal(state_of(qp), state, "the state");
}

void rc_masks(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    step_strictly(side, qp, IBV_QPS_INIT, kInitMask, IBV_QP_QKEY);
    step_strictly(side, qp, IBV_QPS_RTR, kRtrMask, IBV_QP_TIMEOUT);
    step_strictly(side, qp, IBV_QPS_RTS, kRtsMask, IBV_QP_PATH_MTU);
}

void ud_masks(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_UD);
    step_strictly(side, qp, IBV_QPS_INIT, (kInitMask & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY,
                  IBV_QP_ACCESS_FLAGS);
    step_strictly(side, qp, IBV_QPS_RTR, IBV_QP_STATE, IBV_QP_RQ_PSN);
    step_strictly(side, qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN, IBV_QP_TIMEOUT);
}

void xrc_masks(const Target& target) {
    Side side(target);
    ibv_qp* receiver = side.make_target(side.open_domain(-1));
    step_strictly(side, receiver, IBV_QPS_INIT, kInitMask, IBV_QP_QKEY);
    step_strictly(side, receiver, IBV_QPS_RTR, kRtrMask, IBV_QP_TIMEOUT);
    step_strictly(side, receiver, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN,
                  IBV_QP_PATH_MTU);
    ibv_qp* sender = side.make_qp(IBV_QPT_XRC_SEND);
    step_strictly(side, sender, IBV_QPS_INIT, kInitMask, IBV_QP_QKEY);
    step_strictly(side, sender, IBV_QPS_RTR, kPathMask, IBV_QP_TIMEOUT);
    step_strictly(side, sender, IBV_QPS_RTS, kRtsMask, IBV_QP_PATH_MTU);
}

void xrc_takes_rc_masks(const Target& target) {
    Side side(target);
    for (ibv_qp* qp : {side.make_target(side.open_domain(-1)), side.make_qp(IBV_QPT_XRC_SEND)}) {
        for (const auto& [state, mask] :
             {std::pair{IBV_QPS_INIT, kInitMask}, {IBV_QPS_RTR, kRtrMask}, {IBV_QPS_RTS, kRtsMask}}) {
            ibv_qp_attr attributes = side.attributes_for(state, side.address_of(qp));
            require_success(ibv_modify_qp(qp, &attributes, mask), "a step with RC's mask");
        }
    }
}

void no_skipping(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    ibv_qp_attr attributes = side.attributes_for(IBV_QPS_RTR, side.address_of(qp));
    require_refusal(ibv_modify_qp(qp, &attributes, kRtrMask), "RESET to RTR");
    attributes.qp_state = IBV_QPS_ERR;
    require_refusal(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), "RESET to ERR");
    side.connect(qp, side.address_of(qp));
    move_to(qp, IBV_QPS_ERR);
    attributes.qp_state = IBV_QPS_RTS;
    require_refusal(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), "ERR to RTS");
}

void send_in_reset(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    require_refusal(try_post(qp, {.sges = {side.sge(0, 1)}}), "a send in RESET");
}

void bad_attributes(const Target& target) {
    Side side(target);
    ibv_qp* qp = side.make_qp(IBV_QPT_RC);
    const ibv_qp_attr good = side.attributes_for(IBV_QPS_INIT, side.address_of(qp));
    ibv_qp_attr attributes = good;
    attributes.port_num = side.device.phys_port_cnt + 1;
    require_refusal(ibv_modify_qp(qp, &attributes, kInitMask), "a port that does not exist");
    attributes = good;
    require_success(ibv_modify_qp(qp, &attributes, kInitMask), "moving to INIT");
    attributes.qp_state = IBV_QPS_RTR;
    attributes.ah_attr = side.route_to(side.address_of(qp), true);
    attributes.ah_attr.grh.sgid_index = UINT8_MAX;
    require_refusal(ibv_modify_qp(qp, &attributes, kRtrMask), "a GID that does not exist");
    if (side.port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        attributes.ah_attr.is_global = 0;
        require_refusal(ibv_modify_qp(qp, &attributes, kRtrMask), "RoCE without a global route");
    }
}

void query(const Target& target) {
    const Tuning tuning;
    const Pair pair(target, tuning);
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    require_success(
        ibv_query_qp(pair.sender, &attributes, kInitMask | kRtrMask | kRtsMask | IBV_QP_CAP, &creation),
        "ibv_query_qp");
    require_equal(attributes.dest_qp_num, pair.receiver->qp_num, "dest_qp_num");
    require_equal(attributes.path_mtu, pair.a.port.active_mtu, "path_mtu");
    require_equal(attributes.rnr_retry, tuning.rnr_retry, "rnr_retry");
    require(attributes.cap.max_send_wr >= kQueueDepth, "the send queue is shallower than asked for");
}

void reuse_after_reset(const Target& target) {
    Pair pair(target);
    for (uint64_t round = 1; round <= 2; ++round) {
        post_receive(pair.receiver, round, pair.b.sge(0, 1));
        post(pair.sender, {.id = round, .sges = {pair.a.sge(0, 1)}});
        pair.a.expect(round);
        pair.b.expect(round);
        for (ibv_qp* qp : {pair.sender, pair.receiver}) {
            move_to(qp, IBV_QPS_ERR);
            move_to(qp, IBV_QPS_RESET);
        }
        pair.b.connect(pair.receiver, pair.a.address_of(pair.sender), {.psn = 7});
        pair.a.connect(pair.sender, pair.b.address_of(pair.receiver), {.psn = 7});
    }
}

void objects_in_use(const Target& target) {
    Pair pair(target, {}, true);
    require_equal(pair.b.destroy(pair.b.pd), EBUSY, "the result of freeing a PD in use");
    require_equal(pair.b.destroy(pair.b.cq), EBUSY, "the result of destroying a CQ in use");
    require_equal(pair.b.destroy(pair.srq), EBUSY, "the result of destroying an SRQ in use");
    require_equal(pair.b.destroy(pair.b.channel), EBUSY, "the result of destroying a channel in use");
}

}  // namespace

std::vector<Case> state_cases() {
    return {{"state.rc_masks", Weight::kReliedOn, rc_masks},
            {"state.ud_masks", Weight::kReliedOn, ud_masks},
            {"state.xrc_masks", Weight::kDescriptive, xrc_masks},
            {"state.xrc_takes_rc_masks", Weight::kDescriptive, xrc_takes_rc_masks},
            {"state.no_skipping", Weight::kDescriptive, no_skipping},
            {"state.send_in_reset", Weight::kDescriptive, send_in_reset},
            {"state.bad_attributes", Weight::kDescriptive, bad_attributes},
            {"state.query", Weight::kReliedOn, query},
            {"state.reuse_after_reset", Weight::kDescriptive, reuse_after_reset},
            {"state.objects_in_use", Weight::kDescriptive, objects_in_use}};
}

}  // namespace trunkline::conformance
