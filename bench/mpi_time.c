/* A library to preload, which sums the time that a rank spends in the calls by which LAMMPS, hpcc and GROMACS
 * communicate. Only one thread may call MPI.
 *
 * MPI_Finalize writes mpi_time.RANK in the working folder, with a line "NAME CALLS SECONDS" for each call
 * that was made, and one named "run" for the time since MPI was initialised. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

struct account {
    const char* name;
    long calls;
    double seconds;
    struct account* next;
};

static struct account* accounts;
static double started;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void charge(struct account* account, double since) {
    account->seconds += now() - since;
    if (account->calls++ == 0) {
        account->next = accounts;
        accounts = account;
    }
}

#define TIMED(call, parameters, arguments)       \
    int MPI_##call parameters {                  \
        static struct account account = {#call}; \
        const double since = now();              \
        const int error = PMPI_##call arguments; \
        charge(&account, since);                 \
        return error;                            \
    }

TIMED(Send, (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),
      (data, count, type, peer, tag, comm))
TIMED(Rsend, (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),
      (data, count, type, peer, tag, comm))
TIMED(Ssend, (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),
      (data, count, type, peer, tag, comm))
TIMED(Isend,
      (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
       MPI_Request* request),
      (data, count, type, peer, tag, comm, request))
TIMED(Issend,
      (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
       MPI_Request* request),
      (data, count, type, peer, tag, comm, request))
TIMED(Recv, (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status* status),
      (data, count, type, peer, tag, comm, status))
TIMED(Irecv,
      (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request),
      (data, count, type, peer, tag, comm, request))
TIMED(Sendrecv,
      (const void* out, int out_count, MPI_Datatype out_type, int to, int out_tag, void* in, int in_count,
       MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, MPI_Status* status),
      (out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag, comm, status))
TIMED(Iprobe, (int peer, int tag, MPI_Comm comm, int* found, MPI_Status* status),
      (peer, tag, comm, found, status))
TIMED(Test, (MPI_Request * request, int* done, MPI_Status* status), (request, done, status))
TIMED(Testany, (int count, MPI_Request* requests, int* index, int* done, MPI_Status* status),
      (count, requests, index, done, status))
TIMED(Wait, (MPI_Request * request, MPI_Status* status), (request, status))
TIMED(Waitall, (int count, MPI_Request* requests, MPI_Status* statuses), (count, requests, statuses))
TIMED(Waitany, (int count, MPI_Request* requests, int* index, MPI_Status* status),
      (count, requests, index, status))
TIMED(Barrier, (MPI_Comm comm), (comm))
TIMED(Bcast, (void* data, int count, MPI_Datatype type, int root, MPI_Comm comm),
      (data, count, type, root, comm))
TIMED(Reduce, (const void* out, void* in, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
      (out, in, count, type, op, root, comm))
TIMED(Allreduce, (const void* out, void* in, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (out, in, count, type, op, comm))
TIMED(Scan, (const void* out, void* in, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (out, in, count, type, op, comm))
TIMED(Reduce_scatter,
      (const void* out, void* in, const int* counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (out, in, counts, type, op, comm))
TIMED(Gather,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count, MPI_Datatype in_type,
       int root, MPI_Comm comm),
      (out, out_count, out_type, in, in_count, in_type, root, comm))
TIMED(Scatter,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count, MPI_Datatype in_type,
       int root, MPI_Comm comm),
      (out, out_count, out_type, in, in_count, in_type, root, comm))
TIMED(Allgather,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count, MPI_Datatype in_type,
       MPI_Comm comm),
      (out, out_count, out_type, in, in_count, in_type, comm))
TIMED(Alltoall,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, int in_count, MPI_Datatype in_type,
       MPI_Comm comm),
      (out, out_count, out_type, in, in_count, in_type, comm))
TIMED(Gatherv,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, const int* in_counts,
       const int* in_places, MPI_Datatype in_type, int root, MPI_Comm comm),
      (out, out_count, out_type, in, in_counts, in_places, in_type, root, comm))
TIMED(Allgatherv,
      (const void* out, int out_count, MPI_Datatype out_type, void* in, const int* in_counts,
       const int* in_places, MPI_Datatype in_type, MPI_Comm comm),
      (out, out_count, out_type, in, in_counts, in_places, in_type, comm))
TIMED(Scatterv,
      (const void* out, const int* out_counts, const int* out_places, MPI_Datatype out_type, void* in,
       int in_count, MPI_Datatype in_type, int root, MPI_Comm comm),
      (out, out_counts, out_places, out_type, in, in_count, in_type, root, comm))
TIMED(Alltoallv,
      (const void* out, const int* out_counts, const int* out_places, MPI_Datatype out_type, void* in,
       const int* in_counts, const int* in_places, MPI_Datatype in_type, MPI_Comm comm),
      (out, out_counts, out_places, out_type, in, in_counts, in_places, in_type, comm))
TIMED(Comm_dup, (MPI_Comm comm, MPI_Comm* made), (comm, made))
TIMED(Comm_split, (MPI_Comm comm, int colour, int key, MPI_Comm* made), (comm, colour, key, made))

int MPI_Init(int* argc, char*** argv) {
    const int error = PMPI_Init(argc, argv);
    started = now();
    return error;
}

int MPI_Init_thread(int* argc, char*** argv, int wanted, int* provided) {
    const int error = PMPI_Init_thread(argc, argv, wanted, provided);
    started = now();
    return error;
}

int MPI_Finalize(void) {
    static struct account run = {"run"};
    charge(&run, started);
    int rank = 0;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char path[32];
    snprintf(path, sizeof path, "mpi_time.%d", rank);
    FILE* file = fopen(path, "w");
    if (file == NULL) {
        perror(path);
        return PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (const struct account* each = accounts; each != NULL; each = each->next) {
        fprintf(file, "%s %ld %.9f\n", each->name, each->calls, each->seconds);
    }
    fclose(file);
    return PMPI_Finalize();
}
