/* The origin's side of one MPI call: the program's buffers, and its request.
 *
 * The call ends when the last transfer that uses those buffers has, which is what MPI means by local
 * completion. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_CALL_H
#define TRUNKLINE_MPI_SHIM_OSC_CALL_H

#include "mpi-shim/buffer.h"

/* One of the program's buffers, by offsets into its packed bytes. */
struct osc_data {
    bool is_plain;
    unsigned char* bytes;        /* if it is plain */
    struct tl_mpi_stream stream; /* otherwise */
};

struct osc_call {
    int holders;
    int error;
    ompi_request_t* request; /* or null */
    struct osc_data source;
    struct osc_data result;
};

/* Either buffer may have no type. The caller holds the call. Null if memory is short. */
struct osc_call* osc_begin_call(struct tl_mpi_buffer source, struct tl_mpi_buffer result);

/* The request completes with the call. Null if memory is short. */
ompi_request_t* osc_attach_request(struct osc_call* call, struct ompi_win_t* win);

void osc_release_call(struct osc_call* call, int error);

void osc_read_source(struct osc_call* call, size_t offset, void* bytes, size_t length);
void osc_write_result(struct osc_call* call, size_t offset, void* bytes, size_t length);

#endif
