/* When a process that polls in vain gives up its core.
 *
 * Counting ranks and cores misses other jobs, threads and CPU limits, so the yield itself is the measurement:
 * a slow one means that somebody else ran. With a core of its own, a process yields rarely. On a shared
 * one it yields after a few polls, unless it is only testing: it may then have work of its own, and so first
 * polls for about as long as a switch of process takes. Threads share the counts, and may lose an update
 * without harm.
 *
 * An idle process also tells the library that it is blocked. Chores go by the clock, idle or not. */
#ifndef TRUNKLINE_MPI_SHIM_IDLING_H
#define TRUNKLINE_MPI_SHIM_IDLING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <trunkline/trunkline.h>

struct tl_mpi_idling {
    atomic_uint empty_polls;
    atomic_uint polls_before_yield;
    atomic_bool is_testing;
    atomic_bool has_chores;
};

extern TL_API struct tl_mpi_idling tl_mpi_idling;

void tl_mpi_yield(void);

enum tl_mpi_chore { kTlMpiPmlChore, kTlMpiOscChore, kTlMpiChores };

/* `chore`, which may be null, runs a few dozen times a second while the process polls. */
TL_API void tl_mpi_set_chore(enum tl_mpi_chore which, void (*chore)(void));

void tl_mpi_look_at_chores(void);

static inline void tl_mpi_do_chores_if_due(void) {
    if (atomic_load_explicit(&tl_mpi_idling.has_chores, memory_order_relaxed)) {
        tl_mpi_look_at_chores();
    }
}

/* In nanoseconds. The second is as of the kernel's last tick, and costs no more than a few loads. */
TL_API int64_t tl_mpi_time(void);
TL_API int64_t tl_mpi_coarse_time(void);

/* Lets calls in quick succession share a costly step. */
struct tl_mpi_throttle {
    atomic_uint calls;
    _Atomic int64_t tick;
};

/* Whether this is the first call since the kernel's last tick. */
static inline bool tl_mpi_is_first_of_tick(struct tl_mpi_throttle* throttle) {
    const int64_t now = tl_mpi_coarse_time();
    const bool is_first = now != atomic_load_explicit(&throttle->tick, memory_order_relaxed);
    if (is_first) {
        atomic_store_explicit(&throttle->tick, now, memory_order_relaxed);
    }
    return is_first;
}

static inline bool tl_mpi_is_one_in(unsigned period, struct tl_mpi_throttle* throttle) {
    const unsigned calls = atomic_load_explicit(&throttle->calls, memory_order_relaxed) + 1;
    atomic_store_explicit(&throttle->calls, calls, memory_order_relaxed);
    return calls % period == 0;
}

/* How long a blocking receive may poll inside the library, where it neither yields nor drives Open MPI. */
static inline unsigned tl_mpi_prompt_polls(void) {
    return atomic_load_explicit(&tl_mpi_idling.polls_before_yield, memory_order_relaxed) / 4;
}

static inline void tl_mpi_end_idling(void) {
    atomic_store_explicit(&tl_mpi_idling.empty_polls, 0, memory_order_relaxed);
}

/* Around a call that polls once and returns. */
static inline void tl_mpi_set_testing(bool is_testing) {
    atomic_store_explicit(&tl_mpi_idling.is_testing, is_testing, memory_order_relaxed);
}

static inline bool tl_mpi_is_testing(void) {
    return atomic_load_explicit(&tl_mpi_idling.is_testing, memory_order_relaxed);
}

enum { kTlMpiLeastTestsBeforeYield = 128 };

/* Counts an empty poll, and returns whether it yielded. */
static inline bool tl_mpi_idle(void) {
    const unsigned polls = atomic_load_explicit(&tl_mpi_idling.empty_polls, memory_order_relaxed) + 1;
    atomic_store_explicit(&tl_mpi_idling.empty_polls, polls, memory_order_relaxed);
    if (polls < atomic_load_explicit(&tl_mpi_idling.polls_before_yield, memory_order_relaxed) ||
        (polls < kTlMpiLeastTestsBeforeYield && tl_mpi_is_testing())) {
        return false;
    }
    tl_mpi_yield();
    return true;
}

#endif
