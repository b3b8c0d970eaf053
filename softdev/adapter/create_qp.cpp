// Making, opening and destroying queue pairs, and posting to their own receive queues.
#include "softdev/adapter/queue_pair.hpp"
#include "softdev/timed/pacer.hpp"

namespace softdev {
namespace {

constexpr const char* kCreateCall = "ibv_create_qp";

bool has_receives(ibv_qp_type type) {
    return type == IBV_QPT_RC || type == IBV_QPT_UD;
}

// Clears what the mask does not announce, and what the kernel ignores for the type.
ibv_qp_init_attr_ex normalised(const ibv_qp_init_attr_ex& given, const Settings& settings) {
    const auto has = [&](uint32_t field) { return (given.comp_mask & field) != 0; };
    ibv_qp_init_attr_ex wanted{.qp_context = given.qp_context, .qp_type = given.qp_type};
    if (given.qp_type == IBV_QPT_XRC_RECV) {
        wanted.xrcd = has(IBV_QP_INIT_ATTR_XRCD) ? given.xrcd : nullptr;
        return wanted;
    }
    wanted.send_cq = given.send_cq;
    // libibverbs does not pass on the receive CQ of an XRC_SEND queue pair, and pyverbs relies on that.
    wanted.recv_cq = has_receives(given.qp_type) ? given.recv_cq : nullptr;
    wanted.srq = given.srq;
    wanted.cap = given.cap;
    wanted.sq_sig_all = given.sq_sig_all;
    wanted.pd = has(IBV_QP_INIT_ATTR_PD) ? given.pd : nullptr;
    wanted.send_ops_flags =
        has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ? given.send_ops_flags : operations_of(given.qp_type, settings);
    if (given.srq != nullptr) {
        wanted.cap.max_recv_wr = 0;
        wanted.cap.max_recv_sge = 0;
    }
    return wanted;
}

const char* objection_to(const Context& home, const ibv_qp_init_attr_ex& wanted) {
    const auto is_ours = [&](const auto* object) {
        return object != nullptr && object->context == &home.context;
    };
    const Settings& settings = home.settings;
    const ibv_qp_cap& cap = wanted.cap;
    if (wanted.qp_type == IBV_QPT_XRC_RECV) {
        return is_ours(wanted.xrcd) ? nullptr : "a target needs an XRC domain of this context";
    }
    if (!is_ours(wanted.pd) || !is_ours(wanted.send_cq)) {
        return "it needs a protection domain and a send CQ of this context";
    }
    if (!has_receives(wanted.qp_type)) {
        if (wanted.srq != nullptr || cap.max_recv_wr != 0) {
            return "an XRC_SEND queue pair cannot have an SRQ or a receive depth";
        }
    } else if (!is_ours(wanted.recv_cq)) {
        return "it needs a receive CQ of this context";
    }
    if (wanted.srq != nullptr &&
        (!is_ours(wanted.srq) || static_cast<Srq*>(wanted.srq)->domain.get() != nullptr)) {
        return "its SRQ must be a plain one of this context";
    }
    if (std::max(cap.max_send_wr, cap.max_recv_wr) > settings.max_qp_wr ||
        std::max(cap.max_send_sge, cap.max_recv_sge) > settings.max_sge) {
        return "a depth or a number of entries is beyond the device's limits";
    }
    return cap.max_inline_data > settings.max_inline ? "max_inline_data is beyond the device's limit"
                                                     : nullptr;
}

void describe(QpRecord& record, const ibv_qp_init_attr_ex& wanted, const QueueRecord* own_queue) {
    record.type = wanted.qp_type;
    record.attributes = {.cap = wanted.cap};
    record.self = record.peer = {kNoPort, false};
    record.pd = wanted.pd == nullptr ? 0 : static_cast<Pd*>(wanted.pd)->serial();
    record.domain = wanted.xrcd == nullptr ? DomainName{} : static_cast<Xrcd*>(wanted.xrcd)->record.name;
    if (has_receives(wanted.qp_type)) {
        record.receive_cq = cq_of(wanted.recv_cq).index();
        record.receive_queue =
            own_queue != nullptr ? own_queue->index : static_cast<Srq*>(wanted.srq)->queue.index();
    }
}

Qp* build(Context& home, const ibv_qp_init_attr_ex& wanted) {
    const ibv_qp_cap& cap = wanted.cap;
    QpRecord* record = allocate_record(home.adapter.qps, home.process.id);
    if (record == nullptr) {
        return home.refuse_creation(ENOMEM, kCreateCall, "the adapter has no more queue pairs");
    }
    QueueRecord* queue = nullptr;
    if (has_receives(wanted.qp_type) && wanted.srq == nullptr) {
        queue = allocate_queue(home.adapter, home.process.id,
                               ReceiveRing::bytes_for(cap.max_recv_wr, cap.max_recv_sge));
        if (queue == nullptr) {
            free_record(home.adapter.qps, *record);
            return home.refuse_creation(ENOMEM, kCreateCall, "the fabric is full");
        }
        queue->pd = static_cast<Pd*>(wanted.pd)->serial();
    }
    describe(*record, wanted, queue);
    record->holders.set(slot_of(home.process.id));
    QpWord word = record->load();
    word.exists = 1;
    record->word = std::bit_cast<uint64_t>(word);
    if (wanted.qp_type == IBV_QPT_XRC_RECV) {
        count_in_fabric(SOFTDEV_TARGETS, 1);
    }
    Qp* qp = home.create<Qp>(kind_of(wanted.qp_type), *record, wanted);
    if (queue != nullptr) {
        qp->receives =
            std::make_unique<ReceiveQueue>(home, *queue, cap.max_recv_wr, cap.max_recv_sge, nullptr);
    }
    return qp;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* given) {
    const Charge charge([](const Model& model) { return model.half_connection; });
    constexpr uint32_t kKnownFields = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                                      IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const Lock lock;
    Context& home = context_of(context);
    ibv_qp_init_attr_ex wanted = normalised(*given, home.settings);
    const bool is_xrc = wanted.qp_type == IBV_QPT_XRC_SEND || wanted.qp_type == IBV_QPT_XRC_RECV;
    if (is_xrc ? !home.settings.xrc : !has_receives(wanted.qp_type)) {
        return home.refuse_creation(EOPNOTSUPP, kCreateCall, "the device has no such queue pairs");
    }
    if ((given->comp_mask & ~kKnownFields) != 0 ||
        ((given->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && given->create_flags != 0) ||
        (wanted.send_ops_flags & ~operations_of(wanted.qp_type, home.settings)) != 0) {
        return home.refuse_creation(EOPNOTSUPP, kCreateCall,
                                    "the device lacks a feature or operation asked for");
    }
    if (!home.may_create(kCreateCall)) {
        return nullptr;
    }
    if (const char* objection = objection_to(home, wanted)) {
        return home.refuse_creation(EINVAL, kCreateCall, objection);
    }
    if (home.created_qps >= home.settings.max_qp) {
        return home.refuse_creation(ENOMEM, kCreateCall, "the context has max_qp queue pairs");
    }
    wanted.cap.max_inline_data = std::min<uint64_t>(wanted.cap.max_inline_data, home.settings.granted_inline);
    const bool names_operations = (given->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
    const uint64_t bytes = qp_bytes(wanted, names_operations);
    Qp* qp = may_charge(home, bytes, kCreateCall) ? build(home, wanted) : nullptr;
    if (qp == nullptr) {
        return nullptr;
    }
    qp->charge.emplace(home.process, bytes);
    if (qp->sends && names_operations) {
        install_batch_verbs(*qp);
    }
    given->cap = wanted.cap;
    return &qp->qp_base;
}

// Loses cleanly against the target's last close.
bool become_holder(Context& home, QpRecord& target, const DomainName& domain) {
    const uint32_t slot = slot_of(home.process.id);
    const auto is_joinable = [&](QpWord word) {
        return word.exists && target.type == IBV_QPT_XRC_RECV && target.domain == domain;
    };
    const QpWord first = target.load();
    if (!is_joinable(first) || !has_living_holder(target)) {
        return false;
    }
    target.holders.set(slot);
    for (QpWord seen = target.load(); is_joinable(seen); seen = target.load()) {
        QpWord joined = seen;
        ++joined.opens;
        if (target.replace(seen, joined)) {
            return true;
        }
    }
    release_qp(home.adapter, target, slot);
    return false;
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attributes) {
    constexpr uint32_t kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    constexpr const char* kOpen = "ibv_open_qp";
    const Lock lock;
    Context& home = context_of(context);
    if (!home.settings.xrc || !home.settings.open_qp) {
        return home.refuse_creation(EOPNOTSUPP, kOpen, "the device cannot open a target");
    }
    if (!home.may_create(kOpen)) {
        return nullptr;
    }
    if ((attributes->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != kNeeded ||
        attributes->qp_type != IBV_QPT_XRC_RECV || attributes->xrcd == nullptr ||
        attributes->xrcd->context != context) {
        return home.refuse_creation(EINVAL, kOpen, "it needs a number, the type XRC_RECV and a domain");
    }
    QpRecord* target = find_record(home.adapter.qps, attributes->qp_num - kFirstQpNumber);
    if (target == nullptr ||
        !become_holder(home, *target, static_cast<Xrcd*>(attributes->xrcd)->record.name)) {
        return home.refuse_creation(EINVAL, kOpen, "the domain has no target of that number");
    }
    const bool has_context = (attributes->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0;
    const ibv_qp_init_attr_ex handle{.qp_context = has_context ? attributes->qp_context : nullptr,
                                     .xrcd = attributes->xrcd};
    return &home.create<Qp>(SOFTDEV_OPENED_TARGETS, *target, handle)->qp_base;
}

int post_recv(ibv_qp* verbs, ibv_recv_wr* request, ibv_recv_wr** rejected) {
    const Lock lock;
    Qp& qp = qp_of(verbs);
    if (!qp.receives || qp.record.load().state == IBV_QPS_RESET) {
        *rejected = request;
        return qp.home().refuse(EINVAL, "ibv_post_recv",
                                "the queue pair is in RESET, or has no receive queue");
    }
    const int error = qp.receives->post(request, rejected);
    if (qp.has_failed() && !qp.home().is_inherited()) {
        qp.receives->flush(qp.receive_cq.get(), qp.number());
    }
    return error;
}

}  // namespace

void install_qp_verbs(Context& context) {
    context.create_qp_ex = create_qp_ex;
    context.open_qp = open_qp;
    context.context.ops.post_recv = post_recv;
}

}  // namespace softdev

using namespace softdev;

ibv_qp* own::ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* given) {
    ibv_qp_init_attr_ex extended{given->qp_context, given->send_cq,      given->recv_cq,
                                 given->srq,        given->cap,          given->qp_type,
                                 given->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    ibv_qp* qp = create_qp_ex(pd->context, &extended);
    given->cap = extended.cap;
    return qp;
}

int own::ibv_destroy_qp(ibv_qp* qp) {
    return context_of(qp->context).destroy(qp_of(qp), "ibv_destroy_qp");
}
