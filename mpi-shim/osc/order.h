/* The messages between an origin and a target's executor.
 *
 * An order is a header, its runs, the operands unless the op is MPI_NO_OP, and then the expected value of a
 * compare-and-swap. It covers whole elements, and needs no other order: no datatype travels, and nothing is
 * kept between two. The reply has the order's tag. It is a header, and the earlier values if they are wanted.
 */
#ifndef TRUNKLINE_MPI_SHIM_OSC_ORDER_H
#define TRUNKLINE_MPI_SHIM_OSC_ORDER_H

#include "mpi-shim/open_mpi.h"

enum { kOscOrderBytesMax = 48 * 1024, kOscOrderRunsMax = 640 };

enum { kOscFetches = 1, kOscCompares = 2, kOscOnIntegers = 4 };

static const MPI_Op kOscOps[] = {MPI_SUM,  MPI_REPLACE, MPI_NO_OP,  MPI_MAX,   MPI_MIN,
                                 MPI_PROD, MPI_LAND,    MPI_BAND,   MPI_LOR,   MPI_BOR,
                                 MPI_LXOR, MPI_BXOR,    MPI_MAXLOC, MPI_MINLOC};
enum { kOscOpCount = sizeof kOscOps / sizeof(MPI_Op) };

/* kOscOpCount for one that is not predefined. */
static inline uint32_t osc_number_of(MPI_Op op) {
    uint32_t number = 0;
    while (number < kOscOpCount && kOscOps[number] != op) {
        ++number;
    }
    return number;
}

struct osc_order {
    int32_t window_id;
    uint32_t op;
    int32_t element; /* its Fortran handle, which is the same everywhere */
    uint32_t flags;
    uint32_t run_count;
    uint32_t length; /* of the pieces together */
    uint64_t ticket; /* 0 unless the origin may take the order back */
    uint64_t origin; /* its rank in the window, if there is a ticket */
};

/* Pieces of one length, evenly spaced. */
struct osc_run {
    uint64_t address;
    uint64_t stride; /* may wrap around */
    uint32_t length;
    uint32_t count;
};

static inline uint64_t osc_address_in(const struct osc_run* run, uint32_t piece) {
    return run->address + piece * run->stride;
}

enum { kOscWithdrawn = -1 };

struct osc_reply {
    int64_t error; /* an MPI error class, or kOscWithdrawn */
};

_Static_assert(sizeof(struct osc_order) == 40 && sizeof(struct osc_run) == 24, "they keep operands aligned");

#endif
