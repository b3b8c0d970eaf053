#include "softdev/adapter/queue_pair.hpp"

namespace softdev {
namespace {

Cq* cq_or_null(ibv_cq* cq) {
    return cq == nullptr ? nullptr : &cq_of(cq);
}

void remove(std::unordered_multimap<uint32_t, Qp*>& qps, uint32_t key, const Qp* qp) {
    const auto [first, last] = qps.equal_range(key);
    qps.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == qp; }));
}

bool has_handle_on(const Process& process, const QpRecord& record) {
    const auto [first, last] = process.qps.equal_range(news_bucket(record));
    return std::any_of(first, last, [&](const auto& entry) { return &entry.second->record == &record; });
}

}  // namespace

softdev_object kind_of(ibv_qp_type type) {
    switch (type) {
        case IBV_QPT_RC:
            return SOFTDEV_RC_QPS;
        case IBV_QPT_UD:
            return SOFTDEV_UD_QPS;
        case IBV_QPT_XRC_SEND:
            return SOFTDEV_XRC_SEND_QPS;
        default:
            return SOFTDEV_XRC_RECV_QPS;
    }
}

Qp::Qp(Context& owner, softdev_object kind, QpRecord& shared, const ibv_qp_init_attr_ex& attributes)
    : Object(owner, kind),
      ibv_qp_ex{{&owner.context, attributes.qp_context, attributes.pd, attributes.send_cq, attributes.recv_cq,
                 attributes.srq, shared.index, qp_number(shared), IBV_QPS_RESET, shared.type}},
      protection(static_cast<Pd*>(attributes.pd)),
      domain(static_cast<Xrcd*>(attributes.xrcd)),
      send_cq(cq_or_null(attributes.send_cq)),
      receive_cq(cq_or_null(attributes.recv_cq)),
      srq(static_cast<Srq*>(attributes.srq)),
      record(shared),
      signals_all(attributes.sq_sig_all != 0),
      opened_(kind == SOFTDEV_OPENED_TARGETS),
      // A new handle hears nothing of what happened before it.
      failed_(shared.load().state == IBV_QPS_ERR),
      contact_reported_(shared.load().contacted_in_rtr) {
    if (type() != IBV_QPT_XRC_RECV) {
        sends.emplace(*this, signals_all, attributes.send_ops_flags);
    }
    owner.qps.emplace(number(), this);
    owner.process.qps.emplace(news_bucket(record), this);
    owner.created_qps += opened_ ? 0 : 1;
}

Qp::~Qp() {
    Context& owner = home();
    owner.created_qps -= opened_ ? 0 : 1;
    remove(owner.process.qps, news_bucket(record), this);
    if (!has_handle_on(owner.process, record)) {
        release_qp(owner.adapter, record, slot_of(owner.process.id));
    }
    if (owner.qps.count(number()) == 1) {
        forget_traffic();
    }
    remove(owner.qps, number(), this);
}

void Qp::wait_for_senders() {
    if (!shut_out(kQpHazard, offset_of(&record))) {
        home().may_see_closed_targets = true;
    }
}

void Qp::forget_traffic() {
    wait_for_senders();
    for (Cq* cq : home().cqs) {
        cq->discard(number(), nullptr);
    }
    if (sends) {
        sends->reset();
    }
    if (receives) {
        receives->flush(nullptr, number());
    }
    failed_ = false;
    contact_reported_ = false;
}

void Qp::raise(ibv_event_type type) {
    // Linux gives a handle from ibv_open_qp no event file.
    if (!opened_) {
        home().raise(*this, {.element = {.qp = &qp_base}, .event_type = type});
    }
}

void Qp::attend() {
    const QpWord word = record.load();
    const bool contact_is_news = word.contacted_in_rtr && !contact_reported_;
    const bool failure_is_news = word.state == IBV_QPS_ERR && !failed_;
    contact_reported_ = word.contacted_in_rtr;
    failed_ = word.state == IBV_QPS_ERR;
    if (contact_is_news) {
        raise(IBV_EVENT_COMM_EST);
    }
    if (!failure_is_news) {
        return;
    }
    if (const auto cause = static_cast<Cause>(word.cause); cause == Cause::kAccess) {
        raise(IBV_EVENT_QP_ACCESS_ERR);
    } else if (cause != Cause::kNone) {
        raise(cause == Cause::kRequest ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_FATAL);
    }
    wait_for_senders();
    if (sends) {
        sends->flush();
    }
    for (Cq* cq : home().cqs) {
        cq->flush_unfinished(number());
    }
    if (receives) {
        receives->flush(receive_cq.get(), number());
    }
    // Nobody promises this event for an XRC target, so a target never raises it.
    if (srq.get() != nullptr) {
        raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

void Qp::halt_sends() {
    halt_is_known = false;
    for (QpWord seen = record.load(); seen.state == IBV_QPS_RTS; seen = record.load()) {
        QpWord halted = seen;
        halted.state = IBV_QPS_SQE;
        record.replace(seen, halted);
    }
    if (sends) {
        sends->flush();
    }
}

void Qp::fail(Cause cause) {
    fail_qp(record, record.load().epoch, cause);
    attend();
}

}  // namespace softdev
