/* Registration, put, get and atomics, for ob1's long messages, and for those who choose osc/rdma.
 *
 * Only the remote side of a transfer needs a registration. A put completes once its data is visible at the
 * target, since osc/rdma then releases its lock, perhaps through another process. Atomics run on the target's
 * CPU, and so are atomic against its own. */
#ifndef TRUNKLINE_MPI_SHIM_BTL_ONE_SIDED_H
#define TRUNKLINE_MPI_SHIM_BTL_ONE_SIDED_H

#include "mpi-shim/btl/peer.h"

/* Open MPI sends it to peers as bytes, and may keep it unaligned. */
struct __attribute__((packed)) mca_btl_base_registration_handle_t {
    tl_key key;
    uint64_t base;
    uint64_t is_window;
};
typedef struct mca_btl_base_registration_handle_t btl_region;

/* Open MPI's callbacks are given `btl`. */
bool btl_open_transfers(mca_btl_base_module_t* btl);
void btl_close_transfers(void);

btl_region* btl_register_mem(mca_btl_base_module_t* btl, btl_peer* peer, void* base, size_t size,
                             uint32_t access);
int btl_deregister_mem(mca_btl_base_module_t* btl, btl_region* region);

int btl_put(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
            btl_region* local_region, btl_region* remote_region, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void* context, void* data);
int btl_get(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
            btl_region* local_region, btl_region* remote_region, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void* context, void* data);
int btl_atomic_op(mca_btl_base_module_t* btl, btl_peer* peer, uint64_t remote, btl_region* remote_region,
                  mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                  mca_btl_base_rdma_completion_fn_t callback, void* context, void* data);
int btl_atomic_fop(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
                   btl_region* local_region, btl_region* remote_region, mca_btl_base_atomic_op_t op,
                   uint64_t operand, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                   void* context, void* data);
int btl_atomic_cswap(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
                     btl_region* local_region, btl_region* remote_region, uint64_t expected, uint64_t value,
                     int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void* context,
                     void* data);

#endif
