/* The point-to-point entries of the PML's table. Each returns MPI_SUCCESS or an MPI error class.
 *
 * A nonblocking call whose peer has failed still returns a request, and the error comes with its completion,
 * as it would had the peer failed a moment later. */
#ifndef TRUNKLINE_MPI_SHIM_PML_CALLS_H
#define TRUNKLINE_MPI_SHIM_PML_CALLS_H

#include "mpi-shim/buffer.h"

#include <ompi/message/message.h>

/* The datatype flag that alone proves a buffer plain; none, where it may be on a device. */
extern __attribute__((visibility("hidden"))) uint16_t pml_plain_flag;

/* The fast paths' test. It misses some plain buffers. */
static inline bool pml_is_surely_plain(const ompi_datatype_t* type) {
    return (type->super.flags & pml_plain_flag) != 0;
}

/* send.c */
int pml_send(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t* comm);
int pml_isend(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t* comm, ompi_request_t** handle);
int pml_isend_init(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t* comm, ompi_request_t** handle);

/* buffered_send.c: copies the message into the attached buffer, and sends it from there. */
int pml_buffered_send(struct tl_mpi_buffer buffer, int peer, int tag, ompi_communicator_t* comm);

/* receive.c */
int pml_recv(void* base, size_t count, ompi_datatype_t* type, int source, int tag, ompi_communicator_t* comm,
             ompi_status_public_t* status);
int pml_irecv(void* base, size_t count, ompi_datatype_t* type, int source, int tag, ompi_communicator_t* comm,
              ompi_request_t** handle);
int pml_irecv_init(void* base, size_t count, ompi_datatype_t* type, int source, int tag,
                   ompi_communicator_t* comm, ompi_request_t** handle);
int pml_mrecv(void* base, size_t count, ompi_datatype_t* type, ompi_message_t** message,
              ompi_status_public_t* status);
int pml_imrecv(void* base, size_t count, ompi_datatype_t* type, ompi_message_t** message,
               ompi_request_t** handle);

/* probe.c. A claimed message has the library's handle in req_ptr, and keeps its communicator alive. */
int pml_iprobe(int source, int tag, ompi_communicator_t* comm, int* found, ompi_status_public_t* status);
int pml_probe(int source, int tag, ompi_communicator_t* comm, ompi_status_public_t* status);
int pml_improbe(int source, int tag, ompi_communicator_t* comm, int* found, ompi_message_t** message,
                ompi_status_public_t* status);
int pml_mprobe(int source, int tag, ompi_communicator_t* comm, ompi_message_t** message,
               ompi_status_public_t* status);

#endif
