// Linked into an MPI program, makes each rank print what the kernel books to it just before MPI
// ends: its RC queue pairs, by `rdma resource show`, and its pinned memory, by VmPin. It knows
// nothing of Trunkline, so it measures any transport on a kernel device.
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kLineLength = 512, kUnknown = -1 };

// The kernel books an object to the thread that made it, not to its process.
static bool is_own_thread(long thread) {
    char path[kLineLength];
    snprintf(path, sizeof(path), "/proc/self/task/%ld", thread);
    return access(path, F_OK) == 0;
}

static long number_after(const char* line, const char* label) {
    const char* found = strstr(line, label);
    return found == NULL ? kUnknown : strtol(found + strlen(label), NULL, 10);
}

static long count_rc_queue_pairs(void) {
    FILE* listing = popen("rdma resource show qp", "r");
    if (listing == NULL) {
        return kUnknown;
    }
    long count = 0;
    char line[kLineLength];
    while (fgets(line, sizeof(line), listing) != NULL) {
        if (strstr(line, " type RC ") != NULL && is_own_thread(number_after(line, " pid "))) {
            ++count;
        }
    }
    return pclose(listing) == 0 ? count : kUnknown;
}

static long pinned_kib(void) {
    FILE* status = fopen("/proc/self/status", "r");
    if (status == NULL) {
        return kUnknown;
    }
    long kib = kUnknown;
    char line[kLineLength];
    while (kib == kUnknown && fgets(line, sizeof(line), status) != NULL) {
        kib = number_after(line, "VmPin:");
    }
    fclose(status);
    return kib;
}

int MPI_Finalize(void) {
    int rank = 0;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("kernel census: rank %d, %ld RC queue pairs, %ld KiB pinned\n", rank, count_rc_queue_pairs(),
           pinned_kib());
    fflush(stdout);
    // No rank may close its connections while another is still counting.
    PMPI_Barrier(MPI_COMM_WORLD);
    return PMPI_Finalize();
}
