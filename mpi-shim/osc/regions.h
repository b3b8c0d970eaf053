/* Which exposed memory holds an address, and the attaching of memory to a dynamic window.
 *
 * An origin keeps a copy of a dynamic target's table of regions, and reads it anew when an address is
 * missing. The table's version is odd while it changes. A copy could name a region that was detached and
 * attached again, so the origin sets its `has_copy` at the target, and a detach raises its `detaches`.
 */
#ifndef TRUNKLINE_MPI_SHIM_OSC_REGIONS_H
#define TRUNKLINE_MPI_SHIM_OSC_REGIONS_H

#include "mpi-shim/osc/window.h"

int osc_expose(void* base, size_t length, struct osc_region* region);
void osc_revoke(const struct osc_region* region);

/* The target's region that holds the range. It is valid until the next wait. This call may wait itself. */
int osc_locate(struct osc_target* target, uint64_t address, size_t length, const struct osc_region** region);

bool osc_is_own(const struct osc_window* window, uint64_t address, size_t length);

void osc_detach_all(struct osc_window* window);

/* Open MPI's entries, which take the lock. */
int osc_attach(ompi_win_t* win, void* base, size_t length);
int osc_detach(ompi_win_t* win, const void* base);

#endif
