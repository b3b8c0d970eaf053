/* Locks, which are control words that origins change by atomics.
 *
 * In a target's `lock`, the lower half counts those who hold it shared or wait to, and the upper marks an
 * exclusive holder. MPI_Win_lock_all takes none of these: taken one by one, in any order, they would deadlock
 * with a process that takes several exclusively. Instead the `gate` of rank 0 counts its holders in the lower
 * half, and the exclusive locks on all targets in the upper. Each kind keeps the other out.
 *
 * As with Open MPI's own components, a shared lock never waits for an exclusive one that is only wanted:
 * holders of shared locks may be waiting for each other. So nobody waits while counted in the gate. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_LOCKS_H
#define TRUNKLINE_MPI_SHIM_OSC_LOCKS_H

#include "mpi-shim/osc/window.h"

int osc_acquire(struct osc_target* target, enum osc_hold hold);
int osc_acquire_all(struct osc_window* window);

/* These do not wait for others to hear of it. */
int osc_release(struct osc_target* target);
int osc_release_all(struct osc_window* window);

/* Whether an epoch allows an access. */
int osc_admit(const struct osc_target* target);

#endif
