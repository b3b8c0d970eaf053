#include "mpi-shim/idling.h"

#include <sched.h>
#include <stdint.h>
#include <time.h>

enum {
    kPollsOnOwnCore = 1024,
    kPollsOnSharedCore = 4,
    /* More than the bare system call takes, and less than two switches of process. */
    kSlowYieldNanoseconds = 2000,
    /* The scheduler often declines a yield although others wait, so one quick yield proves nothing. */
    kQuickYieldsOnOwnCore = 32
};

struct tl_mpi_idling tl_mpi_idling = {.polls_before_yield = kPollsOnSharedCore};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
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
    tl_mpi_end_idling();
}
