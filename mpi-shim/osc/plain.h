/* The commonest accesses, without the records of the general way: a put or get of the same contiguous type at
 * both ends, and an atomic on one word, with no request and in a window that is not dynamic.
 *
 * Each takes the lock. It returns false, having done nothing, for any other access, and for one that is wrong
 * or would have to wait. An error of the library's comes from the next synchronisation. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_PLAIN_H
#define TRUNKLINE_MPI_SHIM_OSC_PLAIN_H

#include "mpi-shim/buffer.h"
#include "mpi-shim/osc/window.h"

/* The target has the same count and type. */
bool osc_put_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement, struct tl_mpi_buffer source);
bool osc_get_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement, struct tl_mpi_buffer result);

/* An accumulate on one element. `expected` is null unless it compares, and `result` unless it fetches. */
struct osc_word_access {
    ompi_datatype_t* type;
    MPI_Op op;
    const void* source;
    const void* expected;
    void* result;
};

bool osc_accumulate_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement,
                            const struct osc_word_access* access);

#endif
