/* Which receive gets which message, and what its status then says. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <opal_config.h>

#include <opal/runtime/opal_progress.h>

#include "tests/mpi/checks/check.h"

static int receive_int(int source, int tag, MPI_Comm comm, MPI_Status* status) {
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, source, tag, comm, status);
    return value;
}

void check_wildcards(void) {
    static const int kTags[] = {5, 6, 5, 7};
    if (is_sender) {
        for (int index = 0; index < 4; ++index) {
            MPI_Send(&index, 1, MPI_INT, partner, kTags[index], world);
        }
        return;
    }
    MPI_Status status;
    REQUIRE(receive_int(MPI_ANY_SOURCE, 7, world, &status) == 3 && status.MPI_SOURCE == partner);
    REQUIRE(receive_int(partner, MPI_ANY_TAG, world, &status) == 0 && status.MPI_TAG == 5);
    REQUIRE(receive_int(partner, 5, world, &status) == 2);
    REQUIRE(receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status) == 1 && status.MPI_TAG == 6);
}

void check_wildcards_miss_collectives(void) {
    int value = -1;
    int sum = 0;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &request);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, world);
    MPI_Send(&rank, 1, MPI_INT, partner, 0, world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(value == partner && sum == ranks * (ranks - 1) / 2);
}

/* Everybody sends its own rank to each peer, which asks for any source. */
static void exchange_ranks(MPI_Comm comm, int peers) {
    int own = 0;
    MPI_Comm_rank(comm, &own);
    MPI_Request* requests = calloc(peers, sizeof(MPI_Request));
    for (int peer = 0; peer < peers; ++peer) {
        MPI_Isend(&own, 1, MPI_INT, peer, 0, comm, &requests[peer]);
    }
    int sum = 0;
    for (int peer = 0; peer < peers; ++peer) {
        MPI_Status status;
        const int sender = receive_int(MPI_ANY_SOURCE, 0, comm, &status);
        REQUIRE(status.MPI_SOURCE == sender);
        sum += sender;
    }
    REQUIRE(sum == peers * (peers - 1) / 2);
    MPI_Waitall(peers, requests, MPI_STATUSES_IGNORE);
    free(requests);
}

/* Reversed, strided, and shuffled so that no formula gives the ranks. */
void check_sources_in_communicators(void) {
    const int colours[] = {0, rank % 2, 0};
    const int keys[] = {-rank, rank, rank ^ 1};
    for (int index = 0; index < 3; ++index) {
        MPI_Comm comm;
        int size = 0;
        MPI_Comm_split(world, colours[index], keys[index], &comm);
        MPI_Comm_size(comm, &size);
        exchange_ranks(comm, size);
        MPI_Comm_free(&comm);
    }
}

void check_intercommunicators(void) {
    MPI_Comm half;
    MPI_Comm between;
    MPI_Comm merged;
    MPI_Comm_split(world, is_sender, rank, &half);
    MPI_Intercomm_create(half, 0, world, is_sender ? ranks / 2 : 0, 0, &between);
    exchange_ranks(between, ranks / 2);
    int others = -1;
    const int side = is_sender;
    MPI_Allreduce(&side, &others, 1, MPI_INT, MPI_SUM, between);
    REQUIRE(others == (is_sender ? 0 : ranks / 2));
    MPI_Intercomm_merge(between, is_sender, &merged);
    exchange_ranks(merged, ranks);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

void check_probes(void) {
    for (int tag = 0; tag < kLengthCount; ++tag) {
        const int length = kLengths[tag];
        unsigned char* bytes = make_pattern(length, is_sender ? 1 : 2);
        if (is_sender) {
            MPI_Send(bytes, length, MPI_BYTE, partner, tag, world);
        } else {
            MPI_Status status;
            for (int is_found = false; !is_found;) {
                MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &is_found, &status);
            }
            REQUIRE(status.MPI_SOURCE == partner && status.MPI_TAG == tag);
            MPI_Probe(partner, tag, world, &status);
            REQUIRE(count_of(&status, MPI_BYTE) == length);
            MPI_Recv(bytes, length, MPI_BYTE, partner, tag, world, MPI_STATUS_IGNORE);
            REQUIRE(is_pattern(bytes, length, 1));
        }
        free(bytes);
    }
}

