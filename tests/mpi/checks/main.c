/* usage: mpi_checks NAME...    Each is a check or a group of kChecks. A name with "threads" asks for them.
 * With the name "spawned", half of the ranks are a second job. With "from_group", the checks run on a
 * communicator that is made from a group. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/mpi/checks/check.h"

MPI_Comm world;
int rank;
int ranks;
int partner;
bool is_sender;

const int kLengths[kLengthCount] = {0, kShort, kMedium, kLong};

#define CHECK(group, name) \
    { #group, #name, check_##name }

static const struct {
    const char* group;
    const char* name;
    void (*run)(void);
} kChecks[] = {
    CHECK(messages, send_modes),
    CHECK(messages, synchronous_send_waits),
    CHECK(messages, buffered_send_needs_room),
    CHECK(messages, persistent_requests),
    CHECK(messages, freed_requests),
    CHECK(messages, largest_tag),
    CHECK(messages, wildcards),
    CHECK(messages, wildcards_miss_collectives),
    CHECK(messages, sources_in_communicators),
    CHECK(messages, intercommunicators),
    CHECK(messages, probes),
    CHECK(messages, matched_probes),
    CHECK(messages, cancel),
    CHECK(messages, progress_of_collectives),
    CHECK(messages, strided_data),
    CHECK(messages, displaced_data),
    CHECK(messages, random_types),
    CHECK(messages, files),
    CHECK(truncation, empty_receive),
    CHECK(truncation, truncation),
    CHECK(waits, failed_waits),
    CHECK(waits, slow_tests_drive_open_mpi),
    CHECK(freed, freed_communicators),
    CHECK(freed, left_messages_return_budget),
    CHECK(freed, busy_rank_drops_late_messages),
    CHECK(windows, put_and_get),
    CHECK(selection, allocated_window),
    CHECK(windows, shared_counter),
    CHECK(windows, short_atomics),
    CHECK(windows, message_beside_busy_window),
    CHECK(windows, scattered_between_fences),
    CHECK(windows, scattered_under_locks),
    CHECK(windows, read_only_window),
    CHECK(windows, every_atomic),
    CHECK(windows, accumulates_keep_order),
    CHECK(windows, fetching_between_fences_ends_at_once),
    CHECK(windows, words_and_arrays_meet),
    CHECK(windows, short_integers_and_arrays_meet),
    CHECK(windows, short_integers_while_target_computes),
    CHECK(windows, short_integer_beside_busy_one),
    CHECK(windows, pair_types),
    CHECK(windows, exclusive_locks),
    CHECK(windows, lock_all_meets_exclusive_locks),
    CHECK(windows, post_and_start),
    CHECK(windows, target_may_compute),
    CHECK(windows, scattered_while_target_computes),
    CHECK(windows, busy_origin_takes_orders_back),
    CHECK(windows, calls_that_never_wait_serve),
    CHECK(windows, loops_of_requests_serve),
    CHECK(windows, disjoint_windows),
    CHECK(windows, window_errors),
    CHECK(dynamic, dynamic_windows),
    CHECK(dynamic, attaching_again),
    CHECK(dynamic, adjacent_regions),
    CHECK(dynamic, attaching_one_by_one),
    CHECK(threads, threads_keep_order),
    CHECK(threads, threads_share_probes),
    CHECK(threads, threads_hand_requests_on),
    CHECK(threads, threads_share_window),
    CHECK(threads, threads_share_dynamic_window),
};

void require(bool holds, const char* condition, const char* file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: on rank %d, this is false: %s\n", file, line, rank, condition);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static unsigned char pattern_at(size_t position, unsigned seed) {
    return (unsigned char)(position * 7 + position / 251 + (size_t)seed * 13 + 1);
}

unsigned char* make_pattern(size_t length, unsigned seed) {
    unsigned char* bytes = malloc(length + 1);
    for (size_t position = 0; position < length; ++position) {
        bytes[position] = pattern_at(position, seed);
    }
    return bytes;
}

bool is_pattern(const void* bytes, size_t length, unsigned seed) {
    for (size_t position = 0; position < length; ++position) {
        if (((const unsigned char*)bytes)[position] != pattern_at(position, seed)) {
            return false;
        }
    }
    return true;
}

int count_of(const MPI_Status* status, MPI_Datatype type) {
    int count = 0;
    MPI_Get_count(status, type, &count);
    return count;
}

int class_of(int error) {
    int error_class = MPI_SUCCESS;
    MPI_Error_class(error, &error_class);
    return error_class;
}

void wait_busily(MPI_Request* request) {
    for (int has_ended = false; !has_ended;) {
        MPI_Request others[2];
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &others[0]);
        MPI_Issend(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &others[1]);
        MPI_Test(request, &has_ended, MPI_STATUS_IGNORE);
        MPI_Waitall(2, others, MPI_STATUSES_IGNORE);
    }
}

static bool is_named(const char* name, int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        if (strcmp(argv[index], name) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_known(const char* name) {
    for (size_t index = 0; index < sizeof kChecks / sizeof *kChecks; ++index) {
        if (strcmp(name, kChecks[index].group) == 0 || strcmp(name, kChecks[index].name) == 0) {
            return true;
        }
    }
    return strcmp(name, "spawned") == 0 || strcmp(name, "from_group") == 0;
}

static bool wants_threads(int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        if (strstr(argv[index], "threads") != NULL) {
            return true;
        }
    }
    return false;
}

int main(int argc, char** argv) {
    const int wanted = wants_threads(argc, argv) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    for (int index = 1; index < argc; ++index) {
        REQUIRE(is_known(argv[index]));
    }
    const bool is_spawning = is_named("spawned", argc, argv);
    MPI_Comm all = is_spawning ? merge_with_spawned_job(argv) : MPI_COMM_WORLD;
    world = is_named("from_group", argc, argv) ? remake_from_group(all) : all;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    REQUIRE(provided == wanted && ranks % 2 == 0);
    partner = (rank + ranks / 2) % ranks;
    is_sender = rank < partner;

    int passed = 0;
    for (size_t index = 0; index < sizeof kChecks / sizeof *kChecks; ++index) {
        if (is_named(kChecks[index].group, argc, argv) || is_named(kChecks[index].name, argc, argv)) {
            kChecks[index].run();
            MPI_Barrier(world);
            ++passed;
            if (rank == 0) {
                printf("passed %s\n", kChecks[index].name);
                fflush(stdout);
            }
        }
    }
    REQUIRE(passed > 0);
    if (world != all) {
        MPI_Comm_free(&world);
    }
    /* Open MPI 4.1 hangs in disconnecting an intracommunicator of two jobs. */
    if (is_spawning) {
        MPI_Comm_free(&all);
    }
    MPI_Finalize();
    return 0;
}
