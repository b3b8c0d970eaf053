// Clears up after dead processes, as the kernel would. Their objects stop answering at the moment of
// death, without this; it frees their numbers and memory, and returns a receive that one died holding.
#pragma once

#include "softdev/fabric/layout.hpp"

namespace softdev {

// Call outside any Access. If a reaper dies at its work, the next caller finishes it.
void reap_the_dead(ProcessId self);

}  // namespace softdev
