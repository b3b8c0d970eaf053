#include "mpi-shim/osc/window.h"

#include <pthread.h>

#include "mpi-shim/errors.h"
#include "mpi-shim/idling.h"

static pthread_mutex_t windows_lock = PTHREAD_MUTEX_INITIALIZER;

static struct osc_window** windows;
static size_t window_places;
static size_t windows_listed;
static size_t lowest_free_place;

void osc_enter(void) {
    if (tl_mpi.threaded) {
        pthread_mutex_lock(&windows_lock);
    }
}

int osc_leave(int error) {
    if (tl_mpi.threaded) {
        pthread_mutex_unlock(&windows_lock);
    }
    return error;
}

void osc_pause(void) {
    osc_leave(MPI_SUCCESS);
    tl_mpi_pause();
    osc_enter();
}

/* Only calls in quick succession share a poll. */
void osc_serve(void) {
    enum { kCallsPerPause = 8 };
    static struct tl_mpi_throttle throttle;
    if (tl_mpi_is_first_of_tick(&throttle)) {
        osc_leave(MPI_SUCCESS);
        opal_progress();
        osc_enter();
    } else if (tl_mpi_is_one_in(kCallsPerPause, &throttle)) {
        osc_pause();
    }
}

struct osc_target* osc_target_at(struct osc_window* window, int rank) {
    struct osc_target* target = window->targets[rank];
    if (target == NULL && (target = calloc(1, sizeof *target)) != NULL) {
        target->window = window;
        target->member = &window->members[rank];
        TAILQ_INIT(&target->backlog.borrowing);
        TAILQ_INIT(&target->backlog.others);
        window->targets[rank] = target;
    }
    return target;
}

struct osc_window* osc_find_window(int32_t id) {
    return id >= 0 && (size_t)id < window_places ? windows[id] : NULL;
}

bool osc_list_window(struct osc_window* window) {
    while (lowest_free_place < window_places && windows[lowest_free_place] != NULL) {
        ++lowest_free_place;
    }
    if (lowest_free_place == window_places) {
        const size_t places = 2 * window_places + 1;
        struct osc_window** grown = realloc(windows, places * sizeof(struct osc_window*));
        if (grown == NULL) {
            return false;
        }
        memset(grown + window_places, 0, (places - window_places) * sizeof(struct osc_window*));
        windows = grown;
        window_places = places;
    }
    window->own.window_id = (int32_t)lowest_free_place;
    windows[lowest_free_place] = window;
    ++windows_listed;
    return true;
}

void osc_unlist_window(struct osc_window* window) {
    const size_t place = (size_t)window->own.window_id;
    if (osc_find_window(window->own.window_id) != window) {
        return;
    }
    windows[place] = NULL;
    lowest_free_place = place < lowest_free_place ? place : lowest_free_place;
    if (--windows_listed == 0) {
        free(windows);
        windows = NULL;
        window_places = 0;
    }
}

static int await_waiter(const struct osc_target* target, tl_status status, struct tl_mpi_waiter* waiter) {
    if (status == TL_OK) {
        osc_leave(MPI_SUCCESS);
        status = tl_mpi_wait(waiter)->status;
        osc_enter();
    }
    return status >= TL_OK ? MPI_SUCCESS : tl_mpi_fail(status, target->member->peer);
}

int osc_compare_and_swap(struct osc_target* target, const tl_key* key, size_t offset, uint64_t expected,
                         uint64_t operand, uint64_t* previous) {
    struct tl_mpi_waiter waiter;
    const tl_status status = tl_atomic(tl_mpi.endpoint, key, offset, TL_COMPARE_SWAP, operand, expected,
                                       previous, tl_mpi_prepare_waiter(&waiter));
    return await_waiter(target, status, &waiter);
}

int osc_control_atomic(struct osc_target* target, size_t offset, tl_atomic_kind kind, uint64_t operand,
                       uint64_t* previous) {
    struct tl_mpi_waiter waiter;
    const tl_status status = tl_atomic(tl_mpi.endpoint, &target->member->control, offset, kind, operand, 0,
                                       previous, tl_mpi_prepare_waiter(&waiter));
    return await_waiter(target, status, &waiter);
}

int osc_read(struct osc_target* target, const tl_key* key, size_t offset, void* buffer, size_t length) {
    struct tl_mpi_waiter waiter;
    const tl_status status =
        tl_get(tl_mpi.endpoint, key, offset, buffer, length, tl_mpi_prepare_waiter(&waiter));
    return await_waiter(target, status, &waiter);
}
