/* How the BTL names a peer, and what a failure to reach one does. */
#ifndef TRUNKLINE_MPI_SHIM_BTL_PEER_H
#define TRUNKLINE_MPI_SHIM_BTL_PEER_H

#include "mpi-shim/progress.h"

/* The library holds all state of a peer, so Open MPI's pointer to it is only the rank. ob1 tells BTLs apart
 * by these pointers: two set bits keep ours from equalling a real one, or the self BTL's, which is 1. */
typedef struct mca_btl_base_endpoint_t btl_peer;

static inline btl_peer* btl_peer_of(tl_rank rank) {
    return (btl_peer*)((uintptr_t)rank << 2 | 3);
}

static inline tl_rank btl_rank_of(const btl_peer* peer) {
    return (tl_rank)((uintptr_t)peer >> 2);
}

/* Prints the cause and ends the job. ob1 cannot recover from a failed transfer, and osc/rdma would carry on
 * as if it had succeeded. */
__attribute__((cold, noreturn)) void btl_abort(tl_status status, tl_rank peer);

#endif
