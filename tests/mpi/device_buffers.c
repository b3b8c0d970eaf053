/* Two ranks exchange messages between buffers of the mock accelerator. Given `put`, they then put from
 * one. Given `window`, they make a window of one. */
#include <opal_config.h>

/* The linter reads this file against Open MPI 4.1, which has no accelerators. */
#if OPAL_MAJOR_VERSION >= 5

#include <mpi.h>
#include <opal/mca/accelerator/accelerator.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kCountMax = 200000 };

static void copy(void* to, const void* from, int count) {
    opal_accelerator.mem_copy(0, 0, to, from, count * sizeof(int), MCA_ACCELERATOR_TRANSFER_UNSPEC);
}

static bool exchange(int rank, void* out, void* in, int count) {
    static int values[kCountMax];
    for (int index = 0; index < count; ++index) {
        values[index] = index + rank + count;
    }
    copy(out, values, count);
    const int peer = 1 - rank;
    MPI_Request request;
    MPI_Isend(out, count, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    MPI_Recv(in, count, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    /* Back again, by the other two calls. */
    MPI_Irecv(out, count, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    MPI_Send(in, count, MPI_INT, peer, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int owner = 0; owner < 2; ++owner) {
        copy(values, owner == rank ? out : in, count);
        for (int index = 0; index < count; ++index) {
            if (values[index] != index + owner + count) {
                return false;
            }
        }
    }
    return true;
}

static bool put_from_device(int rank, void* out) {
    int slot = -1;
    copy(out, &rank, 1);
    MPI_Win window;
    MPI_Win_create(&slot, sizeof slot, sizeof slot, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return slot == 1 - rank;
}

int main(int argc, char** argv) {
    int rank = 0;
    void* out = NULL;
    void* in = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    opal_accelerator.mem_alloc(0, &out, kCountMax * sizeof(int));
    opal_accelerator.mem_alloc(0, &in, kCountMax * sizeof(int));
    if (!exchange(rank, out, in, 2) || !exchange(rank, out, in, kCountMax)) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (argc > 1 && strcmp(argv[1], "window") == 0) {
        MPI_Win window;
        MPI_Win_create(out, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    } else if (argc > 1 && !put_from_device(rank, out)) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    puts("device buffers were staged");
    return 0;
}

#endif
