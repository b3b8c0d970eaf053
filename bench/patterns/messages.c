/* Point-to-point patterns. */
#include <string.h>

#include "patterns.h"

enum {
    STREAM_WINDOW = 64,
    STREAM_BYTES = 16 << 20,
    DEEP_WINDOW = 4096,
    SIGNAL_TAG = DEEP_WINDOW,
    LONG_BLOCK = 64,
    SHORT_BLOCK = 8
};

static MPI_Datatype vector;
static int vector_block; /* bytes, followed by a gap of the same size */
static MPI_Request requests[DEEP_WINDOW];

/* Rank `from` tells the other that it has got this far. */
static void signal_from(int from) {
    if (rank == from) {
        MPI_Send(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static int ping_pong(int count, MPI_Datatype type, int extent) {
    for (int turn = 0; turn < 2; turn++) {
        serial++;
        if (turn == rank) {
            stamp(out, extent, serial);
            MPI_Send(out, count, type, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, count, type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(in, extent, serial);
        }
    }
    return 2;
}

static int latency(int size) {
    return ping_pong(size, MPI_BYTE, size);
}

static int strided(int size) {
    return ping_pong(1, vector, 2 * size - vector_block);
}

/* As an application does it: every byte is written before the send and read after the receive. */
static int used(int size) {
    for (int turn = 0; turn < 2; turn++) {
        serial++;
        if (turn == rank) {
            memset(out, (char)serial, size);
            MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            read_all(in, size, serial);
        }
    }
    return 2;
}

static void send_window(int size, int window, int tag_step) {
    for (int i = 0; rank == 0 && i < window; i++) {
        char* message = out + (size_t)i * size;
        stamp(message, size, serial + i);
        MPI_Isend(message, size, MPI_BYTE, peer, i * tag_step, MPI_COMM_WORLD, &requests[i]);
    }
}

static int finish_window(int size, int window) {
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; rank == 1 && i < window; i++) {
        check(in + (size_t)i * size, size, serial + i);
    }
    serial += window + 1;
    signal_from(1);
    return window;
}

static int stream(int size) {
    const int window = size > STREAM_BYTES / STREAM_WINDOW ? STREAM_BYTES / size : STREAM_WINDOW;
    send_window(size, window, 0);
    for (int i = 0; rank == 1 && i < window; i++) {
        MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    }
    return finish_window(size, window);
}

/* In the reverse of the sending order; every other receive takes any source. */
static void post_backwards(int size) {
    for (int i = DEEP_WINDOW - 1; rank == 1 && i >= 0; i--) {
        const int source = i % 2 != 0 ? MPI_ANY_SOURCE : peer;
        MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, source, i, MPI_COMM_WORLD, &requests[i]);
    }
}

static int deep_posted(int size) {
    post_backwards(size);
    signal_from(1);
    send_window(size, DEEP_WINDOW, 1);
    return finish_window(size, DEEP_WINDOW);
}

static int deep_unexpected(int size) {
    send_window(size, DEEP_WINDOW, 1);
    signal_from(0);
    post_backwards(size);
    return finish_window(size, DEEP_WINDOW);
}

/* Both sides post, write, send, wait and read. */
static int halo(int size) {
    MPI_Irecv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
    memset(out, (char)++serial, size);
    MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    read_all(in, size, serial);
    return 1;
}

static int both_ways(int size) {
    serial++;
    for (int i = 0; i < STREAM_WINDOW; i++) {
        MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < STREAM_WINDOW; i++) {
        char* message = out + (size_t)i * size;
        stamp(message, size, serial);
        MPI_Isend(message, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[STREAM_WINDOW + i]);
    }
    MPI_Waitall(2 * STREAM_WINDOW, requests, MPI_STATUSES_IGNORE);
    check(in + (size_t)(STREAM_WINDOW - 1) * size, size, serial);
    return STREAM_WINDOW;
}

static int synchronous(int size) {
    for (int turn = 0; turn < 2; turn++) {
        stamp(out, size, ++serial);
        if (turn == rank) {
            MPI_Ssend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(in, size, serial);
        }
    }
    return 2;
}

/* As mpi4py receives an object. */
static int probed(int size) {
    for (int turn = 0; turn < 2; turn++) {
        stamp(out, size, ++serial);
        if (turn == rank) {
            MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Message message;
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
            check(in, size, serial);
        }
    }
    return 2;
}

static int persistent(int size) {
    enum { STARTS = 200 };
    MPI_Recv_init(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
    for (int i = 0; i < STARTS; i++) {
        stamp(out, size, ++serial);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        check(in, size, serial);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    return STARTS;
}

/* Both sides send a vector at once. */
static int exchange(int size) {
    const int extent = 2 * size - vector_block;
    stamp(out, extent, ++serial);
    MPI_Sendrecv(out, 1, vector, peer, 0, in, 1, vector, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(in, extent, serial);
    return 1;
}

static void make_vector(int size, int block) {
    const int words = block / (int)sizeof(uint64_t);
    vector_block = block;
    MPI_Type_vector(size / block, words, 2 * words, MPI_UINT64_T, &vector);
    MPI_Type_commit(&vector);
}

static void make_column(int size) {
    make_vector(size, SHORT_BLOCK);
}

static void make_blocks(int size) {
    make_vector(size, LONG_BLOCK);
}

static void free_vector(void) {
    MPI_Type_free(&vector);
}

const Pattern message_patterns[] = {
    {"latency-", latency, 1, ARENA},
    {"used-", used, 1, ARENA},
    {"stream-", stream, 1, STREAM_BYTES},
    {"vector-", strided, LONG_BLOCK, ARENA / 2, make_blocks, free_vector},
    {"column-", exchange, SHORT_BLOCK, ARENA / 2, make_column, free_vector},
    {"blocks-", exchange, LONG_BLOCK, ARENA / 2, make_blocks, free_vector},
    {"halo-", halo, 1, ARENA},
    {"both-ways-", both_ways, 1, ARENA / STREAM_WINDOW},
    {"ssend-", synchronous, 1, ARENA},
    {"probed-", probed, 1, ARENA},
    {"persistent-", persistent, 1, ARENA},
    {"deep-posted-", deep_posted, 1, ARENA / DEEP_WINDOW},
    {"deep-unexpected-", deep_unexpected, 1, ARENA / DEEP_WINDOW},
    {NULL},
};
