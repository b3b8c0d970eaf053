/* Tells a blocking wait from a program that polls, since only the first may grow the unexpected budget.
 *
 * Both drive the same opal_progress, and Open MPI has no hook for many of its waits, such as those of
 * MPI_Comm_dup and MPI_Buffer_detach. So an idle thread looks at its own stack, which costs the calls
 * nothing. */
#ifndef TRUNKLINE_MPI_SHIM_BLOCKING_H
#define TRUNKLINE_MPI_SHIM_BLOCKING_H

#include <stdbool.h>

/* For a thread that has polled in vain. It takes some microseconds. */
bool tl_mpi_is_blocked(void);

#endif
