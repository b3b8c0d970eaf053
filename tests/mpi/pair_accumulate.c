/* Replaces an array of each pair type in another rank's window, and fetches it back. Names the types whose
 * values change on the way. osc/rdma takes the size of such a type for its extent, whatever the BTL. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { kPairs = 10, kLargestExtent = 32, kBytes = kPairs * kLargestExtent };

static int survives(MPI_Datatype type, int rank) {
    _Alignas(kLargestExtent) char window_memory[kBytes] = {0};
    _Alignas(kLargestExtent) char sent[kBytes] = {0};
    _Alignas(kLargestExtent) char fetched[kBytes] = {0};
    /* Unpacking fills the values, and leaves the gaps zero. */
    char values[kBytes];
    int position = 0;
    for (int index = 0; index < kBytes; ++index) {
        values[index] = (char)(1 + index % 63);
    }
    MPI_Unpack(values, kBytes, &position, sent, kPairs, type, MPI_COMM_WORLD);

    MPI_Win window;
    MPI_Win_create(window_memory, kBytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(sent, kPairs, type, 0, 0, kPairs, type, MPI_REPLACE, window);
        MPI_Win_flush(0, window);
        MPI_Get_accumulate(sent, kPairs, type, fetched, kPairs, type, 0, 0, kPairs, type, MPI_NO_OP, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    return rank != 1 || memcmp(sent, fetched, kBytes) == 0;
}

int main(int argc, char** argv) {
    const MPI_Datatype types[] = {MPI_SHORT_INT, MPI_2INT,       MPI_FLOAT_INT,
                                  MPI_LONG_INT,  MPI_DOUBLE_INT, MPI_LONG_DOUBLE_INT};
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (size_t index = 0; index < sizeof types / sizeof(MPI_Datatype); ++index) {
        if (!survives(types[index], rank)) {
            char name[MPI_MAX_OBJECT_NAME];
            int length = 0;
            MPI_Type_get_name(types[index], name, &length);
            printf("%s\n", name);
        }
    }
    MPI_Finalize();
    return 0;
}
