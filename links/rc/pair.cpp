#include "links/rc/pair.hpp"

namespace tl::rc {

RcPair::RcPair(srq::ConnectionParts& parts, srq::Member& partner, verbs::Qp made) noexcept
    : Connection(std::move(made)), parts_(parts), partner_(partner) {
    qp->qp_context = &flushed_;
}

RcPair::~RcPair() {
    parts_.context.host.counters().incoming.subtract(accepted_ ? 1 : 0);
}

void RcPair::accept() noexcept {
    parts_.context.host.counters().incoming.add(std::exchange(accepted_, true) ? 0 : 1);
}

// Every request changes it, and every frame that the pair may have brought.
uint32_t RcPair::uses() const noexcept {
    return lane->tail + (accepted_ ? static_cast<uint32_t>(partner_.route->next_in) : 0);
}

bool RcPair::take_leave() noexcept {
    if (!serves_far_side() || asked_to_leave || leave_ticks_ > 2 * parts_.context.policy.handshake_turn()) {
        return true;
    }
    if (!std::exchange(leave_sent_, true)) {
        parts_.context.adapter.send_control(*partner_.route,
                                            {.kind = network::ControlKind::leave, .other = far});
    }
    return false;
}

void RcPair::on_tick() noexcept {
    if (std::exchange(leave_sent_, false) || leave_ticks_ != 0) {
        ++leave_ticks_;
    }
}

// A partner that is a member hears of it as one.
void RcPair::on_closed() noexcept {
    if (members.empty()) {
        parts_.handshaker.release(partner_, own);
    }
}

}  // namespace tl::rc
