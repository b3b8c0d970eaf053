/* Spawns one copy of itself, and gets a number from it. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    int value = 0;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        printf("the child sent %d\n", value);
    } else {
        value = 42;
        MPI_Send(&value, 1, MPI_INT, 0, 0, other);
    }
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return 0;
}
