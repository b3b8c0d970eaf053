/* Carries out the orders that reach this process's windows, while it is inside MPI.
 *
 * The library runs one handler at a time, and in each sender's order. That alone makes accumulates atomic and
 * ordered. Only integers need more, since the library's atomics may meet them from another thread. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_EXECUTOR_H
#define TRUNKLINE_MPI_SHIM_OSC_EXECUTOR_H

#include <trunkline/trunkline.h>

/* The handler of the orders' context. */
void osc_execute(void* state, const tl_message* message, const void* data);

#endif
