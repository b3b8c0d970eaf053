/* Times patterns through plain MPI, so that every transport is measured by the same code.
 *
 * usage: mpirun -n 2 mpi_patterns [--threads] CASE...
 *
 * A case is PATTERN-SIZE, as in latency-8 or stream-64K. Each prints "CASE NANOSECONDS": the median over
 * rounds of the time per operation. --threads asks for MPI_THREAD_MULTIPLE. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "patterns.h"

enum { ROUNDS = 7 };
static const double ROUND_SECONDS = 0.004;

int rank;
int peer;
char* out;
char* in;
uint64_t serial;

void fail(const char* why, const char* what) {
    fprintf(stderr, "mpi_patterns: %s %s\n", why, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void read_all(const char* message, int size, uint64_t value) {
    check(message, size, value);
    if (memcmp(message, message + size / 2, size / 2) != 0) {
        fail("received", "wrong data");
    }
}

static bool parse_size(const Pattern* pattern, const char* name, int* size) {
    if (strncmp(name, pattern->prefix, strlen(pattern->prefix)) != 0) {
        return false;
    }
    char* unit = NULL;
    const long count = strtol(name + strlen(pattern->prefix), &unit, 10);
    const int shift = strcmp(unit, "K") == 0 ? 10 : strcmp(unit, "M") == 0 ? 20 : 0;
    if ((shift == 0 && *unit != '\0') || count < 0 || count > pattern->most >> shift) {
        return false;
    }
    *size = (int)(count << shift);
    return *size >= pattern->least && (*size == 0 || *size % pattern->least == 0);
}

static const Pattern* parse_case(const char* name, int* size) {
    const Pattern* const groups[] = {message_patterns, collective_patterns, window_patterns, NULL};
    for (const Pattern* const* group = groups; *group != NULL; group++) {
        for (const Pattern* pattern = *group; pattern->prefix != NULL; pattern++) {
            if (parse_size(pattern, name, size)) {
                return pattern;
            }
        }
    }
    fail("does not know the pattern, or cannot run the size, of", name);
}

/* Both ranks get rank 0's time. */
static double time_steps(const Pattern* pattern, int size, long steps, long* operations) {
    *operations = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (long step = 0; step < steps; step++) {
        *operations += pattern->step(size);
    }
    seconds += MPI_Wtime();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void* left, const void* right) {
    return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static double measure(const char* name) {
    int size = 0;
    const Pattern* pattern = parse_case(name, &size);
    if (pattern->open != NULL) {
        pattern->open(size);
    }
    long steps = 1;
    long operations = 0;
    time_steps(pattern, size, 2, &operations);
    while (time_steps(pattern, size, steps, &operations) < ROUND_SECONDS) {
        steps *= 2;
    }
    double each[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        each[round] = time_steps(pattern, size, steps, &operations);
        each[round] /= (double)operations;
    }
    if (pattern->close != NULL) {
        pattern->close();
    }
    qsort(each, ROUNDS, sizeof *each, ascending);
    return each[ROUNDS / 2];
}

static char* make_arena(void) {
    char* arena = aligned_alloc(4096, ARENA);
    if (arena == NULL) {
        fail("is out of", "memory");
    }
    return memset(arena, 1, ARENA);
}

int main(int argc, char** argv) {
    const bool threads = argc > 1 && strcmp(argv[1], "--threads") == 0;
    const int wanted = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided = 0;
    int ranks = 0;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || provided < wanted) {
        fail("needs", ranks != 2 ? "two ranks" : "MPI_THREAD_MULTIPLE");
    }
    peer = 1 - rank;
    out = make_arena();
    in = make_arena();
    for (int i = threads ? 2 : 1; i < argc; i++) {
        const double seconds = measure(argv[i]);
        if (rank == 0) {
            printf("%s %.1f\n", argv[i], seconds * 1e9);
        }
    }
    MPI_Finalize();
    return 0;
}
