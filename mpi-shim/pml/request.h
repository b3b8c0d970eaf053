/* The requests of nonblocking and persistent calls.
 *
 * The program holds a request until it frees it, and the library while it is active; the last to let go
 * recycles it. A request keeps its communicator alive, so that the context is not given to another. */
#ifndef TRUNKLINE_MPI_SHIM_PML_REQUEST_H
#define TRUNKLINE_MPI_SHIM_PML_REQUEST_H

#include "mpi-shim/buffer.h"
#include "mpi-shim/pml/stock.h"
#include "mpi-shim/progress.h"

struct pml_request {
    ompi_request_t ompi;
    struct tl_mpi_operation operation;
    struct pml_request* next_free;
    struct tl_mpi_stream* stream; /* only while a buffer goes through the convertor */
    atomic_int holders;
    int peer; /* in the communicator, or MPI_ANY_SOURCE */

    /* Persistent requests only. */
    void (*start)(struct pml_request* request);
    struct tl_mpi_buffer buffer;
    int tag;
    mca_pml_base_send_mode_t mode;

    tl_header header; /* of a receive in pieces */
};

/* Null if memory is short. */
struct pml_request* pml_take_request_slowly(void);

/* For a request that holds nothing, not even its communicator. */
void pml_return_request(struct pml_request* request);

/* Makes a request that has left the free list active, and held by both sides. Before the program gets it, it
 * must retain its communicator. */
static inline void pml_activate_request(struct pml_request* request, ompi_communicator_t* comm, int peer) {
    request->ompi.req_complete = REQUEST_PENDING;
    request->ompi.req_state = OMPI_REQUEST_ACTIVE;
    /* After a failed wait, Open MPI frees every request whose status shows an error, pending or not. */
    request->ompi.req_status.MPI_ERROR = MPI_SUCCESS;
    request->ompi.req_mpi_object.comm = comm;
    request->peer = peer;
    atomic_store_explicit(&request->holders, 2, memory_order_relaxed);
}

/* With threads a reference costs two atomic instructions, which those that are never freed can do without. */
static inline bool pml_counts_references(const ompi_communicator_t* comm) {
    return !tl_mpi.threaded || !OMPI_COMM_IS_INTRINSIC(comm);
}

static inline void pml_retain(ompi_communicator_t* comm) {
    if (pml_counts_references(comm)) {
        OBJ_RETAIN(comm);
    }
}

static inline void pml_issue_request(struct pml_request* request, ompi_communicator_t* comm, int peer) {
    pml_activate_request(request, comm, peer);
    pml_retain(comm);
}

/* An active request, which the caller must hand to the library or to pml_finish. Null if memory is short. */
static inline struct pml_request* pml_new_request(ompi_communicator_t* comm, int peer) {
    struct pml_request* request = NULL;
    if (OPAL_LIKELY(pml_free_requests != NULL)) {
        request = pml_free_requests;
        pml_free_requests = request->next_free;
    } else if ((request = pml_take_request_slowly()) == NULL) {
        return NULL;
    }
    pml_issue_request(request, comm, peer);
    return request;
}

/* An inactive request. Its `start` makes the call, and ends it as for any active request. */
struct pml_request* pml_new_persistent_request(ompi_communicator_t* comm, int peer, int tag,
                                               struct tl_mpi_buffer buffer);

/* Completes an active request with an MPI error class. The rest of its status is the caller's to fill. */
void pml_finish(struct pml_request* request, int error);

/* As pml_finish, for a success without threads or a stream. */
static inline void pml_finish_plainly(struct pml_request* request) {
    if (OPAL_UNLIKELY(request->ompi.req_complete_cb != NULL ||
                      atomic_load_explicit(&request->holders, memory_order_relaxed) != 2)) {
        pml_finish(request, MPI_SUCCESS);
        return;
    }
    atomic_store_explicit(&request->holders, 1, memory_order_relaxed);
    ompi_request_complete(&request->ompi, true);
}

/* As pml_finish, for a request that has transferred nothing. */
void pml_finish_empty(struct pml_request* request, int error);

int pml_start(size_t count, ompi_request_t** requests);

#endif
