/* Synchronisation that the target takes part in: fences, and post, start, complete and wait.
 *
 * An origin first waits for its accesses to take effect. The rest is a barrier, or empty messages, on the
 * window's own communicator. */
#include "mpi-shim/osc/entries.h"
#include "mpi-shim/osc/transfers.h"

#include <ompi/mca/pml/pml.h>

enum { kPostTag, kCompleteTag };

static int fence(int promises, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    if (!osc_may_open_epoch(window)) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    int error = osc_await_effects(window, NULL);
    window->epoch = (promises & MPI_MODE_NOSUCCEED) != 0 ? kOscNoEpoch : kOscFence;
    osc_leave(MPI_SUCCESS);
    osc_keep_first(&error, osc_barrier(window));
    return error;
}

/* The group's ranks in the window, which the caller frees. */
static int translate(const struct osc_window* window, ompi_group_t* group, int** ranks) {
    const int count = ompi_group_size(group);
    *ranks = calloc(2 * (size_t)count + 1, sizeof **ranks);
    if (*ranks == NULL) {
        return MPI_ERR_NO_MEM;
    }
    int* in_group = *ranks + count;
    for (int index = 0; index < count; ++index) {
        in_group[index] = index;
    }
    int error = ompi_group_translate_ranks(group, count, in_group, window->comm->c_local_group, *ranks);
    for (int index = 0; index < count; ++index) {
        osc_keep_first(&error, (*ranks)[index] < 0 ? MPI_ERR_GROUP : MPI_SUCCESS);
    }
    return error;
}

/* ---- The origin ---- */

static int open_access(struct osc_window* window, const int* ranks, int count) {
    if (!osc_may_open_epoch(window)) {
        return MPI_ERR_RMA_SYNC;
    }
    for (int index = 0; index < count; ++index) {
        if (osc_target_at(window, ranks[index]) == NULL) {
            return MPI_ERR_NO_MEM;
        }
    }
    window->epoch = kOscStarted;
    for (int index = 0; index < count; ++index) {
        struct osc_target* target = window->targets[ranks[index]];
        target->is_started = true;
        SLIST_INSERT_HEAD(&window->epoch_targets, target, in_epoch);
    }
    return MPI_SUCCESS;
}

static int start(ompi_group_t* group, int promises, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    const int count = ompi_group_size(group);
    int* ranks = NULL;
    int error = translate(window, group, &ranks);
    if (error == MPI_SUCCESS) {
        osc_enter();
        error = osc_leave(open_access(window, ranks, count));
    }
    for (int index = 0; index < count && error == MPI_SUCCESS && (promises & MPI_MODE_NOCHECK) == 0;
         ++index) {
        error =
            MCA_PML_CALL(recv(NULL, 0, MPI_BYTE, ranks[index], kPostTag, window->comm, MPI_STATUS_IGNORE));
    }
    free(ranks);
    return error;
}

static int complete(ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    if (window->epoch != kOscStarted) {
        return osc_leave(MPI_ERR_RMA_SYNC);
    }
    int error = osc_await_effects(window, NULL);
    while (!SLIST_EMPTY(&window->epoch_targets)) {
        struct osc_target* target = SLIST_FIRST(&window->epoch_targets);
        SLIST_REMOVE_HEAD(&window->epoch_targets, in_epoch);
        target->is_started = false;
        const int rank = (int)(target->member - window->members);
        osc_leave(MPI_SUCCESS);
        osc_keep_first(&error, MCA_PML_CALL(send(NULL, 0, MPI_BYTE, rank, kCompleteTag,
                                                 MCA_PML_BASE_SEND_STANDARD, window->comm)));
        osc_enter();
    }
    window->epoch = kOscNoEpoch;
    return osc_leave(error);
}

/* ---- The target. Its epoch is one thread's, and shares nothing with the origin's. ---- */

static int expose_to(struct osc_window* window, int rank, bool announces) {
    ompi_request_t** requests = window->exposure + window->exposure_count;
    int error = MCA_PML_CALL(irecv(NULL, 0, MPI_BYTE, rank, kCompleteTag, window->comm, &requests[0]));
    window->exposure_count += error == MPI_SUCCESS;
    if (error == MPI_SUCCESS && announces) {
        error = MCA_PML_CALL(
            isend(NULL, 0, MPI_BYTE, rank, kPostTag, MCA_PML_BASE_SEND_STANDARD, window->comm, &requests[1]));
        window->exposure_count += error == MPI_SUCCESS;
    }
    return error;
}

static int post(ompi_group_t* group, int promises, ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    if (window->exposure != NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    const int count = ompi_group_size(group);
    int* ranks = NULL;
    int error = translate(window, group, &ranks);
    if (error == MPI_SUCCESS) {
        window->exposure = calloc(2 * (size_t)count + 1, sizeof(ompi_request_t*));
        error = window->exposure == NULL ? MPI_ERR_NO_MEM : MPI_SUCCESS;
    }
    for (int index = 0; index < count && error == MPI_SUCCESS; ++index) {
        error = expose_to(window, ranks[index], (promises & MPI_MODE_NOCHECK) == 0);
    }
    free(ranks);
    return error;
}

static int wait_for_origins(ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    if (window->exposure == NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    int error = MPI_SUCCESS;
    while (window->exposure_count > 0) {
        ompi_request_t** request = &window->exposure[--window->exposure_count];
        osc_keep_first(&error, ompi_request_wait(request, MPI_STATUS_IGNORE));
        if (*request != MPI_REQUEST_NULL) {
            /* Waiting frees a request only if it succeeded. */
            ompi_request_free(request);
        }
    }
    free(window->exposure);
    window->exposure = NULL;
    return error;
}

static int test_origins(ompi_win_t* win, int* has_ended) {
    const struct osc_window* window = osc_window_of(win);
    opal_progress();
    *has_ended = true;
    for (size_t index = 0; index < window->exposure_count && *has_ended; ++index) {
        *has_ended = REQUEST_COMPLETE(window->exposure[index]);
    }
    return *has_ended ? wait_for_origins(win) : MPI_SUCCESS;
}

void osc_set_active_entries(ompi_osc_base_module_t* module) {
    module->osc_fence = fence;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_post = post;
    module->osc_wait = wait_for_origins;
    module->osc_test = test_origins;
}
