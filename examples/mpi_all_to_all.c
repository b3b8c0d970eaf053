// An ordinary MPI program in which every rank sends directly to every other, and checks each byte
// that it receives. MPI_Alltoall would not do: for short messages it relays through other ranks.
//
// usage: mpi_all_to_all [BYTES [ROUNDS]]
#include <errno.h>
#include <limits.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kDefaultBytes = 64, kDefaultRounds = 10, kTag = 0 };

typedef struct {
    int rank;
    int ranks;
    int bytes;
    uint8_t* outgoing;  // one message for each rank
    uint8_t* incoming;
    MPI_Request* requests;  // a receive and a send for each rank
} Exchange;

// Depends on all four, so that a byte from the wrong place, peer or round shows.
static uint8_t expected_byte(int sender, int receiver, int round, int position) {
    const uint64_t multiplier = 0x9e3779b97f4a7c15;
    const int parts[] = {sender, receiver, round, position};
    uint64_t mixed = 1;
    for (size_t part = 0; part < sizeof(parts) / sizeof(*parts); ++part) {
        mixed = (mixed + (uint64_t)parts[part]) * multiplier;
        mixed ^= mixed >> 32;
    }
    return (uint8_t)mixed;
}

static uint8_t* message(const Exchange* exchange, uint8_t* buffer, int peer) {
    return buffer + (size_t)peer * (size_t)exchange->bytes;
}

static void exchange_messages(const Exchange* exchange, int round) {
    int pending = 0;
    for (int step = 1; step < exchange->ranks; ++step) {
        const int source = (exchange->rank + exchange->ranks - step) % exchange->ranks;
        MPI_Irecv(message(exchange, exchange->incoming, source), exchange->bytes, MPI_BYTE, source, kTag,
                  MPI_COMM_WORLD, &exchange->requests[pending++]);
    }
    for (int step = 1; step < exchange->ranks; ++step) {
        const int target = (exchange->rank + step) % exchange->ranks;
        uint8_t* data = message(exchange, exchange->outgoing, target);
        for (int position = 0; position < exchange->bytes; ++position) {
            data[position] = expected_byte(exchange->rank, target, round, position);
        }
        MPI_Isend(data, exchange->bytes, MPI_BYTE, target, kTag, MPI_COMM_WORLD,
                  &exchange->requests[pending++]);
    }
    MPI_Waitall(pending, exchange->requests, MPI_STATUSES_IGNORE);
}

static void check_messages(const Exchange* exchange, int round) {
    for (int source = 0; source < exchange->ranks; ++source) {
        const uint8_t* data = message(exchange, exchange->incoming, source);
        for (int position = 0; source != exchange->rank && position < exchange->bytes; ++position) {
            if (data[position] != expected_byte(source, exchange->rank, round, position)) {
                fprintf(stderr, "rank %d: in round %d, byte %d from rank %d is wrong\n", exchange->rank,
                        round, position, source);
                MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
            }
        }
    }
}

// Returns -1 for anything but a whole number that fits an int.
static int parse_count(const char* text) {
    char* end = NULL;
    errno = 0;
    const long value = strtol(text, &end, 10);
    return errno != 0 || end == text || *end != '\0' || value < 0 || value > INT_MAX ? -1 : (int)value;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    Exchange exchange = {.bytes = argc > 1 ? parse_count(argv[1]) : kDefaultBytes};
    const int rounds = argc > 2 ? parse_count(argv[2]) : kDefaultRounds;
    MPI_Comm_rank(MPI_COMM_WORLD, &exchange.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &exchange.ranks);
    if (argc > 3 || exchange.bytes < 0 || rounds < 1) {
        if (exchange.rank == 0) {
            fprintf(stderr, "usage: mpi_all_to_all [BYTES [ROUNDS]], with 0 to %d bytes\n", INT_MAX);
        }
        MPI_Finalize();
        return EXIT_FAILURE;
    }

    // One spare byte each, since calloc may answer an empty request with null.
    exchange.outgoing = calloc(exchange.ranks, (size_t)exchange.bytes + 1);
    exchange.incoming = calloc(exchange.ranks, (size_t)exchange.bytes + 1);
    exchange.requests = calloc(exchange.ranks, 2 * sizeof(MPI_Request));
    if (exchange.outgoing == NULL || exchange.incoming == NULL || exchange.requests == NULL) {
        fprintf(stderr, "rank %d: no memory for %d messages of %d bytes\n", exchange.rank, exchange.ranks,
                exchange.bytes);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }

    for (int round = 0; round < rounds; ++round) {
        exchange_messages(&exchange, round);
        check_messages(&exchange, round);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (exchange.rank == 0) {
        printf("all-to-all: %d ranks, %d rounds of %d bytes: all data is right\n", exchange.ranks, rounds,
               exchange.bytes);
    }

    free(exchange.requests);
    free(exchange.incoming);
    free(exchange.outgoing);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
