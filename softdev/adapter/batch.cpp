// The ibv_wr_* interface. It gathers ordinary requests, and ibv_wr_complete posts all of them or none.
#include "softdev/adapter/queue_pair.hpp"

namespace softdev {
namespace {

std::vector<Batch::Entry>& entries_of(ibv_qp_ex* qp) {
    return static_cast<Qp*>(qp)->batch->entries;
}

ibv_send_wr& begin(ibv_qp_ex* qp, ibv_wr_opcode opcode) {
    ibv_send_wr& request = entries_of(qp).emplace_back().request;
    request.wr_id = qp->wr_id;
    request.opcode = opcode;
    request.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
    return request;
}

ibv_send_wr& begin_rdma(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t rkey, uint64_t address) {
    ibv_send_wr& request = begin(qp, opcode);
    request.wr.rdma = {address, rkey};
    return request;
}

void set_sge_list(ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    entries_of(qp).back().sges.assign(sges, sges + count);
}

void set_inline_data_list(ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    Batch::Entry& entry = entries_of(qp).back();
    for (const ibv_data_buf& buffer : std::span(buffers, count)) {
        const auto* bytes = static_cast<const char*>(buffer.addr);
        entry.inline_data.insert(entry.inline_data.end(), bytes, bytes + buffer.length);
    }
    entry.request.send_flags |= IBV_SEND_INLINE;
    entry.sges = {{reinterpret_cast<uintptr_t>(entry.inline_data.data()),
                   static_cast<uint32_t>(entry.inline_data.size()), 0}};
}

int complete(ibv_qp_ex* qp) {
    const Lock lock;
    SendQueue& queue = *static_cast<Qp*>(qp)->sends;
    std::vector<Batch::Entry>& entries = entries_of(qp);
    for (size_t index = 0; index < entries.size(); ++index) {
        ibv_send_wr& request = entries[index].request;
        request.sg_list = entries[index].sges.data();
        request.num_sge = static_cast<int>(entries[index].sges.size());
        request.next = index + 1 < entries.size() ? &entries[index + 1].request : nullptr;
        if (const int error = queue.check(request, index)) {
            return error;
        }
    }
    ibv_send_wr* rejected = nullptr;
    return entries.empty() ? 0 : queue.post(&entries.front().request, &rejected);
}

}  // namespace

void install_batch_verbs(Qp& target) {
    target.batch = std::make_unique<Batch>();
    target.wr_start = [](ibv_qp_ex* qp) { entries_of(qp).clear(); };
    target.wr_abort = target.wr_start;
    target.wr_complete = complete;
    target.wr_send = [](ibv_qp_ex* qp) { begin(qp, IBV_WR_SEND); };
    target.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) { begin(qp, IBV_WR_SEND_WITH_IMM).imm_data = data; };
    target.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
        begin_rdma(qp, IBV_WR_RDMA_READ, rkey, address);
    };
    target.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
        begin_rdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
    };
    target.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 data) {
        begin_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = data;
    };
    target.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                                  uint64_t swap) {
        begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
    };
    target.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
        begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, rkey};
    };
    target.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
        entries_of(qp).back().request.wr.ud = {ah, qpn, qkey};
    };
    target.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) {
        entries_of(qp).back().request.qp_type.xrc.remote_srqn = number;
    };
    target.wr_set_sge_list = set_sge_list;
    target.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
        const ibv_sge sge{address, length, lkey};
        set_sge_list(qp, 1, &sge);
    };
    target.wr_set_inline_data_list = set_inline_data_list;
    target.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
        const ibv_data_buf buffer{address, length};
        set_inline_data_list(qp, 1, &buffer);
    };
}

}  // namespace softdev

ibv_qp_ex* softdev::own::ibv_qp_to_qp_ex(ibv_qp* verbs) {
    softdev::Qp& qp = softdev::qp_of(verbs);
    return qp.batch ? &qp : nullptr;
}
