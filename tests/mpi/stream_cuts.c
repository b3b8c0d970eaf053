/* The library may cut a stream anywhere, and take the pieces in any order, some of them twice. This does so
 * to the plugins' streams, from a seed, and compares with MPI_Pack and MPI_Unpack. */
#include "mpi-shim/buffer.h"

enum { kCount = 30, kSpan = 16 * 1024, kRounds = 400, kPieceMax = 70 };

/* Streams need no endpoint. */
struct tl_mpi_process tl_mpi;

static unsigned seed = 1;

static size_t random_below(size_t limit) {
    return (size_t)rand_r(&seed) % limit;
}

/* Covers the message once in order, with jumps elsewhere in between. */
static void copy_in_pieces(struct tl_mpi_stream* stream, unsigned char* message, size_t length) {
    for (size_t done = 0; done < length;) {
        const bool is_jump = random_below(4) == 0;
        const size_t offset = is_jump ? random_below(length) : done;
        const size_t rest = length - offset;
        const size_t piece = 1 + random_below(rest < kPieceMax ? rest : kPieceMax);
        stream->stream.copy(stream->stream.state, offset, message + offset, piece);
        done += is_jump ? 0 : piece;
    }
    tl_mpi_close_stream(stream);
}

static bool agree(const unsigned char* left, const unsigned char* right, const unsigned char* mask) {
    for (size_t index = 0; index < kSpan; ++index) {
        if (((left[index] ^ right[index]) & mask[index]) != 0) {
            return false;
        }
    }
    return true;
}

/* Open MPI 5 may or may not copy the last six bytes of an x86 long double, which mean nothing. */
static bool survives_cuts(MPI_Datatype type, bool has_long_doubles) {
    static unsigned char original[kSpan], packed[kSpan], expected[kSpan], actual[kSpan];
    static unsigned char mask[kSpan], packed_mask[kSpan];
    for (size_t index = 0; index < kSpan; ++index) {
        original[index] = (unsigned char)random_below(256);
        mask[index] = has_long_doubles && index % 16 >= 10 ? 0 : UINT8_MAX;
    }
    int length = 0;
    int position = 0;
    memset(packed_mask, 0, kSpan);
    MPI_Pack(mask, kCount, type, packed_mask, kSpan, &position, MPI_COMM_SELF);
    MPI_Pack(original, kCount, type, packed, kSpan, &length, MPI_COMM_SELF);
    struct tl_mpi_stream stream;
    memset(actual, 0, kSpan);
    tl_mpi_open_for_packing(&stream, (struct tl_mpi_buffer){original, kCount, type});
    copy_in_pieces(&stream, actual, length);
    if (!agree(actual, packed, packed_mask)) {
        fputs("packing differs\n", stderr);
        return false;
    }

    position = 0;
    memset(expected, 0, kSpan);
    memset(actual, 0, kSpan);
    MPI_Unpack(packed, length, &position, expected, kCount, type, MPI_COMM_SELF);
    tl_mpi_open_for_unpacking(&stream, (struct tl_mpi_buffer){actual, kCount, type});
    copy_in_pieces(&stream, packed, length);
    if (!agree(actual, expected, mask)) {
        fputs("unpacking differs\n", stderr);
        return false;
    }
    return true;
}

static MPI_Datatype make_type(int shape, bool has_long_doubles) {
    const MPI_Datatype elements[] = {MPI_DOUBLE, MPI_SHORT,
                                     has_long_doubles ? MPI_C_LONG_DOUBLE_COMPLEX : MPI_C_DOUBLE_COMPLEX};
    const int lengths[] = {1 + (int)random_below(3), 1 + (int)random_below(3), 1};
    const MPI_Aint offsets[] = {0, 32, 48};
    const MPI_Datatype element = elements[random_below(3)];
    MPI_Datatype inner;
    MPI_Datatype type;
    MPI_Type_create_struct(3, lengths, offsets, elements, &inner);
    switch (shape) {
        case 0:
            MPI_Type_vector(3, lengths[0], 4, element, &type);
            break;
        case 1:
            MPI_Type_create_resized(element, 0, 48, &type);
            break;
        case 2:
            MPI_Type_dup(inner, &type);
            break;
        default:
            MPI_Type_vector(2, 2, 3, inner, &type);
    }
    MPI_Type_free(&inner);
    MPI_Type_commit(&type);
    return type;
}

/* Each jump walks the datatype from its beginning. The linker sends Open MPI's function for it here. */
static int jumps;

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier) */
int32_t __real_opal_convertor_set_position_nocheck(opal_convertor_t* convertor, size_t* position);

int32_t __wrap_opal_convertor_set_position_nocheck(opal_convertor_t* convertor, size_t* position) {
    ++jumps;
    return __real_opal_convertor_set_position_nocheck(convertor, position);
}
/* NOLINTEND(clang-diagnostic-reserved-identifier) */

static void copy_in_order(struct tl_mpi_stream* stream, size_t length) {
    unsigned char piece[kPieceMax] = {0};
    for (size_t done = 0; done < length;) {
        const size_t size = 1 + random_below(length - done < kPieceMax ? length - done : kPieceMax);
        stream->stream.copy(stream->stream.state, done, piece, size);
        done += size;
    }
    tl_mpi_close_stream(stream);
}

static bool never_jumps_in_order(MPI_Datatype type) {
    static unsigned char memory[kSpan];
    const struct tl_mpi_buffer buffer = {memory, kCount, type};
    const int jumps_before = jumps;
    struct tl_mpi_stream stream;
    tl_mpi_open_for_packing(&stream, buffer);
    copy_in_order(&stream, tl_mpi_length(buffer));
    tl_mpi_open_for_unpacking(&stream, buffer);
    copy_in_order(&stream, tl_mpi_length(buffer));
    if (jumps_before == 0 || jumps != jumps_before) {
        fprintf(stderr, "%d jumps in order, after %d out of order\n", jumps - jumps_before, jumps_before);
        return false;
    }
    return true;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    for (int round = 0; round < kRounds; ++round) {
        const bool has_long_doubles = round % 3 == 0;
        MPI_Datatype type = make_type(round % 4, has_long_doubles);
        if (!survives_cuts(type, has_long_doubles) || !never_jumps_in_order(type)) {
            fprintf(stderr, "in round %d\n", round);
            return 1;
        }
        MPI_Type_free(&type);
    }
    MPI_Finalize();
    puts("every cut was right");
    return 0;
}
