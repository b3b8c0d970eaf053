/* A program's buffer as the library takes it: plain bytes where they lie, or else a stream over Open MPI's
 * convertor, which packs derived datatypes and stages a GPU's memory. */
#ifndef TRUNKLINE_MPI_SHIM_BUFFER_H
#define TRUNKLINE_MPI_SHIM_BUFFER_H

#include "mpi-shim/endpoint.h"

#include <ompi/datatype/ompi_datatype.h>
#include <opal/datatype/opal_convertor.h>

struct tl_mpi_buffer {
    void* base;
    size_t count;
    ompi_datatype_t* type;
};

static inline size_t tl_mpi_length(struct tl_mpi_buffer buffer) {
    return buffer.count * buffer.type->super.size;
}

/* The base may be MPI_BOTTOM, which is null. */
static inline void* tl_mpi_first_byte(struct tl_mpi_buffer buffer) {
    return (void*)((uintptr_t)buffer.base + buffer.type->super.true_lb);
}

static inline bool tl_mpi_is_one_piece(struct tl_mpi_buffer buffer) {
    const uint16_t flags = buffer.type->super.flags;
    return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 ||
           ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 && buffer.count == 1);
}

TL_API bool tl_mpi_is_plain(struct tl_mpi_buffer buffer);

enum { kTlMpiCarrySize = 512 };

/* It must not move while it is open. It keeps the datatype alive, which the program may free meanwhile.
 * Pieces that follow each other take linear time in all. The last unpacked bytes may reach the buffer only
 * when it is closed. */
struct tl_mpi_stream {
    tl_stream stream;
    ompi_datatype_t* type;
    opal_convertor_t convertor;
    opal_convertor_t reader; /* only for unpacking wide elements */
    /* The convertor packs whole elements, but the library cuts anywhere. These bytes span the last cut. */
    uint64_t carry_offset;
    size_t carry_length;
    unsigned char carry[kTlMpiCarrySize];
};

TL_API void tl_mpi_open_for_packing(struct tl_mpi_stream* stream, struct tl_mpi_buffer buffer);
TL_API void tl_mpi_open_for_unpacking(struct tl_mpi_stream* stream, struct tl_mpi_buffer buffer);
TL_API void tl_mpi_close_stream(struct tl_mpi_stream* stream);

#endif
