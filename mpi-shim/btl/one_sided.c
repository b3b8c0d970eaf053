#include "mpi-shim/btl/one_sided.h"

#include "mpi-shim/errors.h"

enum {
    kWord = sizeof(uint64_t),
    kAccessGrowth = 64,
    /* osc/rdma starts a put for each piece of a datatype, and waits only when the BTL is out of resources. */
    kWindowTransfersMax = 256
};

/* What Open MPI wants back when a transfer ends. */
struct notice {
    mca_btl_base_rdma_completion_fn_t callback;
    btl_peer* peer;
    void* local;
    btl_region* local_region;
    void* context;
    void* data;
};

struct transfer {
    opal_free_list_item_t item;
    struct tl_mpi_operation operation;
    opal_free_list_t* home;
    atomic_int completions_due;
    struct notice notice;
};

static mca_btl_base_module_t* transfers_btl;

/* ob1 is never refused: nothing that a window does would make it try again. */
static opal_free_list_t window_transfers;
static opal_free_list_t message_transfers;

/* Stands for all memory that no peer will reach. */
static btl_region local_only;

static bool open_list(opal_free_list_t* list, int most) {
    return opal_free_list_init(list, sizeof(struct transfer), opal_cache_line_size,
                               OBJ_CLASS(opal_free_list_item_t), 0, 0, 0, most, kAccessGrowth, NULL, 0, NULL,
                               NULL, NULL) == OPAL_SUCCESS;
}

bool btl_open_transfers(mca_btl_base_module_t* btl) {
    transfers_btl = btl;
    OBJ_CONSTRUCT(&window_transfers, opal_free_list_t);
    OBJ_CONSTRUCT(&message_transfers, opal_free_list_t);
    return open_list(&window_transfers, kWindowTransfersMax) && open_list(&message_transfers, -1);
}

void btl_close_transfers(void) {
    OBJ_DESTRUCT(&message_transfers);
    OBJ_DESTRUCT(&window_transfers);
}

/* osc/rdma would repeat a refused transfer for ever. */
static void require_host_memory(const void* memory) {
    if (tl_mpi_is_on_device(memory)) {
        tl_mpi_say("one-sided operations cannot use a GPU's memory; copy the data to the host first");
        ompi_mpi_abort(&ompi_mpi_comm_world.comm, MPI_ERR_BUFFER);
    }
}

btl_region* btl_register_mem(mca_btl_base_module_t* btl, btl_peer* peer, void* base, size_t size,
                             uint32_t access) {
    (void)btl, (void)peer;
    const uint32_t changing = MCA_BTL_REG_FLAG_REMOTE_WRITE | MCA_BTL_REG_FLAG_REMOTE_ATOMIC;
    if ((access & (changing | MCA_BTL_REG_FLAG_REMOTE_READ)) == 0) {
        return &local_only;
    }
    require_host_memory(base);
    uintptr_t begin = (uintptr_t)base;
    uintptr_t end = begin + size;
    const bool is_window = (access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC) != 0;
    if (is_window) {
        /* osc/rdma changes a shorter value by compare-and-swap on the whole word around it. */
        begin = begin / kWord * kWord;
        end = (end + kWord - 1) / kWord * kWord;
    }
    btl_region* region = malloc(sizeof *region);
    if (region == NULL) {
        return NULL;
    }
    region->base = begin;
    region->is_window = is_window;
    const unsigned flags = (access & changing) == 0 ? TL_EXPOSE_READ_ONLY : 0;
    const tl_status status = tl_expose(tl_mpi.endpoint, (void*)begin, end - begin, flags, &region->key);
    if (status != TL_OK) {
        /* ob1 sends the message in fragments instead, so that is no failure. */
        if (is_window) {
            tl_mpi_fail(status, tl_own_rank(tl_mpi.endpoint));
        }
        free(region);
        return NULL;
    }
    return region;
}

int btl_deregister_mem(mca_btl_base_module_t* btl, btl_region* region) {
    (void)btl;
    if (region != &local_only) {
        tl_revoke(tl_mpi.endpoint, &region->key);
        free(region);
    }
    return OPAL_SUCCESS;
}

static void complete_transfer(struct tl_mpi_operation* operation, const tl_completion* completion) {
    struct transfer* transfer = TL_MPI_OWNER(operation, struct transfer);
    if (completion->status != TL_OK) {
        btl_abort(completion->status, completion->peer);
    }
    if (atomic_fetch_sub_explicit(&transfer->completions_due, 1, memory_order_acq_rel) > 1) {
        return;
    }
    const struct notice notice = transfer->notice;
    opal_free_list_return(transfer->home, &transfer->item);
    if (notice.callback != NULL) {
        notice.callback(transfers_btl, notice.peer, notice.local, notice.local_region, notice.context,
                        notice.data, OPAL_SUCCESS);
    }
}

