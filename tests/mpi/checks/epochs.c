/* The ways to synchronise a window, and their errors. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/mpi/checks/check.h"

static MPI_Win window_over(void* memory, MPI_Aint size, MPI_Comm comm) {
    MPI_Win window;
    MPI_Win_create(memory, size, sizeof(int), MPI_INFO_NULL, comm, &window);
    return window;
}

/* A count that is read and written back loses no step. */
void check_exclusive_locks(void) {
    enum { kSteps = 20 };
    int count = 0;
    MPI_Win window = window_over(&count, sizeof count, world);
    for (int step = 0; step < kSteps; ++step) {
        int value = -1;
        int again = -1;
        MPI_Request request;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Rget(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        ++value;
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);

        MPI_Win_lock_all(0, window);
        MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush_all(window);
        MPI_Get(&again, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock_all(window);
        REQUIRE(again == value);
    }
    MPI_Win_free(&window);
    REQUIRE(count == (rank == 0 ? kSteps * ranks : 0));
}

/* Rank 0 reaches its two targets in the opposite order to rank 1, which has time to lock the first. */
void check_lock_all_meets_exclusive_locks(void) {
    const int first = ranks - 1;
    const int second = ranks - 2;
    int slot = -1;
    MPI_Win window = window_over(&slot, sizeof slot, world);
    if (rank == 0) {
        MPI_Win_lock_all(0, window);
        MPI_Put(&rank, 1, MPI_INT, second, 0, 1, MPI_INT, window);
        MPI_Win_flush(second, window);
        MPI_Send(NULL, 0, MPI_BYTE, 1, 0, world);
        usleep(50000);
        MPI_Put(&rank, 1, MPI_INT, first, 0, 1, MPI_INT, window);
        MPI_Win_unlock_all(window);
    } else if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, first, 0, window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, second, 0, window);
        MPI_Put(&rank, 1, MPI_INT, first, 0, 1, MPI_INT, window);
        MPI_Put(&rank, 1, MPI_INT, second, 0, 1, MPI_INT, window);
        MPI_Win_unlock(second, window);
        MPI_Win_unlock(first, window);
    }
    MPI_Win_free(&window);
    REQUIRE(slot == (rank >= second ? 1 : -1));
}

void check_post_and_start(void) {
    int slot = -1;
    MPI_Group whole;
    MPI_Group other;
    MPI_Comm_group(world, &whole);
    MPI_Group_incl(whole, 1, &partner, &other);
    MPI_Win window = window_over(&slot, sizeof slot, world);
    for (int round = 0; round < 10; ++round) {
        slot = 100 * round;
        MPI_Win_post(other, 0, window);
        MPI_Win_start(other, 0, window);
        MPI_Accumulate(&rank, 1, MPI_INT, partner, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_complete(window);
        for (int has_ended = false; round % 2 == 0 && !has_ended;) {
            MPI_Win_test(window, &has_ended);
        }
        if (round % 2 != 0) {
            MPI_Win_wait(window);
        }
        REQUIRE(slot == 100 * round + partner);
    }
    MPI_Win_free(&window);
    MPI_Group_free(&other);
    MPI_Group_free(&whole);
}

/* The target makes no call until the origin, at its very end, raises the last word. */
void check_target_may_compute(void) {
    enum { kData, kCounter, kFlag, kWords };
    static _Atomic int64_t words[kWords];
    const int64_t seven = 7;
    int64_t got = 0;
    int64_t earlier[2] = {-1, -1};
    MPI_Win window;
    MPI_Win_create((void*)words, sizeof words, sizeof *words, MPI_INFO_NULL, world, &window);
    if (is_sender) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
        MPI_Put(&seven, 1, MPI_INT64_T, partner, kData, 1, MPI_INT64_T, window);
        MPI_Win_flush(partner, window);
        MPI_Get(&got, 1, MPI_INT64_T, partner, kData, 1, MPI_INT64_T, window);
        MPI_Fetch_and_op(&seven, &earlier[0], MPI_INT64_T, partner, kCounter, MPI_SUM, window);
        MPI_Win_unlock(partner, window);
        MPI_Win_lock_all(0, window);
        MPI_Compare_and_swap(&earlier[0], &seven, &earlier[1], MPI_INT64_T, partner, kCounter, window);
        MPI_Win_flush(partner, window);
        MPI_Accumulate(&seven, 1, MPI_INT64_T, partner, kFlag, 1, MPI_INT64_T, MPI_REPLACE, window);
        MPI_Win_unlock_all(window);
        REQUIRE(got == seven && earlier[0] == 0 && earlier[1] == seven);
    }
    while (!is_sender && words[kFlag] == 0) {
        usleep(1000);
    }
    MPI_Win_free(&window);
}

