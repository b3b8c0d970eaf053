/* Collectives, whose every byte is written before and read afterwards. */
#include <string.h>

#include "patterns.h"

static int barrier(int size) {
    (void)size;
    MPI_Barrier(MPI_COMM_WORLD);
    return 1;
}

static int allreduce(int size) {
    /* Small enough that no sum carries into the next byte. */
    const uint64_t value = ++serial % 128;
    memset(out, (int)value, size);
    MPI_Allreduce(out, in, size / (int)sizeof(uint64_t), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    read_all(in, size, 2 * value);
    return 1;
}

static int broadcast(int size) {
    const int root = (int)(++serial % 2);
    if (rank == root) {
        memset(in, (char)serial, size);
    }
    MPI_Bcast(in, size, MPI_BYTE, root, MPI_COMM_WORLD);
    read_all(in, size, serial);
    return 1;
}

static int all_to_all(int size) {
    memset(out, (char)++serial, 2 * (size_t)size);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    read_all(in, 2 * size, serial);
    return 1;
}

const Pattern collective_patterns[] = {
    {"barrier-", barrier, 0, 0},
    {"allreduce-", allreduce, sizeof(uint64_t), ARENA},
    {"bcast-", broadcast, 1, ARENA},
    {"alltoall-", all_to_all, 1, ARENA / 2},
    {NULL},
};
