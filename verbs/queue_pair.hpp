// Queue pairs of each type, and their changes of state with exactly the attributes that each one takes.
// Only a request with IBV_SEND_SIGNALED completes.
#pragma once

#include "verbs/port.hpp"

namespace tl::verbs {

using Qp = Handle<ibv_qp, ibv_destroy_qp>;

struct SendQueue {
    ibv_cq* cq = nullptr;
    uint32_t depth = 0;
    uint32_t inline_size = 0;  // at most Capabilities::max_inline
    uint32_t pieces = 1;       // scatter-gather entries of one request

    // A device may grant less inline data than was asked for. That counts as EINVAL, unless it can be told
    // here.
    uint32_t* granted_inline = nullptr;
};

// Either an SRQ or a depth of its own.
struct ReceiveQueue {
    ibv_cq* cq = nullptr;
    ibv_srq* srq = nullptr;
    uint32_t depth = 0;
    uint32_t pieces = 1;
};

// These three come in the INIT state, except on iWARP, where the connection manager sets the state.
Qp make_rc_qp(const Port& port, const SendQueue& send, ibv_cq* receive_cq, ibv_srq* srq) noexcept;
Qp make_xrc_sender(const Port& port, const SendQueue& send) noexcept;
Qp make_xrc_target(const Port& port, ibv_xrcd* domain) noexcept;

// Ready to send and receive. The key's top bit must be clear: such keys are the kernel's. `cookie` comes back
// in events.
Qp make_ud_qp(const Port& port, const SendQueue& send, const ReceiveQueue& receive, uint32_t qkey,
              void* cookie = nullptr) noexcept;

struct FarEnd {
    PortAddress port;
    uint32_t qp_number = 0;
    uint32_t first_psn = 0;  // the packet sequence number that it starts sending with; 24 bits count
};

// Each of these returns 0 or errno.

// From SQE, where a failed send leaves it, to ready.
int resume_ud_qp(ibv_qp* qp) noexcept;

// From any state to ready. Its unpolled completions may be dropped.
int restart_ud_qp(const Port& port, ibv_qp* qp, uint32_t qkey) noexcept;

// From INIT to working order. A send that finds no buffer is retried for ever, on a short timer.
int connect(const Port& port, ibv_qp* qp, const FarEnd& far, uint32_t own_first_psn) noexcept;

// Stops its traffic. What was posted completes as flushed.
int break_qp(ibv_qp* qp) noexcept;

}  // namespace tl::verbs
