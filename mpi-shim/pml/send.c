/* Standard, ready and synchronous sends. A ready send is a standard one. */
#include "mpi-shim/errors.h"
#include "mpi-shim/pieces.h"
#include "mpi-shim/pml/calls.h"
#include "mpi-shim/pml/envelope.h"
#include "mpi-shim/pml/request.h"

static inline unsigned flags_for(mca_pml_base_send_mode_t mode) {
    return mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? TL_SEND_SYNC : TL_SEND_MAY_FINISH;
}

static inline tl_status send_plain(struct tl_mpi_buffer buffer, tl_rank peer, int tag,
                                   const ompi_communicator_t* comm, tl_wrid wrid, unsigned flags) {
    return tl_send(tl_mpi.endpoint, peer, pml_context(comm, tag), tag, tl_mpi_first_byte(buffer),
                   tl_mpi_length(buffer), wrid, flags);
}

/* False, having done nothing, if the buffer needs a stream. */
static __attribute__((noinline)) bool send_pieces(struct tl_mpi_buffer buffer, tl_rank peer, int tag,
                                                  const ompi_communicator_t* comm, tl_wrid wrid,
                                                  unsigned flags, tl_status* status) {
    struct tl_mpi_pieces pieces;
    if (!tl_mpi_open_pieces(&pieces, buffer)) {
        return false;
    }
    const tl_header header = {.peer = peer, .context = pml_context(comm, tag), .tag = (uint32_t)tag};
    *status = tl_sendv(tl_mpi.endpoint, &header, pieces.items, pieces.count, wrid, flags);
    tl_mpi_close_pieces(&pieces);
    return true;
}

static tl_status send_stream(struct tl_mpi_stream* stream, struct tl_mpi_buffer buffer, tl_rank peer, int tag,
                             const ompi_communicator_t* comm, tl_wrid wrid, unsigned flags) {
    tl_mpi_open_for_packing(stream, buffer);
    return tl_send_stream(tl_mpi.endpoint, peer, pml_context(comm, tag), tag, &stream->stream,
                          tl_mpi_length(buffer), wrid, flags);
}

/* ---- Blocking ---- */

/* All that the call needs afterwards is here, so that the fast path saves few registers. */
struct blocking_send {
    struct tl_mpi_waiter waiter;
    tl_rank peer;
};

static inline tl_wrid prepare_send(struct blocking_send* send, tl_rank peer) {
    send->peer = peer;
    return tl_mpi_prepare_waiter(&send->waiter);
}

static __attribute__((noinline)) int await_send(struct blocking_send* send, tl_status status) {
    if (status == TL_OK) {
        status = tl_mpi_wait(&send->waiter)->status;
    }
    return status >= TL_OK ? MPI_SUCCESS : tl_mpi_fail(status, send->peer);
}

static __attribute__((noinline)) int send_anything(const void* base, size_t count, ompi_datatype_t* type,
                                                   int peer, int tag, mca_pml_base_send_mode_t mode,
                                                   ompi_communicator_t* comm) {
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    if (mode == MCA_PML_BASE_SEND_BUFFERED) {
        return pml_buffered_send(buffer, peer, tag, comm);
    }
    const tl_rank to = pml_peer_at(comm, peer);
    struct blocking_send send;
    const tl_wrid wrid = prepare_send(&send, to);
    if (tl_mpi_is_plain(buffer)) {
        return await_send(&send, send_plain(buffer, to, tag, comm, wrid, flags_for(mode)));
    }
    tl_status status = TL_OK;
    if (send_pieces(buffer, to, tag, comm, wrid, flags_for(mode), &status)) {
        return await_send(&send, status);
    }
    struct tl_mpi_stream stream;
    status = send_stream(&stream, buffer, to, tag, comm, wrid, flags_for(mode));
    const int error = await_send(&send, status);
    tl_mpi_close_stream(&stream);
    return error;
}

int pml_send(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t* comm) {
    if (OPAL_UNLIKELY(mode != MCA_PML_BASE_SEND_STANDARD || !pml_is_surely_plain(type))) {
        return send_anything(base, count, type, peer, tag, mode, comm);
    }
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    const tl_rank to = pml_peer_at(comm, peer);
    const uint32_t context = pml_context(comm, tag);
    struct blocking_send send;
    const tl_status status = tl_send(tl_mpi.endpoint, to, context, tag, tl_mpi_first_byte(buffer),
                                     tl_mpi_length(buffer), prepare_send(&send, to), TL_SEND_MAY_FINISH);
    return OPAL_LIKELY(status == TL_DONE) ? MPI_SUCCESS : await_send(&send, status);
}

/* ---- Nonblocking and persistent ---- */

static void finish_send(struct pml_request* request, tl_status status) {
    if (OPAL_LIKELY(status >= TL_OK)) {
        pml_finish_empty(request, MPI_SUCCESS);
        return;
    }
    const tl_rank peer = pml_peer_at(request->ompi.req_mpi_object.comm, request->peer);
    pml_finish_empty(request, tl_mpi_fail(status, peer));
}

