#include "softdev/mlx5/card.hpp"

#include <cstring>

namespace softdev::mlx5 {
namespace {

constexpr uint32_t kOpcodeShift = 4;
constexpr uint32_t kSolicitedBit = 1 << 1;
constexpr uint32_t kWqeOpcodeShift = 24;
constexpr uint32_t kServiceLevelShift = 24;
constexpr uint32_t kGlobalRouteShift = 28;
constexpr size_t kShortScatter = 32;

uint8_t syndrome_of(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_LOC_LEN_ERR:
            return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
        case IBV_WC_LOC_PROT_ERR:
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        case IBV_WC_WR_FLUSH_ERR:
            return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
        case IBV_WC_REM_INV_REQ_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
        case IBV_WC_REM_ACCESS_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
        case IBV_WC_REM_OP_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
        case IBV_WC_RETRY_EXC_ERR:
            return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
        default:
            return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    }
}

// With the fields that every kind has.
Cqe start_cqe(uint32_t opcode, const ibv_wc& wc, uint32_t user_index, uint16_t position) {
    Cqe cqe{};
    cqe.fields.srqn_uidx = htobe32(user_index);
    cqe.fields.sop_drop_qpn = htobe32(wc.qp_num);
    cqe.fields.wqe_counter = htobe16(position);
    cqe.fields.op_own = opcode << kOpcodeShift;
    if (wc.status != IBV_WC_SUCCESS) {
        reinterpret_cast<uint8_t*>(&cqe.fields)[offsetof(mlx5_err_cqe, syndrome)] = syndrome_of(wc.status);
    }
    return cqe;
}

Cqe send_cqe(const ibv_wc& wc, uint32_t user_index, WqeId wqe) {
    const bool failed = wc.status != IBV_WC_SUCCESS;
    Cqe cqe = start_cqe(failed ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, wc, user_index, wqe.position);
    cqe.fields.sop_drop_qpn |= htobe32(wqe.opcode << kWqeOpcodeShift);
    cqe.fields.byte_cnt = failed ? 0 : htobe32(wc.byte_len);
    return cqe;
}

Cqe receive_cqe(const Completion& completion, uint32_t user_index) {
    const ibv_wc& wc = completion.wc;
    const auto position = static_cast<uint16_t>(wc.wr_id);
    if (wc.status != IBV_WC_SUCCESS) {
        return start_cqe(MLX5_CQE_RESP_ERR, wc, user_index, position);
    }
    const bool has_immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
    const uint32_t send_opcode = has_immediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
    Cqe cqe = start_cqe(wc.opcode == IBV_WC_RECV ? send_opcode : uint32_t{MLX5_CQE_RESP_WR_IMM}, wc,
                        user_index, position);
    const uint32_t has_grh = (wc.wc_flags & IBV_WC_GRH) != 0 ? 1 : 0;
    cqe.fields.slid = htobe16(wc.slid);
    cqe.fields.flags_rqpn =
        htobe32(has_grh << kGlobalRouteShift | uint32_t{wc.sl} << kServiceLevelShift | wc.src_qp);
    cqe.fields.imm_inval_pkey = has_immediate ? wc.imm_data : htobe32(wc.pkey_index);
    cqe.fields.byte_cnt = htobe32(wc.byte_len);
    cqe.fields.op_own |= completion.solicited ? kSolicitedBit : 0;
    return cqe;
}

// A short message on an RC queue pair comes inside its CQE, and it is the driver that copies it out.
void scatter_to_cqe(Cqe& cqe, const ibv_wc& wc, uint32_t entry_bytes, const ReceiveWqes& wqes, uint64_t pd) {
    const size_t room = entry_bytes == sizeof(Cqe) ? cqe.front.size() : kShortScatter;
    if (wc.status != IBV_WC_SUCCESS || wc.opcode != IBV_WC_RECV || wc.byte_len == 0 || wc.byte_len > room) {
        return;
    }
    const bool is_short = wc.byte_len <= kShortScatter;
    std::byte* place = is_short ? reinterpret_cast<std::byte*>(&cqe.fields) : cqe.front.data();
    wqes.take_back(static_cast<uint16_t>(wc.wr_id), {place, wc.byte_len}, pd);
    cqe.fields.op_own |= is_short ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
}

template <typename Map, typename Key>
auto* find_in(Map& map, Key key) {
    const auto found = map.find(key);
    return found == map.end() ? nullptr : &found->second;
}

}  // namespace

