/* One put, get or accumulate, and the three ways in which it can travel. The first two need no call by the
 * target. Each returns an error that it finds at once, and leaves later ones to the transfers. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_ACCESS_H
#define TRUNKLINE_MPI_SHIM_OSC_ACCESS_H

#include "mpi-shim/osc/layout.h"
#include "mpi-shim/osc/regions.h"
#include "mpi-shim/osc/transfers.h"

struct osc_access {
    struct osc_target* target;
    struct osc_call* call;
    struct tl_mpi_buffer place; /* at the target */
    size_t length;              /* never 0 */
    MPI_Op op;                  /* a put is MPI_REPLACE, and a get MPI_NO_OP */
    bool fetches;
    ompi_datatype_t* element; /* null for a put or get */
    const void* expected;     /* null unless it is a compare-and-swap */
    size_t done;
};

static inline struct osc_range osc_range_of(const struct osc_access* access, struct osc_piece piece) {
    return (struct osc_range){piece.address, piece.length, access->op != MPI_NO_OP};
}

/* Whether an accumulate that fetches returns with its result.
 *
 * osc/rdma does so, and programs have come to count on it: mpi4py's tests free the result's buffer before the
 * fence. Under a lock, where such calls are made in numbers, they overlap. */
static inline bool osc_fetches_at_once(const struct osc_window* window) {
    return window->epoch == kOscFence;
}

/* pieces.c: a put or get, by one of the library's for each contiguous piece. It moves the next, without
 * waiting for room. */
bool osc_suits_pieces(const struct osc_access* access);
int osc_move_piece(struct osc_access* access, struct osc_layout* layout);

/* words.c: an accumulate on one integer, by the library's atomics. If it leaves the access undone without an
 * error, an order must follow. */
bool osc_suits_atomic(const struct osc_access* access);
int osc_use_atomics(struct osc_access* access);

/* On a whole word. */
static inline bool osc_is_one_atomic(MPI_Op op) {
    return op == MPI_SUM || op == MPI_REPLACE || op == MPI_NO_OP;
}

static inline tl_atomic_kind osc_atomic_kind(MPI_Op op, bool compares) {
    if (compares) {
        return TL_COMPARE_SWAP;
    }
    return op == MPI_REPLACE ? TL_SWAP : TL_FETCH_ADD;
}

/* Keeps later accumulates on the word behind this transfer. */
void osc_note_atomic(struct osc_transfer* transfer, uint64_t address, bool is_only_adding);

/* orders.c: anything, as orders to the target's executor. It sends the next, without waiting for room. */
int osc_send_order(struct osc_access* access, struct osc_layout* layout);

#endif
