// The wire of RC and XRC. The sender plays both adapters: it makes the responder's checks and moves the
// bytes itself, so a responder that is busy or stopped still answers, as it does with hardware.
#pragma once

#include "softdev/adapter/queue_pair.hpp"

namespace softdev {

// One attempt. A write or a read may take several, and lands from its end to its start.
Outcome transmit(Qp& qp, Request& request);

// Leaves behind what a connection that is lost in mid-request would.
void transmit_in_part(Qp& qp, Request& request);

// Fails the queue pair at the other end, if that is still connected to this one.
void fail_responder(Qp& qp);

}  // namespace softdev
