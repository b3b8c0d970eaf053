/* One-sided patterns, by rank 0 in one passive epoch, each operation with its flush. Rank 1 waits in MPI. */
#include <stddef.h>

#include "patterns.h"

enum { WORD = sizeof(uint64_t) };

static MPI_Win window;

static void create_window(int size) {
    MPI_Win_create(in + ARENA / 2, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
}

static void allocate_window(int size) {
    void* memory = NULL;
    MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_lock_all(0, window);
}

static void free_window(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static int put_and_get(int size) {
    stamp(out, size, ++serial);
    if (rank == 0) {
        MPI_Put(out, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
        MPI_Win_flush(peer, window);
        MPI_Get(in, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
        MPI_Win_flush(peer, window);
        check(in, size, serial);
    }
    return 2;
}

static int fetch_and_add(int size) {
    (void)size;
    const uint64_t one = 1;
    uint64_t seen[2] = {0, 1};
    for (int i = 0; rank == 0 && i < 2; i++) {
        MPI_Fetch_and_op(&one, &seen[i], MPI_UINT64_T, peer, 0, MPI_SUM, window);
        MPI_Win_flush(peer, window);
    }
    if (seen[1] != seen[0] + 1) {
        fail("fetched", "a wrong value");
    }
    return 2;
}

const Pattern window_patterns[] = {
    {"put-get-", put_and_get, 1, ARENA / 2, create_window, free_window},
    {"fetch-add-", fetch_and_add, WORD, WORD, create_window, free_window},
    {"shared-put-get-", put_and_get, 1, ARENA / 2, allocate_window, free_window},
    {"shared-fetch-add-", fetch_and_add, WORD, WORD, allocate_window, free_window},
    {NULL},
};
