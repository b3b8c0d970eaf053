/* A program's buffer as the library takes it: plain bytes where they lie, or else a stream over Open MPI's
 * convertor, which packs derived datatypes and stages a GPU's memory. */
#ifndef TRUNKLINE_MPI_SHIM_PML_BUFFER_H
#define TRUNKLINE_MPI_SHIM_PML_BUFFER_H

#include "mpi-shim/endpoint.h"

#include <ompi/datatype/ompi_datatype.h>
#include <opal/datatype/opal_convertor.h>

struct pml_buffer {
    void* base;
    size_t count;
    ompi_datatype_t* type;
};

/* The datatype flag that alone proves a buffer plain; none, where it may be on a device. */
extern __attribute__((visibility("hidden"))) uint16_t pml_plain_flag;

/* The fast paths' test. It misses some plain buffers. */
static inline bool pml_is_surely_plain(const ompi_datatype_t* type) {
    return (type->super.flags & pml_plain_flag) != 0;
}

static inline size_t pml_length(struct pml_buffer buffer) {
    return buffer.count * buffer.type->super.size;
}

/* The base may be MPI_BOTTOM, which is null. */
static inline void* pml_first_byte(struct pml_buffer buffer) {
    return (void*)((uintptr_t)buffer.base + buffer.type->super.true_lb);
}

bool pml_is_plain(struct pml_buffer buffer);

/* Room for any predefined type, twice over. */
enum { kPmlCarrySize = 64 };

/* It must not move while it is open. It keeps the datatype alive, which the program may free meanwhile. */
struct pml_stream {
    tl_stream stream;
    opal_convertor_t convertor;
    ompi_datatype_t* type;
    /* The convertor packs whole elements, but the library cuts anywhere. These bytes span the last cut. */
    uint64_t carry_offset;
    size_t carry_length;
    unsigned char carry[kPmlCarrySize];
};

void pml_open_for_packing(struct pml_stream* stream, struct pml_buffer buffer);
void pml_open_for_unpacking(struct pml_stream* stream, struct pml_buffer buffer);
void pml_close_stream(struct pml_stream* stream);

#endif
