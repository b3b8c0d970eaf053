/* Polls the endpoint, routes each completion to the plugin that started the operation, and waits.
 *
 * A WRID is the address of an operation's record. The library completes an operation exactly once, so the
 * record need only live until then. With threads, any thread may complete it, even before the call that
 * started it has returned. Without, nothing completes except inside a poll. */
#ifndef TRUNKLINE_MPI_SHIM_PROGRESS_H
#define TRUNKLINE_MPI_SHIM_PROGRESS_H

#include <stdatomic.h>

#include "mpi-shim/endpoint.h"

struct tl_mpi_operation {
    void (*complete)(struct tl_mpi_operation* operation, const tl_completion* completion);
};

/* The record of `type` whose member `operation` is at `pointer`. */
#define TL_MPI_OWNER(pointer, type) ((type*)((char*)(pointer)-offsetof(type, operation)))

static inline tl_wrid tl_mpi_wrid(struct tl_mpi_operation* operation) {
    return (uintptr_t)operation;
}

static inline void tl_mpi_route(const tl_completion* completion) {
    struct tl_mpi_operation* operation = (struct tl_mpi_operation*)(uintptr_t)completion->wrid;
    operation->complete(operation, completion);
}

/* For operations whose end matters to nobody. */
extern TL_API struct tl_mpi_operation tl_mpi_unheeded;

/* Makes opal_progress poll the endpoint. A plugin that is loaded but never used does not call it. */
TL_API void tl_mpi_start_progress(void);
void tl_mpi_stop_progress(void);

/* One poll, by a caller that is not waiting. It never yields. */
TL_API void tl_mpi_poll(void);

/* One step of a wait. Mostly it polls the endpoint alone, which is quicker than opal_progress. */
TL_API void tl_mpi_pause(void);

/* Something arrived that makes no completion, so the process is not idle. */
TL_API void tl_mpi_note_activity(void);

/* The record of a blocking call, which lives on its stack. */
struct tl_mpi_waiter {
    struct tl_mpi_operation operation;
    atomic_bool is_done;
    tl_completion completion;
};

TL_API void tl_mpi_wake(struct tl_mpi_operation* operation, const tl_completion* completion);
TL_API const tl_completion* tl_mpi_wait(struct tl_mpi_waiter* waiter);

static inline tl_wrid tl_mpi_prepare_waiter(struct tl_mpi_waiter* waiter) {
    waiter->operation.complete = tl_mpi_wake;
    atomic_init(&waiter->is_done, false);
    return tl_mpi_wrid(&waiter->operation);
}

#endif