/* Two messages are claimed, and then received in the other order. */
void check_matched_probes(void) {
    unsigned char* bytes = make_pattern(kLong, is_sender ? 1 : 2);
    MPI_Request request;
    if (is_sender) {
        MPI_Isend(bytes, kLong, MPI_BYTE, partner, 0, world, &request);
        MPI_Ssend(&rank, 1, MPI_INT, partner, 0, world);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Message first;
        MPI_Message second;
        MPI_Message none;
        MPI_Status status;
        int is_found = true;
        int value = -1;
        MPI_Mprobe(MPI_ANY_SOURCE, 0, world, &first, &status);
        REQUIRE(status.MPI_SOURCE == partner && count_of(&status, MPI_BYTE) == kLong);
        MPI_Mprobe(partner, MPI_ANY_TAG, world, &second, &status);
        MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &is_found, &none, &status);
        REQUIRE(!is_found);
        MPI_Mrecv(&value, 1, MPI_INT, &second, &status);
        REQUIRE(value == partner && status.MPI_SOURCE == partner && second == MPI_MESSAGE_NULL);
        MPI_Imrecv(bytes, kLong, MPI_BYTE, &first, &request);
        MPI_Wait(&request, &status);
        REQUIRE(is_pattern(bytes, kLong, 1) && status.MPI_TAG == 0);
    }
    free(bytes);
}

