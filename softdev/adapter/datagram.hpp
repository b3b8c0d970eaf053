// The wire of UD, where datagrams are lost, doubled and overtaken at the chosen rates. The sender learns
// of none of that, nor of a receiver that is missing or has no buffer.
#pragma once

#include "softdev/adapter/queue_pair.hpp"

namespace softdev {

Outcome send_datagram(Qp& qp, Request& request);

}  // namespace softdev
