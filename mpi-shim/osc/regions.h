/* Which exposed memory holds an address, and the attaching of memory to a dynamic window.
 *
 * An origin keeps a copy of a dynamic target's table of regions, and renews it when an address is missing.
 * The table is in order of attaching, so only its new end is read, unless a region has been removed. Its
 * version is odd while it changes. A copy could name a region that was detached and attached again, so the
 * origin sets its `has_copy` at the target, and a detach raises its `detaches`. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_REGIONS_H
#define TRUNKLINE_MPI_SHIM_OSC_REGIONS_H

#include "mpi-shim/osc/window.h"

int osc_expose(void* base, size_t length, struct osc_region* region);

/* As osc_expose, in zeroed memory that the node shares, and that osc_revoke frees. */
int osc_allocate(size_t length, struct osc_region* region);

void osc_revoke(const struct osc_region* region);

/* A range may run through regions that touch. For a write, none of them may be read-only. */
struct osc_range {
    uint64_t address;
    size_t length;
    bool is_written;
};

/* Checks the whole range, and finds the target's region in which it begins. That is valid until the next
 * wait. This call may wait itself. */
int osc_locate(struct osc_target* target, struct osc_range range, const struct osc_region** region);

bool osc_is_own(struct osc_window* window, struct osc_range range);

static inline uint64_t osc_end_of(const struct osc_region* region) {
    return region->base + region->length;
}

void osc_detach_all(struct osc_window* window);

/* Open MPI's entries, which take the lock. */
int osc_attach(ompi_win_t* win, void* base, size_t length);
int osc_detach(ompi_win_t* win, const void* base);

#endif
