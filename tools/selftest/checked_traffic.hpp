// What two endpoints of a self-test send each other: messages of every protocol, a get, atomics and a put.
#pragma once

#include "tools/job/participant.hpp"

namespace trunkline::tools::selftest {

// Both sides call it together. Throws if an operation fails, or a byte is wrong.
void run_checked_traffic(Participant& member, uint32_t peer);

}  // namespace trunkline::tools::selftest
