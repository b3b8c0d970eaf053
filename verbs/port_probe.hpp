// Whether two ports of this host share a fabric. Their addresses cannot tell: separate InfiniBand fabrics
// usually have the same subnet prefix, and often their subnet managers have the same LID.
#pragma once

#include "verbs/port_choice.hpp"

namespace tl::verbs {

// On InfiniBand, whether a datagram from one gets to the other within `time_limit`. On Ethernet, where Linux
// would not send that over the wire, whether both are in one IP subnet. It errs only towards false.
bool share_a_fabric(const DeviceList& devices, const Candidate& one, const Candidate& other,
                    uint8_t service_level, Duration time_limit);

}  // namespace tl::verbs
