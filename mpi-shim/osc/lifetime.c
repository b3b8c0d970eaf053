/* Making and freeing a window. */
#include "mpi-shim/errors.h"
#include "mpi-shim/guests.h"
#include "mpi-shim/osc/entries.h"
#include "mpi-shim/osc/executor.h"
#include "mpi-shim/osc/regions.h"
#include "mpi-shim/osc/serving.h"
#include "mpi-shim/osc/transfers.h"

static void destroy(struct osc_window* window) {
    osc_enter();
    osc_unlist_window(window);
    osc_detach_all(window);
    osc_leave(MPI_SUCCESS);
    osc_revoke(&window->own.memory);
    if (window->control != NULL) {
        tl_revoke(tl_mpi.endpoint, &window->own.control);
    }
    for (int rank = 0; window->targets != NULL && rank < ompi_comm_size(window->comm); ++rank) {
        if (window->targets[rank] != NULL) {
            free(window->targets[rank]->regions.items);
            free(window->targets[rank]);
        }
    }
    ompi_comm_free(&window->comm);
    free(window->exposure);
    free(window->targets);
    free(window->members);
    free(window);
}

/* Open MPI keeps a window whose freeing failed, but has taken its info apart by then. So an error is not
 * returned; it has been printed. */
static int free_window(ompi_win_t* win) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    osc_await_effects(window, NULL);
    for (int rank = 0; rank < ompi_comm_size(window->comm); ++rank) {
        while (window->targets[rank] != NULL && !osc_is_idle(window->targets[rank])) {
            osc_pause();
        }
    }
    osc_leave(MPI_SUCCESS);
    osc_barrier(window);
    destroy(window);
    return MPI_SUCCESS;
}

static int expose_control(struct osc_window* window) {
    const size_t size =
        sizeof *window->control + ompi_comm_size(window->comm) * sizeof *window->control->origins;
    struct osc_region region;
    const int error = osc_allocate(size, &region);
    window->control = (struct osc_control*)region.base;
    window->own.control = region.key;
    return error;
}

static int expose_memory(struct osc_window* window, void** base, size_t size) {
    if (window->win->w_flavor != MPI_WIN_FLAVOR_ALLOCATE) {
        return osc_is_dynamic(window) ? MPI_SUCCESS : osc_expose(*base, size, &window->own.memory);
    }
    const int error = osc_allocate(size, &window->own.memory);
    *base = (void*)window->own.memory.base;
    return error;
}

/* Everything that this member does alone. */
static int prepare(struct osc_window* window, void** base, size_t size) {
    window->targets = calloc(ompi_comm_size(window->comm), sizeof(struct osc_target*));
    if (window->targets == NULL || !osc_list_window(window)) {
        return MPI_ERR_NO_MEM;
    }
    const tl_status status = tl_set_handler(tl_mpi.endpoint, TL_MPI_OSC_ORDER_CONTEXT, osc_execute, NULL);
    if (status != TL_OK) {
        return tl_mpi_fail(status, window->own.peer);
    }
    const int error = expose_control(window);
    return error != MPI_SUCCESS ? error : expose_memory(window, base, size);
}

/* Each has told its rank in its own job. The window's communicator keeps holding the guests. */
static int number_guests(struct osc_window* window) {
    tl_rank* peers = NULL;
    if (tl_mpi_hold_peers(window->comm->c_local_group, &peers) != OMPI_SUCCESS) {
        return MPI_ERR_NO_MEM;
    }
    for (int rank = 0; rank < ompi_comm_size(window->comm); ++rank) {
        window->members[rank].peer = peers[rank];
    }
    tl_mpi_release_peers(peers, ompi_comm_size(window->comm));
    return MPI_SUCCESS;
}

/* One member's error is everybody's. */
static int meet(struct osc_window* window) {
    ompi_communicator_t* comm = window->comm;
    window->members = calloc(ompi_comm_size(comm), sizeof *window->members);
    if (window->members == NULL) {
        return MPI_ERR_NO_MEM;
    }
    int error =
        comm->c_coll->coll_allgather(&window->own, sizeof window->own, MPI_BYTE, window->members,
                                     sizeof window->own, MPI_BYTE, comm, comm->c_coll->coll_allgather_module);
    for (int rank = 0; rank < ompi_comm_size(comm); ++rank) {
        osc_keep_first(&error, window->members[rank].error);
    }
    return error == MPI_SUCCESS && tl_mpi_has_guests(comm->c_local_group) ? number_guests(window) : error;
}

static void set_entries(ompi_osc_base_module_t* module) {
    module->osc_free = free_window;
    module->osc_win_attach = osc_attach;
    module->osc_win_detach = osc_detach;
    osc_set_access_entries(module);
    osc_set_active_entries(module);
    osc_set_passive_entries(module);
}

int osc_make_window(ompi_win_t* win, void** base, size_t size, int unit, ompi_communicator_t* comm,
                    opal_info_t* info, int flavor, int* model) {
    (void)info, (void)flavor;
    struct osc_window* window = calloc(1, sizeof *window);
    int error = window == NULL ? MPI_ERR_NO_MEM : ompi_comm_dup(comm, &window->comm);
    if (error != MPI_SUCCESS) {
        free(window);
        return error;
    }
    set_entries(&window->module);
    window->win = win;
    window->own.peer = tl_own_rank(tl_mpi.endpoint);
    window->own.unit = unit;
    TAILQ_INIT(&window->backlog.borrowing);
    TAILQ_INIT(&window->backlog.others);
    osc_enter();
    tl_mpi_start_progress();
    osc_start_serving();
    window->own.error = osc_leave(prepare(window, base, size));
    error = meet(window);
    if (error != MPI_SUCCESS) {
        destroy(window);
        return error;
    }
    win->w_osc_module = &window->module;
    *model = MPI_WIN_UNIFIED;
    return MPI_SUCCESS;
}