/* Returns the WRID, or 0 if the caller must make progress and try again. */
static tl_wrid begin_transfer(const btl_region* region, struct notice notice, int completions) {
    opal_free_list_t* home = region->is_window != 0 ? &window_transfers : &message_transfers;
    struct transfer* transfer = (struct transfer*)opal_free_list_get(home);
    if (transfer == NULL) {
        return 0;
    }
    transfer->home = home;
    transfer->operation.complete = complete_transfer;
    atomic_store_explicit(&transfer->completions_due, completions, memory_order_relaxed);
    transfer->notice = notice;
    return tl_mpi_wrid(&transfer->operation);
}

/* Open MPI's own BTLs also call back from within a transfer that ends at once. */
static int accepted(tl_status status, tl_wrid wrid, const btl_peer* peer) {
    if (status == TL_DONE) {
        tl_mpi_route(&(tl_completion){.wrid = wrid});
    } else if (status != TL_OK) {
        btl_abort(status, btl_rank_of(peer));
    }
    return OPAL_SUCCESS;
}

int btl_put(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
            btl_region* local_region, btl_region* remote_region, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) {
    (void)btl, (void)flags, (void)order;
    require_host_memory(local);
    const tl_wrid wrid =
        begin_transfer(remote_region, (struct notice){callback, peer, local, local_region, context, data}, 2);
    if (wrid == 0) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    const uint64_t offset = remote - remote_region->base;
    accepted(tl_put(tl_mpi.endpoint, &remote_region->key, offset, local, size, wrid), wrid, peer);
    return accepted(tl_flush(tl_mpi.endpoint, btl_rank_of(peer), wrid), wrid, peer);
}

int btl_get(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
            btl_region* local_region, btl_region* remote_region, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) {
    (void)btl, (void)flags, (void)order;
    require_host_memory(local);
    const tl_wrid wrid =
        begin_transfer(remote_region, (struct notice){callback, peer, local, local_region, context, data}, 1);
    if (wrid == 0) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    const uint64_t offset = remote - remote_region->base;
    return accepted(tl_get(tl_mpi.endpoint, &remote_region->key, offset, local, size, wrid), wrid, peer);
}

/* What is refused here, osc/rdma does by get and put under a lock. In 4.1 it also asks for atomics on memory
 * that it shares on the node, and has not registered. */
static int start_atomic(struct notice notice, uint64_t remote, const btl_region* region, tl_atomic_kind kind,
                        uint64_t operand, uint64_t expected, int flags) {
    if (region == NULL || (flags & (MCA_BTL_ATOMIC_FLAG_32BIT | MCA_BTL_ATOMIC_FLAG_FLOAT)) != 0 ||
        remote % kWord != 0) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    const tl_wrid wrid = begin_transfer(region, notice, 1);
    if (wrid == 0) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    const uint64_t offset = remote - region->base;
    return accepted(
        tl_atomic(tl_mpi.endpoint, &region->key, offset, kind, operand, expected, notice.local, wrid), wrid,
        notice.peer);
}

int btl_atomic_fop(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
                   btl_region* local_region, btl_region* remote_region, mca_btl_base_atomic_op_t op,
                   uint64_t operand, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
                   void* context, void* data) {
    (void)btl, (void)order;
    if (op != MCA_BTL_ATOMIC_ADD && op != MCA_BTL_ATOMIC_SWAP) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    const struct notice notice = {callback, peer, local, local_region, context, data};
    const tl_atomic_kind kind = op == MCA_BTL_ATOMIC_ADD ? TL_FETCH_ADD : TL_SWAP;
    return start_atomic(notice, remote, remote_region, kind, operand, 0, flags);
}

int btl_atomic_op(mca_btl_base_module_t* btl, btl_peer* peer, uint64_t remote, btl_region* remote_region,
                  mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                  mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) {
    return btl_atomic_fop(btl, peer, NULL, remote, NULL, remote_region, op, operand, flags, order, callback,
                          context, data);
}

int btl_atomic_cswap(mca_btl_base_module_t* btl, btl_peer* peer, void* local, uint64_t remote,
                     btl_region* local_region, btl_region* remote_region, uint64_t expected, uint64_t value,
                     int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void* context,
                     void* data) {
    (void)btl, (void)order;
    const struct notice notice = {callback, peer, local, local_region, context, data};
    return start_atomic(notice, remote, remote_region, TL_COMPARE_SWAP, value, expected, flags);
}
