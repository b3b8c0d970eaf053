#include "mpi-shim/idling.h"

#include <sched.h>
#include <stdint.h>
#include <time.h>

#include "mpi-shim/blocking.h"
#include "mpi-shim/endpoint.h"

enum {
    kPollsOnOwnCore = 1024,
    kPollsOnSharedCore = 4,
    /* More than the bare system call takes, and less than two switches of process. */
    kSlowYieldNanoseconds = 2000,
    /* The scheduler often declines a yield although others wait, so one quick yield proves nothing. */
    kQuickYieldsOnOwnCore = 32,
    /* Well within the 100 ms that tl_blocked allows. */
    kChoreNanoseconds = 25 * 1000 * 1000
};

struct tl_mpi_idling tl_mpi_idling = {.polls_before_yield = kPollsOnSharedCore};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void (*_Atomic chores[kTlMpiChores])(void);

void tl_mpi_set_chore(enum tl_mpi_chore which, void (*chore)(void)) {
    chores[which] = chore;
}

/* Each thread has its own time, so that one that polls cannot hide another that is blocked. */
static void do_chores_if_due(int64_t now) {
    static _Thread_local int64_t due;
    if (now < due) {
        return;
    }
    due = now + kChoreNanoseconds;
    if (tl_mpi_is_blocked()) {
        tl_blocked(tl_mpi.endpoint);
    }
    for (int which = 0; which < kTlMpiChores; ++which) {
        void (*const chore)(void) = chores[which];
        if (chore != NULL) {
            chore();
        }
    }
}

void tl_mpi_yield(void) {
    static atomic_uint quick_yields;
    const int64_t start = nanoseconds();
    sched_yield();
    if (nanoseconds() - start >= kSlowYieldNanoseconds) {
        atomic_store_explicit(&quick_yields, 0, memory_order_relaxed);
        atomic_store_explicit(&tl_mpi_idling.polls_before_yield, kPollsOnSharedCore, memory_order_relaxed);
    } else if (atomic_fetch_add_explicit(&quick_yields, 1, memory_order_relaxed) >= kQuickYieldsOnOwnCore) {
        atomic_store_explicit(&tl_mpi_idling.polls_before_yield, kPollsOnOwnCore, memory_order_relaxed);
    }
    do_chores_if_due(start);
    tl_mpi_end_idling();
}
