// Stands between the library and a real iWARP device, and fails the test when a post breaks a rule that
// hardware enforces and siw does not, or promises a buffer that is not posted. It can also make the device's
// receive queues small.
#pragma once

#include <cstdint>

namespace test::trace {

struct Totals {
    uint64_t accepted = 0;  // connections on which the accepting side has posted
    uint64_t writes = 0;
    uint64_t reads = 0;
    uint32_t deepest_srq = 0;
};

// For devices opened from now on. 0 is the device's own.
void reset(int srq_depth = 0);

Totals totals();

// Puts every connected queue pair of this process into the error state.
void break_connections();

}  // namespace test::trace
