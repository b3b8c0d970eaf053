/* Synchronisation that the target takes no part in: locks and flushes. */
#include "mpi-shim/osc/entries.h"
#include "mpi-shim/osc/locks.h"
#include "mpi-shim/osc/transfers.h"

typedef int (*await_call)(struct osc_window*, struct osc_target*);

static bool locks_all(const struct osc_window* window) {
    return window->epoch == kOscLockAll || window->epoch == kOscLockAllUnchecked;
}

static void forget_lock(struct osc_window* window) {
    if (--window->locks == 0) {
        window->epoch = kOscNoEpoch;
    }
}

static int serve_and_leave(int error) {
    osc_serve();
    return osc_leave(error);
}

static int lock(int type, int rank, int promises, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    struct osc_target* target = osc_target_at(window, rank);
    if (target == NULL) {
        return osc_leave(MPI_ERR_NO_MEM);
    }
    if (!(osc_may_open_epoch(window) || window->epoch == kOscLocks) || target->hold != kOscUnlocked) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    window->epoch = kOscLocks;
    ++window->locks;
    const enum osc_hold checked = type == MPI_LOCK_SHARED ? kOscShared : kOscExclusive;
    const int error = osc_acquire(target, (promises & MPI_MODE_NOCHECK) != 0 ? kOscUnchecked : checked);
    if (error != MPI_SUCCESS) {
        forget_lock(window);
    }
    return osc_leave(error);
}

static int unlock(int rank, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    struct osc_target* target = window->targets[rank];
    if (window->epoch != kOscLocks || target == NULL || target->hold <= kOscLocking) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    int error = osc_await_effects(window, target);
    osc_keep_first(&error, osc_release(target));
    forget_lock(window);
    return serve_and_leave(error);
}

static int lock_all(int promises, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    if (!osc_may_open_epoch(window)) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    window->epoch = (promises & MPI_MODE_NOCHECK) != 0 ? kOscLockAllUnchecked : kOscLockAll;
    const int error = window->epoch == kOscLockAll ? osc_acquire_all(window) : MPI_SUCCESS;
    if (error != MPI_SUCCESS) {
        window->epoch = kOscNoEpoch;
    }
    return osc_leave(error);
}

static int unlock_all(ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    if (!locks_all(window)) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    int error = osc_await_effects(window, NULL);
    if (window->epoch == kOscLockAll) {
        osc_keep_first(&error, osc_release_all(window));
    }
    window->epoch = kOscNoEpoch;
    return serve_and_leave(error);
}

/* `rank` is MPI_ANY_SOURCE for all. */
static int flush_by(await_call await, int rank, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    if (!osc_is_passive(window)) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    struct osc_target* target = rank == MPI_ANY_SOURCE ? NULL : window->targets[rank];
    const bool is_unused = rank != MPI_ANY_SOURCE && target == NULL;
    const bool must_wait = target != NULL && !TAILQ_EMPTY(&target->backlog.borrowing);
    const int error = is_unused ? MPI_SUCCESS : await(window, target);
    return must_wait ? osc_leave(error) : serve_and_leave(error);
}

/* Open MPI does not check this rank. */
static int flush_one_by(await_call await, int rank, ompi_win_t* win) {
    if (rank == MPI_PROC_NULL) {
        return MPI_SUCCESS;
    }
    return ompi_win_peer_invalid(win, rank) ? MPI_ERR_RANK : flush_by(await, rank, win);
}

static int flush(int rank, ompi_win_t* win) {
    return flush_one_by(osc_await_effects, rank, win);
}

static int flush_all(ompi_win_t* win) {
    return flush_by(osc_await_effects, MPI_ANY_SOURCE, win);
}

static int flush_local(int rank, ompi_win_t* win) {
    return flush_one_by(osc_await_buffers, rank, win);
}

static int flush_local_all(ompi_win_t* win) {
    return flush_by(osc_await_buffers, MPI_ANY_SOURCE, win);
}

/* Orders the program's loads and stores against those of the service thread and the adapter. */
static int synchronise(ompi_win_t* win) {
    (void)win;
    opal_progress();
    atomic_thread_fence(memory_order_seq_cst);
    return MPI_SUCCESS;
}

void osc_set_passive_entries(ompi_osc_base_module_t* module) {
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_flush = flush;
    module->osc_flush_all = flush_all;
    module->osc_flush_local = flush_local;
    module->osc_flush_local_all = flush_local_all;
    module->osc_sync = synchronise;
}
