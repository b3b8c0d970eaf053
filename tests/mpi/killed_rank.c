/* The last of four ranks is killed. Under mpirun --enable-recovery, every call that needs it must return an
 * error, and the other three must still reach each other. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { kVictim = 3 };

static int call_victim(int rank) {
    int value = 0;
    MPI_Request request;
    switch (rank) {
        case 0:
            return MPI_Recv(&value, 1, MPI_INT, kVictim, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        case 1:
            return MPI_Ssend(&value, 1, MPI_INT, kVictim, 0, MPI_COMM_WORLD);
        default:
            MPI_Irecv(&value, 1, MPI_INT, kVictim, 0, MPI_COMM_WORLD, &request);
            return MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    int rank = 0;
    MPI_Comm survivors;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == kVictim, rank, &survivors);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

    /* The victim hears from everybody, so nobody is still setting up when it dies. */
    int ranks[kVictim + 1];
    MPI_Gather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, kVictim, MPI_COMM_WORLD);
    if (rank == kVictim) {
        raise(SIGKILL);
    }
    int errors = call_victim(rank) != MPI_SUCCESS;
    errors += call_victim((rank + 1) % kVictim) != MPI_SUCCESS;
    MPI_Allreduce(MPI_IN_PLACE, &errors, 1, MPI_INT, MPI_SUM, survivors);
    printf("rank %d: the survivors had %d errors\n", rank, errors);
    fflush(stdout);

    /* MPI_Finalize would wait for the victim, and without it nothing waits for the last messages to leave. */
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_RETURN);
    MPI_Barrier(survivors);
    _exit(0);
}