CardCq::CardCq(Card& owner, Cq& adapters, std::byte* ring, uint32_t entries, uint32_t entry_bytes,
               __be32* doorbell)
    : card(owner), cq(adapters), cqes(adapters, ring, entries, entry_bytes, doorbell) {
    cq.hand_over_to(this);
}

void CardCq::write(const Completion& completion) {
    card.write(*this, completion);
}

bool CardQp::fetch_receives() {
    if (!is_live || !receives || !receives->fetch()) {
        return false;
    }
    if (qp.has_failed()) {
        qp.receives->flush(qp.receive_cq.get(), qp.number());
    }
    return true;
}

void CardQp::follow_state() {
    is_live = qp.record.load().state != IBV_QPS_RESET;
    if (is_live) {
        return;
    }
    sends.reset();
    if (receives) {
        receives->reset();
    }
    early_receives.clear();
    next_receive = 0;
}

bool Card::scan() {
    bool rang = false;
    // Receives come first, since a program may post one and then ask for the message.
    for (auto& [queue, srq] : srqs) {
        rang |= srq.wqes.fetch();
    }
    for (auto& [number, qp] : qps) {
        rang |= qp.fetch_receives();
    }
    for (auto& [number, qp] : qps) {
        rang |= qp.fetch_sends();
    }
    for (auto& [adapters, cq] : cqs) {
        rang |= cq.cqes.fetch_arming();
        cq.cq.deliver();
    }
    return rang;
}

void Card::write(CardCq& cq, const Completion& completion) {
    CardQp* qp = find_in(qps, completion.wc.qp_num);
    if (completion.send_queue != nullptr) {
        const auto wqe = std::bit_cast<WqeId>(completion.wc.wr_id);
        qp->sends.retire(wqe);
        cq.cqes.push(send_cqe(completion.wc, qp->user_index, wqe), completion.is_urgent());
        return;
    }
    if (CardSrq* srq = find_in(srqs, completion.receive_queue)) {
        write_receive(cq, completion, srq->srq.domain.get() != nullptr ? nullptr : qp, srq);
        return;
    }
    if (qp == nullptr || !qp->receives) {
        return;  // its SRQ is being destroyed
    }
    qp->early_receives.emplace(static_cast<uint16_t>(completion.wc.wr_id), completion);
    while (const auto next = qp->early_receives.extract(qp->next_receive)) {
        ++qp->next_receive;
        write_receive(cq, next.mapped(), qp, nullptr);
    }
}

// An XRC receive has only an SRQ, and a queue pair with a ring of its own has none.
void Card::write_receive(CardCq& cq, const Completion& completion, CardQp* qp, CardSrq* srq) {
    if (qp == nullptr && srq->srq.domain.get() == nullptr) {
        return;  // a sender that was stopped has finished it after the queue pair's end
    }
    ReceiveWqes& wqes = srq != nullptr ? srq->wqes : *qp->receives;
    Cqe cqe = receive_cqe(completion, qp != nullptr ? qp->user_index : srq->user_index);
    if (qp != nullptr && qp->scatters_to_cqe) {
        const Use<Pd>& pd = srq != nullptr ? srq->srq.protection : qp->qp.protection;
        scatter_to_cqe(cqe, completion.wc, cq.cqes.entry_bytes(), wqes, pd->serial());
    }
    wqes.retire(static_cast<uint16_t>(completion.wc.wr_id));
    cq.cqes.push(cqe, completion.is_urgent());
}

}  // namespace softdev::mlx5
