// ibv_create_cq_ex and its polling interface, over the ordinary poll.
#include "softdev/adapter/completion_queue.hpp"

namespace softdev {
namespace {

int next_poll(ibv_cq_ex* extended) {
    Cq& cq = *static_cast<Cq*>(extended);
    const int count = cq.poll(1, &cq.current);
    if (count <= 0) {
        return count == 0 ? ENOENT : -count;
    }
    cq.wr_id = cq.current.wr_id;
    cq.status = cq.current.status;
    return 0;
}

template <auto kField, typename Result>
void read_as(Result (*&reader)(ibv_cq_ex*)) {
    reader = [](ibv_cq_ex* cq) -> Result { return static_cast<Cq*>(cq)->current.*kField; };
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
    Context& home = context_of(context);
    const uint32_t flags = (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attributes->flags : 0;
    if ((attributes->wc_flags & ~uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
        (attributes->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
        (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0) {
        return home.refuse_creation(EOPNOTSUPP, "ibv_create_cq_ex", "only the standard fields are supported");
    }
    Cq* cq = create_cq(home, static_cast<int>(attributes->cqe), attributes->cq_context, attributes->channel,
                       static_cast<int>(attributes->comp_vector));
    if (cq == nullptr) {
        return nullptr;
    }
    cq->start_poll = [](ibv_cq_ex* extended, ibv_poll_cq_attr* how) {
        return how->comp_mask != 0 ? EINVAL : next_poll(extended);
    };
    cq->next_poll = next_poll;
    cq->end_poll = [](ibv_cq_ex*) {};
    cq->read_imm_data = [](ibv_cq_ex* extended) { return static_cast<Cq*>(extended)->current.imm_data; };
    read_as<&ibv_wc::opcode>(cq->read_opcode);
    read_as<&ibv_wc::vendor_err>(cq->read_vendor_err);
    read_as<&ibv_wc::byte_len>(cq->read_byte_len);
    read_as<&ibv_wc::qp_num>(cq->read_qp_num);
    read_as<&ibv_wc::src_qp>(cq->read_src_qp);
    read_as<&ibv_wc::wc_flags>(cq->read_wc_flags);
    read_as<&ibv_wc::slid>(cq->read_slid);
    read_as<&ibv_wc::sl>(cq->read_sl);
    read_as<&ibv_wc::dlid_path_bits>(cq->read_dlid_path_bits);
    return cq;
}

}  // namespace

void install_extended_cq_verbs(Context& context) {
    context.create_cq_ex = create_cq_ex;
}

}  // namespace softdev
