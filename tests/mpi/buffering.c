/* usage: buffering HOW    Two ranks count on more buffering than MPI promises.
 *
 * Rank 0 makes blocking sends, and rank 1 receives none until it has ended the wait that HOW names, which
 * only the last of them ends. With `send`, both ranks send before they receive. With `poll`, rank 1 tries
 * each of the polling calls for longer than the budget's growth takes, and then receives. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { kMessages = 50000, kLength = 1000, kDataTag = 0, kLastTag = 1, kPollingCalls = 7 };
static const double kSecondsOfEachPoll = 1.5;

static const char* how;

static bool is(const char* name) {
    return strcmp(how, name) == 0;
}

static void send_all(int peer) {
    int message[kLength / sizeof(int)] = {0};
    for (; message[0] < kMessages; ++message[0]) {
        MPI_Send(message, kLength, MPI_BYTE, peer, kDataTag, MPI_COMM_WORLD);
    }
    MPI_Send(NULL, 0, MPI_BYTE, peer, kLastTag, MPI_COMM_WORLD);
}

static bool receive_all(int peer) {
    int message[kLength / sizeof(int)] = {0};
    bool is_right = true;
    for (int number = 0; number < kMessages; ++number) {
        MPI_Recv(message, kLength, MPI_BYTE, peer, kDataTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        is_right &= message[0] == number;
    }
    return is_right;
}

static void poll_once(int call, MPI_Request* last) {
    int flag = 0;
    int index = 0;
    MPI_Message message;
    switch (call) {
        case 0:
            MPI_Test(last, &flag, MPI_STATUS_IGNORE);
            break;
        case 1:
            MPI_Testall(1, last, &flag, MPI_STATUSES_IGNORE);
            break;
        case 2:
            MPI_Testany(1, last, &index, &flag, MPI_STATUS_IGNORE);
            break;
        case 3:
            MPI_Testsome(1, last, &flag, &index, MPI_STATUSES_IGNORE);
            break;
        case 4:
            MPI_Request_get_status(*last, &flag, MPI_STATUS_IGNORE);
            break;
        case 5:
            MPI_Iprobe(0, kLastTag, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
            break;
        default:
            MPI_Improbe(0, kLastTag + 1, MPI_COMM_WORLD, &flag, &message, MPI_STATUS_IGNORE);
    }
}

static void poll_in_turn(MPI_Request* last) {
    for (int call = 0; call < kPollingCalls; ++call) {
        for (const double end = MPI_Wtime() + kSecondsOfEachPoll; MPI_Wtime() < end;) {
            poll_once(call, last);
        }
    }
}

static void wait_alone(MPI_Request* last) {
    if (is("probe")) {
        MPI_Probe(0, kLastTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (is("recv")) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, kLastTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, kLastTag, MPI_COMM_WORLD, last);
    if (is("wait")) {
        MPI_Waitall(1, last, MPI_STATUSES_IGNORE);
    } else if (is("poll")) {
        poll_in_turn(last);
    }
}

static void wait_together(MPI_Win window) {
    if (is("barrier")) {
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (is("fence")) {
        MPI_Win_fence(0, window);
    } else if (is("dup")) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Comm_free(&copy);
    }
}

int main(int argc, char** argv) {
    int rank = 0;
    MPI_Win window;
    MPI_Request last = MPI_REQUEST_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    how = argv[1];
    if (is("send")) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 1 - rank, kLastTag, MPI_COMM_WORLD, &last);
    }
    if (rank == 0 || is("send")) {
        send_all(1 - rank);
    } else {
        wait_alone(&last);
    }
    wait_together(window);
    if ((rank == 1 || is("send")) && receive_all(1 - rank)) {
        puts("all arrived in order");
    }
    MPI_Wait(&last, MPI_STATUS_IGNORE);
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
