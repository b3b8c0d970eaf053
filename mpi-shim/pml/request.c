#include "mpi-shim/pml/request.h"

void pml_return_request(struct pml_request* request) {
    OMPI_REQUEST_FINI(&request->ompi);
    pml_put_in_stock(request);
}

static __attribute__((noinline)) void recycle(struct pml_request* request) {
    if (pml_counts_references(request->ompi.req_mpi_object.comm)) {
        OBJ_RELEASE(request->ompi.req_mpi_object.comm);
    }
    request->ompi.req_complete_cb = NULL;
    if (OPAL_UNLIKELY(request->ompi.req_persistent)) {
        request->ompi.req_persistent = false;
        OMPI_DATATYPE_RELEASE(request->buffer.type);
    }
    pml_return_request(request);
}

/* Returns the new number. */
static inline int add_holders(struct pml_request* request, int change) {
    if (OPAL_UNLIKELY(tl_mpi.threaded)) {
        /* Whoever recycles the request must see all that the other holder wrote. */
        return atomic_fetch_add_explicit(&request->holders, change, memory_order_acq_rel) + change;
    }
    const int holders = atomic_load_explicit(&request->holders, memory_order_relaxed) + change;
    atomic_store_explicit(&request->holders, holders, memory_order_relaxed);
    return holders;
}

static inline void let_go(struct pml_request* request) {
    /* The last holder has nobody to tell. */
    if (atomic_load_explicit(&request->holders, memory_order_acquire) == 1 || add_holders(request, -1) == 0) {
        recycle(request);
    }
}

static __attribute__((noinline)) int free_request(ompi_request_t** handle) {
    struct pml_request* request = (struct pml_request*)*handle;
    *handle = MPI_REQUEST_NULL;
    let_go(request);
    return OMPI_SUCCESS;
}

/* Without threads. Most requests have finished, and hold nothing but a share of their communicator. */
static int free_request_alone(ompi_request_t** handle) {
    struct pml_request* request = (struct pml_request*)*handle;
    opal_object_t* comm = (opal_object_t*)request->ompi.req_mpi_object.comm;
    const int references = comm->obj_reference_count;
    if (OPAL_UNLIKELY(atomic_load_explicit(&request->holders, memory_order_relaxed) != 1 || references == 1 ||
                      request->ompi.req_persistent || request->ompi.req_f_to_c_index != MPI_UNDEFINED ||
                      opal_using_threads())) {
        return free_request(handle);
    }
    *handle = MPI_REQUEST_NULL;
    comm->obj_reference_count = references - 1;
    request->ompi.req_state = OMPI_REQUEST_INVALID;
    request->ompi.req_complete_cb = NULL;
    request->next_free = pml_free_requests;
    pml_free_requests = request;
    return OMPI_SUCCESS;
}

/* The library finds only a receive that has not matched. Everything else completes as usual. */
static int cancel_request(ompi_request_t* handle, int unused) {
    (void)unused;
    if (!REQUEST_COMPLETE(handle)) {
        tl_cancel(tl_mpi.endpoint, tl_mpi_wrid(&((struct pml_request*)handle)->operation));
    }
    return OMPI_SUCCESS;
}

static struct pml_request* make_request(void) {
    struct pml_request* request = calloc(1, sizeof *request);
    if (request != NULL) {
        OBJ_CONSTRUCT(&request->ompi, ompi_request_t);
        request->ompi.req_type = OMPI_REQUEST_PML;
        request->ompi.req_persistent = false;
        request->ompi.req_start = pml_start;
        request->ompi.req_free = tl_mpi.threaded ? free_request : free_request_alone;
        request->ompi.req_cancel = cancel_request;
    }
    return request;
}

struct pml_request* pml_take_request_slowly(void) {
    struct pml_request* request = pml_take_from_stock();
    return request != NULL ? request : make_request();
}

struct pml_request* pml_new_persistent_request(ompi_communicator_t* comm, int peer, int tag,
                                               struct tl_mpi_buffer buffer) {
    struct pml_request* request = pml_new_request(comm, peer);
    if (request != NULL) {
        OMPI_REQUEST_INIT(&request->ompi, true);
        request->ompi.req_status = ompi_status_empty;
        add_holders(request, -1);
        request->tag = tag;
        request->buffer = buffer;
        OMPI_DATATYPE_RETAIN(buffer.type);
    }
    return request;
}

void pml_finish(struct pml_request* request, int error) {
    if (OPAL_UNLIKELY(request->stream != NULL)) {
        tl_mpi_close_stream(request->stream);
        free(request->stream);
        request->stream = NULL;
    }
    request->ompi.req_status.MPI_ERROR = error;
    if (OPAL_UNLIKELY(tl_mpi.threaded)) {
        /* Open MPI's waiter acquires, but its exchange does not release the status and the data. */
        atomic_thread_fence(memory_order_release);
    }
    ompi_request_complete(&request->ompi, true);
    let_go(request);
}

void pml_finish_empty(struct pml_request* request, int error) {
    request->ompi.req_status = ompi_status_empty;
    request->ompi.req_status.MPI_SOURCE = request->peer;
    pml_finish(request, error);
}

/* MPI_Startall may pass other components' requests along with ours. */
int pml_start(size_t count, ompi_request_t** requests) {
    for (size_t index = 0; index < count; ++index) {
        if (requests[index] == NULL || requests[index]->req_type != OMPI_REQUEST_PML) {
            continue;
        }
        struct pml_request* request = (struct pml_request*)requests[index];
        if (!REQUEST_COMPLETE(&request->ompi)) {
            return MPI_ERR_REQUEST;
        }
        request->ompi.req_complete = REQUEST_PENDING;
        request->ompi.req_state = OMPI_REQUEST_ACTIVE;
        request->ompi.req_status.MPI_ERROR = MPI_SUCCESS;
        add_holders(request, 1);
        request->start(request);
    }
    return OMPI_SUCCESS;
}