/* Returns whether the receive was cancelled. */
static bool receive_and_cancel(int* value, int tag) {
    MPI_Request request;
    MPI_Status status;
    int is_cancelled = false;
    MPI_Irecv(value, 1, MPI_INT, partner, tag, world, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

/* A cancel that races the message's arrival loses nothing and doubles nothing. */
void check_cancel(void) {
    enum { kRounds = 200, kUnusedTag = 1 };
    int value = -1;
    REQUIRE(receive_and_cancel(&value, kUnusedTag) && value == -1);
    for (int round = 0; round < kRounds; ++round) {
        value = -1;
        MPI_Send(&round, 1, MPI_INT, partner, 0, world);
        if (receive_and_cancel(&value, 0)) {
            REQUIRE(value == -1);
            value = receive_int(partner, 0, world, MPI_STATUS_IGNORE);
        }
        REQUIRE(value == round);
    }
}

static void receive_truncated(MPI_Comm comm, int length, bool is_strided, bool is_early) {
    enum { kGuard = 0xee };
    const int room = length / 2;
    const int stride = is_strided ? 2 : 1;
    unsigned char* bytes = memset(malloc(length + 1), kGuard, length + 1);
    MPI_Datatype type;
    MPI_Type_vector(room, 1, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Status status;
    if (is_early) {
        MPI_Request request;
        MPI_Irecv(bytes, 1, type, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
        MPI_Barrier(comm);
        REQUIRE(class_of(MPI_Wait(&request, &status)) == MPI_ERR_TRUNCATE);
    } else {
        MPI_Barrier(comm);
        MPI_Probe(partner, 3, comm, MPI_STATUS_IGNORE);
        REQUIRE(class_of(MPI_Recv(bytes, 1, type, MPI_ANY_SOURCE, 3, comm, &status)) == MPI_ERR_TRUNCATE);
    }
    REQUIRE(status.MPI_SOURCE == partner && status.MPI_TAG == 3);
    unsigned char* sent = make_pattern(length, 1);
    for (int position = 0; position <= length; ++position) {
        const bool is_inside = position % stride == 0 && position / stride < room;
        REQUIRE(bytes[position] == (is_inside ? sent[position / stride] : kGuard));
    }
    REQUIRE(receive_int(partner, 3, comm, MPI_STATUS_IGNORE) == partner);
    MPI_Type_free(&type);
    free(sent);
    free(bytes);
}

/* Of three receives, one succeeds, one is truncated, and one is still pending. */
static void wait_with_a_failure(MPI_Comm comm, bool is_persistent, bool has_statuses) {
    int values[3] = {0};
    MPI_Request requests[3];
    MPI_Status statuses[3];
    for (int tag = 0; tag < 3; ++tag) {
        (is_persistent ? MPI_Recv_init : MPI_Irecv)(&values[tag], 1, MPI_INT, partner, tag, comm,
                                                    &requests[tag]);
    }
    if (is_persistent) {
        MPI_Startall(3, requests);
    }
    MPI_Send(NULL, 0, MPI_INT, partner, 0, comm);
    REQUIRE(MPI_Waitall(3, requests, has_statuses ? statuses : MPI_STATUSES_IGNORE) != MPI_SUCCESS);
    REQUIRE(values[0] == 7);
    if (has_statuses) {
        REQUIRE(statuses[0].MPI_ERROR == MPI_SUCCESS && count_of(&statuses[0], MPI_INT) == 1);
        REQUIRE(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
        REQUIRE(statuses[2].MPI_ERROR == MPI_ERR_PENDING);
    }
    MPI_Send(NULL, 0, MPI_INT, partner, 0, comm);
    REQUIRE(MPI_Wait(&requests[2], MPI_STATUS_IGNORE) == MPI_SUCCESS && values[2] == 7);
    for (int tag = 0; tag < 3; ++tag) {
        if (requests[tag] != MPI_REQUEST_NULL) {
            MPI_Request_free(&requests[tag]);
        }
    }
}

void check_failed_waits(void) {
    const int values[2] = {7, 8};
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int variant = 0; variant < 4; ++variant) {
        if (!is_sender) {
            wait_with_a_failure(comm, variant % 2 != 0, variant < 2);
            continue;
        }
        MPI_Recv(NULL, 0, MPI_INT, partner, 0, comm, MPI_STATUS_IGNORE);
        MPI_Send(values, 1, MPI_INT, partner, 0, comm);
        MPI_Send(values, 2, MPI_INT, partner, 1, comm);
        MPI_Recv(NULL, 0, MPI_INT, partner, 0, comm, MPI_STATUS_IGNORE);
        MPI_Send(values, 1, MPI_INT, partner, 2, comm);
    }
    MPI_Comm_free(&comm);
}

void check_truncation(void) {
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int index = 1; index < kLengthCount; ++index) {
        for (int variant = 0; variant < 4; ++variant) {
            if (!is_sender) {
                receive_truncated(comm, kLengths[index], variant % 2 != 0, variant < 2);
                continue;
            }
            unsigned char* bytes = make_pattern(kLengths[index], 1);
            MPI_Barrier(comm);
            REQUIRE(MPI_Send(bytes, kLengths[index], MPI_BYTE, partner, 3, comm) == MPI_SUCCESS);
            MPI_Send(&rank, 1, MPI_INT, partner, 3, comm);
            free(bytes);
        }
    }
    MPI_Comm_free(&comm);
}

enum { kByWait, kByTest, kByTestany, kByTestall, kByTestsome, kWaysToAwait };

/* The first request is null. */
static bool has_ended(int way, MPI_Request requests[2]) {
    int answer = -1;
    int index = -1;
    switch (way) {
        case kByTest:
            MPI_Test(&requests[1], &answer, MPI_STATUS_IGNORE);
            break;
        case kByTestany:
            MPI_Testany(2, requests, &index, &answer, MPI_STATUS_IGNORE);
            REQUIRE(index == (answer ? 1 : MPI_UNDEFINED));
            break;
        case kByTestall:
            MPI_Testall(2, requests, &answer, MPI_STATUSES_IGNORE);
            break;
        case kByTestsome:
            MPI_Testsome(2, requests, &answer, &index, MPI_STATUSES_IGNORE);
            break;
        default:
            answer = MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS;
    }
    REQUIRE(answer == (requests[1] == MPI_REQUEST_NULL));
    return answer;
}

/* Rank 0 sends only once its barrier has ended, for which the others must work while they receive. The last
 * way is a blocking receive. */
void check_progress_of_collectives(void) {
    for (int way = 0; way <= kWaysToAwait; ++way) {
        MPI_Request barrier;
        MPI_Ibarrier(world, &barrier);
        int value = rank;
        if (rank != 0 && way == kWaysToAwait) {
            value = receive_int(0, 0, world, MPI_STATUS_IGNORE);
        } else if (rank != 0) {
            MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
            value = -1;
            MPI_Irecv(&value, 1, MPI_INT, 0, 0, world, &requests[1]);
            while (!has_ended(way, requests)) {
            }
        }
        REQUIRE(value == rank);
        MPI_Wait(&barrier, MPI_STATUS_IGNORE);
        for (int peer = 1; peer < ranks && rank == 0; ++peer) {
            MPI_Send(&peer, 1, MPI_INT, peer, 0, world);
        }
    }
}

static int rounds_of_progress;

static int count_round(void) {
    ++rounds_of_progress;
    return 0;
}

/* Other components' requests move only in opal_progress. A series of rapid tests comes first. */
void check_slow_tests_drive_open_mpi(void) {
    enum { kRapidTests = 1000, kSteps = 100, kTestsPerStep = 3, kMostThatMaySkip = 32 };
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
    for (int test = 0; test < kRapidTests; ++test) {
        REQUIRE(!has_ended(kByTestany, requests));
    }
    rounds_of_progress = 0;
    opal_progress_register(count_round);
    for (int step = 0; step < kSteps; ++step) {
        usleep(10);
        for (int test = 0; test < kTestsPerStep; ++test) {
            REQUIRE(!has_ended(kByTest + test, requests));
        }
    }
    opal_progress_unregister(count_round);
    REQUIRE(rounds_of_progress >= kSteps * kTestsPerStep - kMostThatMaySkip);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

/* ob1 moves a long message by a get into the buffer, and here there is none. */
void check_empty_receive(void) {
    unsigned char* bytes = make_pattern(kLong, 0);
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (is_sender) {
        REQUIRE(MPI_Send(NULL, 0, MPI_BYTE, partner, 0, comm) == MPI_SUCCESS);
        REQUIRE(MPI_Send(bytes, kLong, MPI_BYTE, partner, 0, comm) == MPI_SUCCESS);
    } else {
        REQUIRE(MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        REQUIRE(class_of(MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, comm, MPI_STATUS_IGNORE)) ==
                MPI_ERR_TRUNCATE);
    }
    MPI_Comm_free(&comm);
    free(bytes);
}

static void leave_message(MPI_Comm comm) {
    const int stale = -1;
    MPI_Send(&stale, 1, MPI_INT, partner, 0, comm);
}

/* One message arrives before its communicator is freed. The next comes when the receiver has already given
 * the id to a communicator that the sender has no part in. */
void check_freed_communicators(void) {
    MPI_Comm old;
    MPI_Comm next;
    MPI_Comm_dup(world, &old);
    if (is_sender) {
        leave_message(old);
    } else {
        MPI_Probe(partner, 0, old, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&old);
    MPI_Comm_dup(world, &old);
    MPI_Barrier(world);
    int found = false;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, old, &found, MPI_STATUS_IGNORE);
    REQUIRE(!found);

    if (!is_sender) {
        MPI_Comm_free(&old);
        MPI_Comm_dup(MPI_COMM_SELF, &next);
    }
    MPI_Barrier(world);
    if (is_sender) {
        leave_message(old);
        MPI_Send(NULL, 0, MPI_BYTE, partner, 0, world);
        MPI_Comm_free(&old);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, world, MPI_STATUS_IGNORE);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, next, &found, MPI_STATUS_IGNORE);
        REQUIRE(!found);
        MPI_Comm_free(&next);
    }
}

/* With a small budget, these sends end only if the receiver drops what it will never receive. */
void check_left_messages_return_budget(void) {
    enum { kLeft = 300 };
    unsigned char* bytes = make_pattern(kLong, 0);
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    if (!is_sender) {
        MPI_Comm_free(&comm);
    }
    MPI_Barrier(world);
    if (is_sender) {
        for (int index = 0; index < kLeft; ++index) {
            MPI_Send(bytes, kMedium, MPI_BYTE, partner, index, comm);
        }
        MPI_Send(bytes, kLong, MPI_BYTE, partner, 0, comm);
        MPI_Comm_free(&comm);
    }
    free(bytes);
}

/* The synchronous send ends only when its message is dropped. */
void check_busy_rank_drops_late_messages(void) {
    MPI_Comm comm;
    MPI_Comm_dup(world, &comm);
    if (is_sender) {
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, world, MPI_STATUS_IGNORE);
        MPI_Ssend(NULL, 0, MPI_BYTE, partner, 0, comm);
        MPI_Send(NULL, 0, MPI_BYTE, partner, 0, world);
        MPI_Comm_free(&comm);
    } else {
        MPI_Request request;
        MPI_Comm_free(&comm);
        MPI_Irecv(NULL, 0, MPI_BYTE, partner, 0, world, &request);
        MPI_Send(NULL, 0, MPI_BYTE, partner, 0, world);
        wait_busily(&request);
    }
}