enum { kScattered = 2000 };

static void put_and_get_scattered(MPI_Datatype type, int round, MPI_Win window) {
    int out[kScattered];
    int in[kScattered] = {0};
    for (int index = 0; index < kScattered; ++index) {
        out[index] = index + round;
    }
    MPI_Request request;
    MPI_Put(out, kScattered, MPI_INT, partner, 0, 1, type, window);
    MPI_Win_flush(partner, window);
    MPI_Rget(in, kScattered, MPI_INT, partner, 0, 1, type, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(memcmp(in, out, sizeof in) == 0);
}

/* Twice the target computes until the origin raises a flag: once under a get, once under puts. When it calls
 * MPI again, the first put's order is still waiting there, and must not undo the second. */
void check_scattered_while_target_computes(void) {
    enum { kFlag = 1, kComputes = 3 }; /* in the gaps */
    static _Atomic int memory[2 * kScattered];
    int in[kScattered];
    MPI_Datatype type;
    MPI_Type_vector(kScattered, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    memory[2] = rank;
    for (int phase = 1; phase <= 2; ++phase) {
        MPI_Win window = window_over((void*)memory, sizeof memory, world);
        if (is_sender) {
            MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
            for (int computes = 0; computes != phase; MPI_Win_flush(partner, window)) {
                MPI_Get(&computes, 1, MPI_INT, partner, kComputes, 1, MPI_INT, window);
            }
            if (phase == 1) {
                MPI_Get(in, kScattered, MPI_INT, partner, 0, 1, type, window);
                MPI_Win_flush(partner, window);
                REQUIRE(in[0] == 0 && in[1] == partner);
            } else {
                put_and_get_scattered(type, 1, window);
                put_and_get_scattered(type, 2, window);
            }
            MPI_Put(&phase, 1, MPI_INT, partner, kFlag, 1, MPI_INT, window);
            MPI_Win_unlock(partner, window);
        }
        for (memory[kComputes] = phase; !is_sender && memory[kFlag] != phase;) {
            usleep(1000);
        }
        MPI_Win_free(&window);
    }
    REQUIRE(is_sender || (memory[0] == 2 && memory[2 * kScattered - 2] == kScattered + 1));
    MPI_Type_free(&type);
}

/* The target raises the flag at `place` once it has left MPI. */
static void await_computing(int place, MPI_Win window) {
    for (int computes = false; !computes; MPI_Win_flush(partner, window)) {
        MPI_Get(&computes, 1, MPI_INT, partner, place, 1, MPI_INT, window);
    }
}

void check_busy_origin_takes_orders_back(void) {
    enum { kFlag = 1, kComputes = 3, kPieces = 100 };
    static _Atomic int memory[2 * kPieces];
    MPI_Datatype type;
    MPI_Type_vector(kPieces, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    memory[2] = rank;
    MPI_Win window = window_over((void*)memory, sizeof memory, world);
    if (is_sender) {
        int in[kPieces];
        MPI_Request request;
        MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
        await_computing(kComputes, window);
        MPI_Rget(in, kPieces, MPI_INT, partner, 0, 1, type, window, &request);
        wait_busily(&request);
        REQUIRE(in[1] == partner);
        MPI_Put(&ranks, 1, MPI_INT, partner, kFlag, 1, MPI_INT, window);
        MPI_Win_unlock(partner, window);
    }
    for (memory[kComputes] = true; !is_sender && memory[kFlag] == 0;) {
        usleep(1000);
    }
    MPI_Win_free(&window);
    MPI_Type_free(&type);
}

static void probe_with_success(void) {
    int found = false;
    MPI_Iprobe(0, 1, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    REQUIRE(found);
}

static void probe_without_waiting(void) {
    MPI_Probe(0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void receive_without_waiting(void) {
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

/* The target repeats one call until it sees an accumulate that only it can carry out. */
void check_calls_that_never_wait_serve(void) {
    void (*const calls[])(void) = {probe_with_success, probe_without_waiting, receive_without_waiting};
    const float one = 1;
    MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_SELF);
    probe_without_waiting();
    for (size_t index = 0; index < sizeof calls / sizeof *calls; ++index) {
        volatile struct {
            int computes;
            float sum;
        } memory = {false, 0};
        MPI_Win window = window_over((void*)&memory, sizeof memory, world);
        if (is_sender) {
            MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
            await_computing(0, window);
            MPI_Accumulate(&one, 1, MPI_FLOAT, partner, 1, 1, MPI_FLOAT, MPI_SUM, window);
            MPI_Win_unlock(partner, window);
        }
        for (memory.computes = true; !is_sender && memory.sum < one; usleep(100)) {
            calls[index]();
        }
        MPI_Win_free(&window);
    }
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

/* The target's gets end within their calls, so waiting for them does not poll. */
void check_loops_of_requests_serve(void) {
    const float one = 1;
    float* sum = NULL;
    MPI_Win window;
    MPI_Win_allocate(sizeof *sum, sizeof *sum, MPI_INFO_NULL, world, &sum, &window);
    *sum = 0;
    MPI_Win_lock_all(0, window);
    MPI_Barrier(world);
    if (is_sender) {
        usleep(20000);
        MPI_Accumulate(&one, 1, MPI_FLOAT, partner, 0, 1, MPI_FLOAT, MPI_SUM, window);
    }
    for (float seen = 0; !is_sender && seen < one;) {
        MPI_Request request;
        MPI_Rget(&seen, 1, MPI_FLOAT, rank, 0, 1, MPI_FLOAT, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* The halves of a split have the same id, and on one host they share its folders. */
void check_disjoint_windows(void) {
    MPI_Comm half;
    MPI_Comm_split(world, rank % 2, rank, &half);
    for (int round = 0; round < 30; ++round) {
        int* slot = NULL;
        MPI_Win window;
        MPI_Barrier(world);
        MPI_Win_allocate(sizeof *slot, sizeof *slot, MPI_INFO_NULL, half, &slot, &window);
        MPI_Win_fence(0, window);
        MPI_Put(&rank, 1, MPI_INT, (rank / 2 + 1) % (ranks / 2), 0, 1, MPI_INT, window);
        MPI_Win_fence(0, window);
        REQUIRE(*slot == (rank + ranks - 2) % ranks);
        MPI_Win_free(&window);
    }
    MPI_Comm_free(&half);
}

void check_window_errors(void) {
    int slots[2] = {0, 0};
    const int values[2] = {1, 2};
    MPI_Win window = window_over(slots, sizeof slots, world);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    REQUIRE(class_of(MPI_Put(values, 2, MPI_INT, partner, 0, 2, MPI_INT, window)) == MPI_ERR_RMA_SYNC);
    REQUIRE(class_of(MPI_Win_unlock(partner, window)) == MPI_ERR_RMA_SYNC);
    REQUIRE(class_of(MPI_Win_attach(window, slots, sizeof slots)) == MPI_ERR_RMA_FLAVOR);
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
    REQUIRE(class_of(MPI_Win_fence(0, window)) == MPI_ERR_RMA_SYNC);
    REQUIRE(class_of(MPI_Win_flush(MPI_ANY_SOURCE, window)) == MPI_ERR_RANK);
    REQUIRE(class_of(MPI_Win_flush(ranks, window)) == MPI_ERR_RANK);
    REQUIRE(class_of(MPI_Win_flush_local(ranks, window)) == MPI_ERR_RANK);
    REQUIRE(class_of(MPI_Put(values, 2, MPI_INT, partner, 1, 2, MPI_INT, window)) == MPI_ERR_RMA_RANGE);
    REQUIRE(class_of(MPI_Accumulate(values, 2, MPI_INT, partner, 1, 2, MPI_INT, MPI_SUM, window)) ==
            MPI_ERR_RMA_RANGE);
    REQUIRE(MPI_Put(values, 1, MPI_INT, partner, 0, 1, MPI_INT, window) == MPI_SUCCESS);
    REQUIRE(MPI_Win_unlock(partner, window) == MPI_SUCCESS);
    MPI_Win_free(&window);
    REQUIRE(slots[0] == 1 && slots[1] == 0);
}
