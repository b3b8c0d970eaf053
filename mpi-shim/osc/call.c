#include "mpi-shim/osc/call.h"

#include <stdatomic.h>

static void open_data(struct osc_data* data, struct tl_mpi_buffer buffer,
                      void (*open_stream)(struct tl_mpi_stream*, struct tl_mpi_buffer)) {
    data->is_plain = buffer.type == NULL || tl_mpi_is_plain(buffer);
    data->bytes = buffer.type == NULL ? NULL : tl_mpi_first_byte(buffer);
    if (!data->is_plain) {
        open_stream(&data->stream, buffer);
    }
}

static void close_data(struct osc_data* data) {
    if (!data->is_plain) {
        tl_mpi_close_stream(&data->stream);
    }
}

struct osc_call* osc_begin_call(struct tl_mpi_buffer source, struct tl_mpi_buffer result) {
    struct osc_call* call = malloc(sizeof *call);
    if (call != NULL) {
        call->holders = 1;
        call->error = MPI_SUCCESS;
        call->request = NULL;
        open_data(&call->source, source, tl_mpi_open_for_packing);
        open_data(&call->result, result, tl_mpi_open_for_unpacking);
    }
    return call;
}

/* MPI forbids freeing such a request while it is active, and cancelling it. */
static int free_request(ompi_request_t** handle) {
    ompi_request_t* request = *handle;
    if (!REQUEST_COMPLETE(request)) {
        return MPI_ERR_REQUEST;
    }
    OMPI_REQUEST_FINI(request);
    OBJ_RELEASE(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t* request, int unused) {
    (void)request, (void)unused;
    return MPI_ERR_REQUEST;
}

ompi_request_t* osc_attach_request(struct osc_call* call, struct ompi_win_t* win) {
    ompi_request_t* request = OBJ_NEW(ompi_request_t);
    if (request != NULL) {
        OMPI_REQUEST_INIT(request, false);
        request->req_type = OMPI_REQUEST_WIN;
        request->req_state = OMPI_REQUEST_ACTIVE;
        request->req_status = ompi_status_empty;
        request->req_mpi_object.win = win;
        request->req_free = free_request;
        request->req_cancel = cancel_request;
    }
    call->request = request;
    return request;
}

void osc_release_call(struct osc_call* call, int error) {
    call->error = call->error != MPI_SUCCESS ? call->error : error;
    if (--call->holders > 0) {
        return;
    }
    close_data(&call->source);
    close_data(&call->result);
    if (call->request != NULL) {
        call->request->req_status.MPI_ERROR = call->error;
        /* Open MPI's waiter acquires, but its exchange does not release the status and the data. */
        atomic_thread_fence(memory_order_release);
        ompi_request_complete(call->request, true);
    }
    free(call);
}

void osc_read_source(struct osc_call* call, size_t offset, void* bytes, size_t length) {
    if (call->source.is_plain) {
        memcpy(bytes, call->source.bytes + offset, length);
    } else {
        call->source.stream.stream.copy(&call->source.stream, offset, bytes, length);
    }
}

void osc_write_result(struct osc_call* call, size_t offset, void* bytes, size_t length) {
    if (call->result.is_plain) {
        memcpy(call->result.bytes + offset, bytes, length);
    } else {
        call->result.stream.stream.copy(&call->result.stream, offset, bytes, length);
    }
}
