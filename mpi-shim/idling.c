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
    kBlockedNanoseconds = 25 * 1000 * 1000,
    kChoreNanoseconds = 25 * 1000 * 1000
};

struct tl_mpi_idling tl_mpi_idling = {.polls_before_yield = kPollsOnSharedCore};

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

int64_t tl_mpi_time(void) {
    return nanoseconds(CLOCK_MONOTONIC);
}

int64_t tl_mpi_coarse_time(void) {
    return nanoseconds(CLOCK_MONOTONIC_COARSE);
}

static void (*_Atomic chores[kTlMpiChores])(void);

void tl_mpi_set_chore(enum tl_mpi_chore which, void (*chore)(void)) {
    chores[which] = chore;
    if (chore != NULL) {
        tl_mpi_idling.has_chores = true;
    }
}

void tl_mpi_look_at_chores(void) {
    static _Atomic int64_t next_due;
    const int64_t now = tl_mpi_coarse_time();
    int64_t due = atomic_load_explicit(&next_due, memory_order_relaxed);
    if (now < due || !atomic_compare_exchange_strong(&next_due, &due, now + kChoreNanoseconds)) {
        return;
    }
    for (int which = 0; which < kTlMpiChores; ++which) {
        void (*const chore)(void) = chores[which];
        if (chore != NULL) {
            chore();
        }
    }
}

/* Each thread has its own time, so that one that polls cannot hide another that is blocked. */
static void say_if_blocked(int64_t now) {
    static _Thread_local int64_t due;
    if (now < due) {
        return;
    }
    due = now + kBlockedNanoseconds;
    if (tl_mpi_is_blocked()) {
        tl_blocked(tl_mpi.endpoint);
    }
}

void tl_mpi_yield(void) {
    static atomic_uint quick_yields;
    const int64_t start = tl_mpi_time();
    sched_yield();
    if (tl_mpi_time() - start >= kSlowYieldNanoseconds) {
        atomic_store_explicit(&quick_yields, 0, memory_order_relaxed);
        atomic_store_explicit(&tl_mpi_idling.polls_before_yield, kPollsOnSharedCore, memory_order_relaxed);
    } else if (atomic_fetch_add_explicit(&quick_yields, 1, memory_order_relaxed) >= kQuickYieldsOnOwnCore) {
        atomic_store_explicit(&tl_mpi_idling.polls_before_yield, kPollsOnOwnCore, memory_order_relaxed);
    }
    say_if_blocked(start);
    tl_mpi_end_idling();
}
