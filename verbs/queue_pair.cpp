#include "verbs/queue_pair.hpp"

#include <algorithm>

namespace tl::verbs {
namespace {

constexpr uint32_t kPsnMask = (1U << 24) - 1;
constexpr uint8_t kRnrTimer = 8;  // 0.16 ms
constexpr uint8_t kRetryForEver = 7;

constexpr int kPathMask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int kResponderMask = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRequesterMask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

uint64_t operations_of(const Port& port, ibv_qp_type type) noexcept {
    uint64_t operations = IBV_QP_EX_WITH_SEND;
    if (port.address().fabric != Fabric::iwarp) {
        operations |= IBV_QP_EX_WITH_SEND_WITH_IMM;
    }
    if (type != IBV_QPT_UD) {
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
        if (port.capabilities().atomics) {
            operations |= IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
        }
    }
    return operations;
}

Qp create(const Port& port, ibv_qp_type type, const SendQueue& send, const ReceiveQueue& receive,
          void* cookie = nullptr) noexcept {
    ibv_qp_init_attr_ex attributes{};
    attributes.qp_context = cookie;
    attributes.qp_type = type;
    attributes.send_cq = send.cq;
    attributes.recv_cq = receive.cq;
    attributes.srq = receive.srq;
    attributes.cap.max_send_wr = send.depth;
    attributes.cap.max_send_sge = send.pieces;
    attributes.cap.max_inline_data = send.inline_size;
    attributes.cap.max_recv_wr = receive.depth;
    attributes.cap.max_recv_sge = receive.depth == 0 ? 0 : receive.pieces;
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.pd = port.queue_pd();
    if (port.capabilities().narrow_send_queues) {
        attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags = operations_of(port, type);
    }
    Qp qp(ibv_create_qp_ex(port.context(), &attributes));
    if (qp && send.granted_inline != nullptr) {
        *send.granted_inline = attributes.cap.max_inline_data;
    } else if (qp && attributes.cap.max_inline_data < send.inline_size) {
        return Qp::failure(EINVAL);
    }
    return qp;
}

int change(ibv_qp* qp, ibv_qp_attr attributes, int mask) noexcept {
    return ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
}

int initialise(const Port& port, ibv_qp* qp, ibv_qp_attr attributes, int mask) noexcept {
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = port.choice().pkey_index;
    attributes.port_num = port.choice().facts.number;
    return change(qp, attributes, mask | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
}

Qp initialised(const Port& port, Qp qp, const ibv_qp_attr& access) noexcept {
    const int error = qp ? initialise(port, qp.get(), access, IBV_QP_ACCESS_FLAGS) : 0;
    return error == 0 ? std::move(qp) : Qp::failure(error);
}

int start_ud_qp(const Port& port, ibv_qp* qp, uint32_t qkey) noexcept {
    int error = initialise(port, qp, {.qkey = qkey}, IBV_QP_QKEY);
    error = error != 0 ? error : change(qp, {.qp_state = IBV_QPS_RTR}, 0);
    return error != 0 ? error : change(qp, {.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);
}

ibv_qp_attr remote_access(const Port& port) noexcept {
    const unsigned atomics = port.capabilities().atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0;
    return {.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomics};
}

}  // namespace

Qp make_rc_qp(const Port& port, const SendQueue& send, ibv_cq* receive_cq, ibv_srq* srq) noexcept {
    Qp qp = create(port, IBV_QPT_RC, send, {.cq = receive_cq, .srq = srq});
    if (port.address().fabric == Fabric::iwarp) {
        return qp;
    }
    return initialised(port, std::move(qp), remote_access(port));
}

Qp make_xrc_sender(const Port& port, const SendQueue& send) noexcept {
    return initialised(port, create(port, IBV_QPT_XRC_SEND, send, {}), {});
}

Qp make_xrc_target(const Port& port, ibv_xrcd* domain) noexcept {
    ibv_qp_init_attr_ex attributes{};
    attributes.qp_type = IBV_QPT_XRC_RECV;
    attributes.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attributes.xrcd = domain;
    Qp target(ibv_create_qp_ex(port.context(), &attributes));
    return initialised(port, std::move(target), remote_access(port));
}

Qp make_ud_qp(const Port& port, const SendQueue& send, const ReceiveQueue& receive, uint32_t qkey,
              void* cookie) noexcept {
    Qp qp = create(port, IBV_QPT_UD, send, receive, cookie);
    const int error = qp ? start_ud_qp(port, qp.get(), qkey) : 0;
    return error == 0 ? std::move(qp) : Qp::failure(error);
}

// Unless the state is named, mlx5 goes by the one that it has cached, which is still RTS.
int resume_ud_qp(ibv_qp* qp) noexcept {
    return change(qp, {.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE}, IBV_QP_CUR_STATE);
}

int restart_ud_qp(const Port& port, ibv_qp* qp, uint32_t qkey) noexcept {
    const int error = change(qp, {.qp_state = IBV_QPS_RESET}, 0);
    return error != 0 ? error : start_ud_qp(port, qp, qkey);
}

int connect(const Port& port, ibv_qp* qp, const FarEnd& far, uint32_t own_first_psn) noexcept {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTR;
    attributes.ah_attr = port.path_to(far.port, qp->qp_num, far.qp_number);
    attributes.path_mtu = static_cast<ibv_mtu>(path_mtu(port.address(), far.port));
    attributes.dest_qp_num = far.qp_number;
    attributes.rq_psn = far.first_psn & kPsnMask;
    attributes.max_dest_rd_atomic = port.address().reads_served;
    attributes.min_rnr_timer = kRnrTimer;
    const int responder = qp->qp_type == IBV_QPT_XRC_SEND ? 0 : kResponderMask;
    const int error = ibv_modify_qp(qp, &attributes, kPathMask | responder);
    if (error != 0 || qp->qp_type == IBV_QPT_XRC_RECV) {
        return error;
    }
    attributes.qp_state = IBV_QPS_RTS;
    attributes.timeout = port.path_settings().timeout;
    attributes.retry_cnt = port.path_settings().retries;
    attributes.rnr_retry = kRetryForEver;
    attributes.sq_psn = own_first_psn & kPsnMask;
    attributes.max_rd_atomic = std::min(port.capabilities().reads_started, far.port.reads_served);
    return ibv_modify_qp(qp, &attributes, kRequesterMask);
}

int break_qp(ibv_qp* qp) noexcept {
    return change(qp, {.qp_state = IBV_QPS_ERR}, 0);
}

}  // namespace tl::verbs
