/* A target's lock, which is one control word that origins change by atomics.
 *
 * The lower half counts those who hold it shared or wait to, and the upper marks an exclusive holder. As with
 * Open MPI's own components, a shared lock never waits for an exclusive one that is only wanted: holders of
 * shared locks may be waiting for each other. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_LOCKS_H
#define TRUNKLINE_MPI_SHIM_OSC_LOCKS_H

#include "mpi-shim/osc/window.h"

int osc_acquire(struct osc_target* target, enum osc_hold hold);

/* Does not wait for the target to hear of it. */
int osc_release(struct osc_target* target);

/* Whether an epoch allows an access. MPI_Win_lock_all takes a target's lock here, when it is first needed. */
int osc_admit(struct osc_target* target);

#endif
