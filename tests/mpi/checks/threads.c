/* MPI_THREAD_MULTIPLE. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "tests/mpi/checks/check.h"

enum { kThreads = 8, kMessages = 100, kLongEvery = 25 };

static void in_threads(void* (*work)(void*)) {
    pthread_t threads[kThreads];
    int numbers[kThreads];
    for (int number = 0; number < kThreads; ++number) {
        numbers[number] = number;
        REQUIRE(pthread_create(&threads[number], NULL, work, &numbers[number]) == 0);
    }
    for (int number = 0; number < kThreads; ++number) {
        pthread_join(threads[number], NULL);
    }
}

/* Each thread has a tag. Half of them block, and half use requests. */
static void* move_numbered_messages(void* number) {
    const int tag = *(int*)number;
    for (int message = 0; message < kMessages; ++message) {
        const int length = message % kLongEvery == 0 ? kLong : kShort;
        unsigned char* bytes = make_pattern(length, tag + message + !is_sender);
        MPI_Request request = MPI_REQUEST_NULL;
        if (is_sender && tag % 2 == 0) {
            MPI_Send(bytes, length, MPI_BYTE, partner, tag, world);
        } else if (is_sender) {
            MPI_Isend(bytes, length, MPI_BYTE, partner, tag, world, &request);
        } else if (tag < kThreads / 2) {
            MPI_Recv(bytes, length, MPI_BYTE, partner, tag, world, MPI_STATUS_IGNORE);
        } else {
            MPI_Irecv(bytes, length, MPI_BYTE, MPI_ANY_SOURCE, tag, world, &request);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        REQUIRE(is_pattern(bytes, length, tag + message));
        free(bytes);
    }
    return NULL;
}

void check_threads_keep_order(void) {
    in_threads(move_numbered_messages);
}

static MPI_Request handed_on[kThreads][kMessages];
static int handed_values[kThreads][kMessages];

static void* post_and_end(void* number) {
    const int tag = *(int*)number;
    for (int message = 0; message < kMessages; ++message) {
        int* value = &handed_values[tag][message];
        *value = is_sender ? message : -1;
        if (is_sender) {
            MPI_Issend(value, 1, MPI_INT, partner, tag, world, &handed_on[tag][message]);
        } else {
            MPI_Irecv(value, 1, MPI_INT, partner, tag, world, &handed_on[tag][message]);
        }
    }
    return NULL;
}

static void* wait_and_end(void* number) {
    MPI_Waitall(kMessages, handed_on[*(int*)number], MPI_STATUSES_IGNORE);
    return NULL;
}

/* Requests are freed by another thread than made them: by one that ends, and by one that frees them all. */
void check_threads_hand_requests_on(void) {
    for (int round = 0; round < 4; ++round) {
        in_threads(post_and_end);
        if (round % 2 == 0) {
            in_threads(wait_and_end);
        }
        for (int tag = 0; tag < kThreads; ++tag) {
            wait_and_end(&tag);
            for (int message = 0; message < kMessages; ++message) {
                REQUIRE(handed_values[tag][message] == message);
            }
        }
    }
}

static atomic_int times_received[kThreads * kMessages];

static void* move_claimed_messages(void* number) {
    for (int message = 0; message < kMessages; ++message) {
        int value = *(int*)number * kMessages + message;
        if (is_sender) {
            MPI_Send(&value, 1, MPI_INT, partner, value, world);
        } else {
            MPI_Message claimed;
            MPI_Status status;
            MPI_Mprobe(partner, MPI_ANY_TAG, world, &claimed, &status);
            MPI_Mrecv(&value, 1, MPI_INT, &claimed, MPI_STATUS_IGNORE);
            REQUIRE(value == status.MPI_TAG);
            ++times_received[value];
        }
    }
    return NULL;
}

void check_threads_share_probes(void) {
    in_threads(move_claimed_messages);
    for (int value = 0; value < kThreads * kMessages && !is_sender; ++value) {
        REQUIRE(times_received[value] == 1);
    }
}

enum { kAddsPerThread = 10 };
static MPI_Win shared_window;
static MPI_Aint totals_address;

struct totals {
    int64_t count;
    double sum;
};

static void* add_to_partner(void* unused) {
    const int64_t one = 1;
    const double half = 0.5;
    const MPI_Aint sum_address = totals_address + (MPI_Aint)offsetof(struct totals, sum);
    for (int add = 0; add < kAddsPerThread; ++add) {
        int64_t previous = -1;
        MPI_Fetch_and_op(&one, &previous, MPI_INT64_T, partner, totals_address, MPI_SUM, shared_window);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, partner, sum_address, 1, MPI_DOUBLE, MPI_SUM, shared_window);
        MPI_Win_flush(partner, shared_window);
        REQUIRE(previous >= add);
    }
    (void)unused;
    return NULL;
}

static void add_from_threads(const struct totals* totals) {
    MPI_Win_lock_all(0, shared_window);
    in_threads(add_to_partner);
    MPI_Win_unlock_all(shared_window);
    MPI_Win_free(&shared_window);
    REQUIRE(totals->count == (int64_t)kThreads * kAddsPerThread &&
            2 * totals->sum == kThreads * kAddsPerThread);
}

void check_threads_share_window(void) {
    struct totals totals = {0};
    totals_address = 0;
    MPI_Win_create(&totals, sizeof totals, 1, MPI_INFO_NULL, world, &shared_window);
    add_from_threads(&totals);
}

void check_threads_share_dynamic_window(void) {
    struct totals totals = {0};
    MPI_Win_create_dynamic(MPI_INFO_NULL, world, &shared_window);
    MPI_Win_attach(shared_window, &totals, sizeof totals);
    MPI_Get_address(&totals, &totals_address);
    MPI_Sendrecv_replace(&totals_address, 1, MPI_AINT, partner, 0, partner, 0, world, MPI_STATUS_IGNORE);
    add_from_threads(&totals);
}
