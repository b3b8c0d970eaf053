/* Waits and tests, in the table by which Open MPI lets a component replace them. Waits begin by polling the
 * endpoint alone, and so do most tests of a rapid series.
 *
 * Open MPI's own go round opal_progress, which reads a clock and calls every component, so they see a message
 * later. With threads they also hang a condition variable on each request. They take over for other
 * components' requests, for statuses, and where they could do better. */
#ifndef TRUNKLINE_MPI_SHIM_PML_WAITING_H
#define TRUNKLINE_MPI_SHIM_PML_WAITING_H

#include "mpi-shim/idling.h"

/* Returns its argument. */
static inline int pml_end_test(int error) {
    tl_mpi_set_testing(false);
    return error;
}

void pml_take_waits(void);
void pml_give_back_waits(void);

#endif