static void complete_send(struct tl_mpi_operation* operation, const tl_completion* completion) {
    finish_send(TL_MPI_OWNER(operation, struct pml_request), completion->status);
}

static void start_send(struct pml_request* request, struct tl_mpi_buffer buffer, int tag, unsigned flags) {
    const ompi_communicator_t* comm = request->ompi.req_mpi_object.comm;
    const tl_rank to = pml_peer_at(comm, request->peer);
    const tl_wrid wrid = tl_mpi_wrid(&request->operation);
    request->operation.complete = complete_send;
    tl_status status = TL_OK;
    if (pml_is_surely_plain(buffer.type) || tl_mpi_is_plain(buffer)) {
        status = send_plain(buffer, to, tag, comm, wrid, flags);
    } else if (!send_pieces(buffer, to, tag, comm, wrid, flags, &status)) {
        if ((request->stream = malloc(sizeof *request->stream)) != NULL) {
            status = send_stream(request->stream, buffer, to, tag, comm, wrid, flags);
        } else {
            pml_finish_empty(request, MPI_ERR_NO_MEM);
        }
    }
    if (status != TL_OK) {
        finish_send(request, status);
    }
}

static __attribute__((noinline)) int isend_anything(const void* base, size_t count, ompi_datatype_t* type,
                                                    int peer, int tag, mca_pml_base_send_mode_t mode,
                                                    ompi_communicator_t* comm, ompi_request_t** handle) {
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    if (mode == MCA_PML_BASE_SEND_BUFFERED) {
        *handle = &ompi_request_empty;
        return pml_buffered_send(buffer, peer, tag, comm);
    }
    struct pml_request* request = pml_new_request(comm, peer);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    *handle = &request->ompi;
    start_send(request, buffer, tag, flags_for(mode));
    return MPI_SUCCESS;
}

/* Another thread may complete the send before tl_send returns, so the request is made ready first. */
static __attribute__((noinline)) int isend_without_spare(const void* base, size_t count,
                                                         ompi_datatype_t* type, int peer, int tag,
                                                         ompi_communicator_t* comm, ompi_request_t** handle) {
    struct pml_request* request = pml_take_request_slowly();
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    pml_activate_request(request, comm, peer);
    request->operation.complete = complete_send;
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    const tl_status status = send_plain(buffer, pml_peer_at(comm, peer), tag, comm,
                                        tl_mpi_wrid(&request->operation), TL_SEND_MAY_FINISH);
    if (status == TL_DONE) {
        pml_return_request(request);
        *handle = &ompi_request_empty;
        return MPI_SUCCESS;
    }
    pml_retain(comm);
    *handle = &request->ompi;
    if (status != TL_OK) {
        finish_send(request, status);
    }
    return MPI_SUCCESS;
}

/* Without threads, nothing can complete before tl_send returns. So the first free request lends its name,
 * and leaves the list only if the send stays open. */
int pml_isend(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t* comm, ompi_request_t** handle) {
    if (OPAL_UNLIKELY(mode != MCA_PML_BASE_SEND_STANDARD || !pml_is_surely_plain(type))) {
        return isend_anything(base, count, type, peer, tag, mode, comm, handle);
    }
    if (OPAL_UNLIKELY(pml_free_requests == NULL)) {
        return isend_without_spare(base, count, type, peer, tag, comm, handle);
    }
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    const tl_status status = send_plain(buffer, pml_peer_at(comm, peer), tag, comm,
                                        tl_mpi_wrid(&pml_free_requests->operation), TL_SEND_MAY_FINISH);
    if (OPAL_LIKELY(status == TL_DONE)) {
        *handle = &ompi_request_empty;
        return MPI_SUCCESS;
    }
    struct pml_request* request = pml_new_request(comm, peer);
    request->operation.complete = complete_send;
    *handle = &request->ompi;
    if (status != TL_OK) {
        finish_send(request, status);
    }
    return MPI_SUCCESS;
}

static void start_persistent_send(struct pml_request* request) {
    if (request->mode == MCA_PML_BASE_SEND_BUFFERED) {
        ompi_communicator_t* comm = request->ompi.req_mpi_object.comm;
        pml_finish_empty(request, pml_buffered_send(request->buffer, request->peer, request->tag, comm));
    } else {
        start_send(request, request->buffer, request->tag, flags_for(request->mode));
    }
}

int pml_isend_init(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t* comm, ompi_request_t** handle) {
    const struct tl_mpi_buffer buffer = {(void*)base, count, type};
    struct pml_request* request = pml_new_persistent_request(comm, peer, tag, buffer);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    request->start = start_persistent_send;
    request->mode = mode;
    *handle = &request->ompi;
    return MPI_SUCCESS;
}
