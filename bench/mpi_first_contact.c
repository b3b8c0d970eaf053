/* The processor time that a job's first all-to-all takes, summed over its ranks and their threads.
 *
 * usage: mpirun -n RANKS mpi_first_contact
 *
 * Open MPI's pairwise algorithm, which makes every rank wait for each peer in turn, is the hardest case:
 * --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_alltoall_algorithm 2.
 *
 * Prints the seconds for the first and for the second. The ranks sleep before and after each, so that none
 * counts the time that it spins while others are still starting. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 2, PAUSE_SECONDS = 2 };

static double processor_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Until a time that all ranks share. */
static void sleep_on(struct timespec* until) {
    until->tv_sec += PAUSE_SECONDS;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, until, NULL);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int* values = calloc(2 * (size_t)size, sizeof *values);
    if (values == NULL) {
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    MPI_Bcast(&start, sizeof start, MPI_BYTE, 0, MPI_COMM_WORLD);

    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; ++round) {
        for (int peer = 0; peer < size; ++peer) {
            values[peer] = rank * size + peer + round;
        }
        sleep_on(&start);
        /* Already, since a rank that wakes late has had its service thread working for it. */
        const double before = processor_seconds();
        sleep_on(&start);
        MPI_Alltoall(values, 1, MPI_INT, values + size, 1, MPI_INT, MPI_COMM_WORLD);
        seconds[round] = processor_seconds() - before;
        for (int peer = 0; peer < size; ++peer) {
            if (values[size + peer] != peer * size + rank + round) {
                fprintf(stderr, "mpi_first_contact: received wrong data\n");
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
    }
    sleep_on(&start);
    double sums[ROUNDS];
    MPI_Reduce(seconds, sums, ROUNDS, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("first %.3f s, second %.3f s\n", sums[0], sums[1]);
    }
    free(values);
    return MPI_Finalize();
}
