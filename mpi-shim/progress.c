#include "mpi-shim/progress.h"

#include <opal/runtime/opal_progress.h>

#include "mpi-shim/idling.h"

enum {
    kBatchSize = 32,
    /* A blocking call polls the endpoint itself. This often, it also drives the rest of Open MPI, such as
     * nonblocking collectives. */
    kPollsPerOpalProgress = 32
};

struct batch {
    size_t count;
    size_t routed;
    tl_completion completions[kBatchSize];
};

/* Open MPI's callbacks may wait for another completion, which may be further on in the same batch. */
static struct batch* batch_in_hand;

static bool is_registered;

static void ignore(struct tl_mpi_operation* operation, const tl_completion* completion) {
    (void)operation, (void)completion;
}

struct tl_mpi_operation tl_mpi_unheeded = {ignore};

static size_t route_rest(struct batch* batch) {
    const size_t rest = batch->count - batch->routed;
    while (batch->routed < batch->count) {
        tl_mpi_route(&batch->completions[batch->routed++]);
    }
    return rest;
}

static inline size_t poll_alone(void) {
    struct batch* const outer = batch_in_hand;
    if (OPAL_UNLIKELY(outer != NULL) && outer->routed < outer->count) {
        return route_rest(outer);
    }
    struct batch batch;
    batch.count = tl_poll(tl_mpi.endpoint, batch.completions, kBatchSize);
    if (batch.count == 0) {
        return 0;
    }
    batch.routed = 0;
    batch_in_hand = &batch;
    route_rest(&batch);
    batch_in_hand = outer;
    return batch.count;
}

/* One waiting thread polls for all, so that the others leave the endpoint's lock to those with work. The
 * batch is everybody's, and a thread takes one completion at a time, so a callback that waits holds none
 * back. */
static size_t poll_among_threads(void) {
    static atomic_bool is_polling;
    static struct batch batch;
    size_t routed = 0;
    for (bool is_last = false; !is_last && routed < kBatchSize; ++routed) {
        if (atomic_load_explicit(&is_polling, memory_order_relaxed) ||
            atomic_exchange_explicit(&is_polling, true, memory_order_acquire)) {
            break;
        }
        if (batch.routed == batch.count) {
            batch.count = tl_poll(tl_mpi.endpoint, batch.completions, kBatchSize);
            batch.routed = 0;
        }
        if (batch.count == 0) {
            atomic_store_explicit(&is_polling, false, memory_order_release);
            break;
        }
        const tl_completion completion = batch.completions[batch.routed++];
        is_last = batch.routed == batch.count;
        atomic_store_explicit(&is_polling, false, memory_order_release);
        tl_mpi_route(&completion);
    }
    return routed;
}

static inline size_t poll_once(void) {
    return tl_mpi.threaded ? poll_among_threads() : poll_alone();
}

void tl_mpi_poll(void) {
    if (is_registered) {
        poll_once();
        tl_mpi_do_chores_if_due();
    }
}

/* With more ranks than cores, Open MPI yields after each poll without an event. So a yield counts as one, or
 * another would follow before anybody has polled, and so does a test, which idling.h lets go on for a while.
 */
static inline int poll_or_idle(void) {
    const size_t routed = poll_once();
    if (routed == 0) {
        return tl_mpi_idle() || tl_mpi_is_testing() ? 1 : 0;
    }
    tl_mpi_end_idling();
    return (int)routed;
}

static int progress(void) {
    tl_mpi_do_chores_if_due();
    return poll_or_idle();
}

void tl_mpi_start_progress(void) {
    if (!is_registered) {
        is_registered = opal_progress_register(progress) == OPAL_SUCCESS;
    }
}

void tl_mpi_stop_progress(void) {
    if (is_registered) {
        opal_progress_unregister(progress);
        is_registered = false;
    }
}

void tl_mpi_note_activity(void) {
    tl_mpi_end_idling();
}

void tl_mpi_wake(struct tl_mpi_operation* operation, const tl_completion* completion) {
    struct tl_mpi_waiter* waiter = TL_MPI_OWNER(operation, struct tl_mpi_waiter);
    waiter->completion = *completion;
    /* Publishes the completion and the received data. The waiter's stack frame may vanish at once. */
    atomic_store_explicit(&waiter->is_done, true, memory_order_release);
}

void tl_mpi_pause(void) {
    static struct tl_mpi_throttle throttle;
    if (tl_mpi_is_one_in(kPollsPerOpalProgress, &throttle) || !is_registered) {
        opal_progress();
    } else {
        poll_or_idle();
    }
}

const tl_completion* tl_mpi_wait(struct tl_mpi_waiter* waiter) {
    while (!atomic_load_explicit(&waiter->is_done, memory_order_acquire)) {
        tl_mpi_pause();
    }
    return &waiter->completion;
}
