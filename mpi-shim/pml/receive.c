/* Receives: by envelope, or of a message that a matched probe has claimed. */
#include "mpi-shim/errors.h"
#include "mpi-shim/idling.h"
#include "mpi-shim/pieces.h"
#include "mpi-shim/pml/calls.h"
#include "mpi-shim/pml/envelope.h"
#include "mpi-shim/pml/request.h"

static inline tl_status receive_plain(struct tl_mpi_buffer buffer, tl_rank source, int tag,
                                      const ompi_communicator_t* comm, tl_wrid wrid) {
    return tl_recv(tl_mpi.endpoint, source, pml_context(comm, tag), tag, tl_mpi_first_byte(buffer),
                   tl_mpi_length(buffer), wrid);
}

static tl_header header_for(tl_rank source, int tag, const ompi_communicator_t* comm) {
    return (tl_header){.peer = source,
                       .context = pml_context(comm, tag),
                       .tag = (uint32_t)tag,
                       .ignore = tag == MPI_ANY_TAG ? UINT64_MAX : 0};
}

/* `place` keeps the header until the receive completes. False, having done nothing, if the buffer needs a
 * stream. */
static __attribute__((noinline)) bool receive_pieces(struct tl_mpi_buffer buffer, tl_header header,
                                                     tl_header* place, tl_wrid wrid, tl_status* status) {
    struct tl_mpi_pieces pieces;
    if (!tl_mpi_open_pieces(&pieces, buffer)) {
        return false;
    }
    *place = header;
    *status = tl_recvv(tl_mpi.endpoint, place, pieces.items, pieces.count, wrid);
    tl_mpi_close_pieces(&pieces);
    return true;
}

/* Fills all but MPI_ERROR, which a blocking call must leave alone. */
static inline void describe(const tl_completion* completion, ompi_communicator_t* comm, int source,
                            ompi_status_public_t* status) {
    const bool has_sender = completion->status == TL_OK || completion->status == TL_ERR_TRUNCATED;
    status->MPI_TAG = (int)completion->tag;
    status->_ucount = completion->length;
    status->_cancelled = completion->status == TL_ERR_CANCELLED;
    status->MPI_SOURCE = has_sender ? pml_sender(comm, source, completion->peer) : source;
}

static inline int error_of(const tl_completion* completion) {
    if (OPAL_LIKELY(completion->status == TL_OK) || completion->status == TL_ERR_CANCELLED) {
        return MPI_SUCCESS;
    }
    return tl_mpi_fail(completion->status, completion->peer);
}

/* ---- Nonblocking and persistent ---- */

static __attribute__((noinline)) void complete_receive(struct tl_mpi_operation* operation,
                                                       const tl_completion* completion) {
    struct pml_request* request = TL_MPI_OWNER(operation, struct pml_request);
    describe(completion, request->ompi.req_mpi_object.comm, request->peer, &request->ompi.req_status);
    pml_finish(request, error_of(completion));
}

/* Finishes the request if memory is short. */
static bool attach_stream(struct pml_request* request, struct tl_mpi_buffer buffer) {
    request->stream = malloc(sizeof *request->stream);
    if (request->stream == NULL) {
        pml_finish_empty(request, MPI_ERR_NO_MEM);
        return false;
    }
    tl_mpi_open_for_unpacking(request->stream, buffer);
    return true;
}

static inline void start_receive(struct pml_request* request, struct tl_mpi_buffer buffer, int tag) {
    const ompi_communicator_t* comm = request->ompi.req_mpi_object.comm;
    const tl_rank from = pml_source_at(comm, request->peer);
    const tl_wrid wrid = tl_mpi_wrid(&request->operation);
    request->operation.complete = complete_receive;
    tl_status status = TL_OK;
    if (OPAL_LIKELY(pml_is_surely_plain(buffer.type)) || tl_mpi_is_plain(buffer)) {
        status = receive_plain(buffer, from, tag, comm, wrid);
    } else if (!receive_pieces(buffer, header_for(from, tag, comm), &request->header, wrid, &status) &&
               attach_stream(request, buffer)) {
        status = tl_recv_stream(tl_mpi.endpoint, from, pml_context(comm, tag), tag, &request->stream->stream,
                                tl_mpi_length(buffer), wrid);
    }
    if (OPAL_UNLIKELY(status != TL_OK)) {
        pml_finish_empty(request, tl_mpi_fail(status, from));
    }
}

static __attribute__((noinline)) int irecv_anything(void* base, size_t count, ompi_datatype_t* type,
                                                    int source, int tag, ompi_communicator_t* comm,
                                                    ompi_request_t** handle) {
    struct pml_request* request = pml_new_request(comm, source);
    if (OPAL_UNLIKELY(request == NULL)) {
        return MPI_ERR_NO_MEM;
    }
    *handle = &request->ompi;
    start_receive(request, (struct tl_mpi_buffer){base, count, type}, tag);
    return MPI_SUCCESS;
}

/* Another thread may complete the receive before tl_recv returns. */
static __attribute__((noinline)) int irecv_without_spare(void* first_byte, size_t length, int source, int tag,
                                                         ompi_communicator_t* comm, ompi_request_t** handle) {
    struct pml_request* request = pml_new_request(comm, source);
    if (OPAL_UNLIKELY(request == NULL)) {
        return MPI_ERR_NO_MEM;
    }
    *handle = &request->ompi;
    request->operation.complete = complete_receive;
    const tl_rank from = pml_source_at(comm, source);
    const tl_status status = tl_recv(tl_mpi.endpoint, from, pml_context(comm, tag), tag, first_byte, length,
                                     tl_mpi_wrid(&request->operation));
    if (OPAL_UNLIKELY(status != TL_OK)) {
        pml_finish_empty(request, tl_mpi_fail(status, from));
    }
    return MPI_SUCCESS;
}

/* Without threads or a stream. */
static inline void finish_plain_receive(struct pml_request* request, uint64_t length, tl_rank sender,
                                        uint32_t tag) {
    ompi_status_public_t* status = &request->ompi.req_status;
    status->MPI_TAG = (int)tag;
    status->_ucount = length;
    status->_cancelled = false;
    status->MPI_SOURCE = pml_sender(request->ompi.req_mpi_object.comm, request->peer, sender);
    pml_finish_plainly(request);
}

static void complete_plain_receive(struct tl_mpi_operation* operation, const tl_completion* completion) {
    if (OPAL_LIKELY(completion->status == TL_OK)) {
        finish_plain_receive(TL_MPI_OWNER(operation, struct pml_request), completion->length,
                             completion->peer, completion->tag);
    } else {
        complete_receive(operation, completion);
    }
}

static __attribute__((noinline)) void end_unposted(struct pml_request* request, tl_status status,
                                                   const tl_message* message) {
    if (status == TL_DONE) {
        finish_plain_receive(request, message->length, message->source, message->tag);
    } else {
        pml_finish_empty(
            request, tl_mpi_fail(status, pml_source_at(request->ompi.req_mpi_object.comm, request->peer)));
    }
}

int pml_irecv(void* base, size_t count, ompi_datatype_t* type, int source, int tag, ompi_communicator_t* comm,
              ompi_request_t** handle) {
    struct pml_request* request = pml_free_requests;
    const struct tl_mpi_buffer buffer = {base, count, type};
    if (OPAL_UNLIKELY(!pml_is_surely_plain(type))) {
        return irecv_anything(base, count, type, source, tag, comm, handle);
    }
    if (OPAL_UNLIKELY(request == NULL)) {
        return irecv_without_spare(tl_mpi_first_byte(buffer), tl_mpi_length(buffer), source, tag, comm,
                                   handle);
    }
    pml_free_requests = request->next_free;
    pml_issue_request(request, comm, source);
    request->operation.complete = complete_plain_receive;
    *handle = &request->ompi;
    tl_message message;
    const tl_status status = tl_recv_inline(
        tl_mpi.endpoint, pml_source_at(comm, source), pml_context(comm, tag), tag, tl_mpi_first_byte(buffer),
        tl_mpi_length(buffer), tl_mpi_wrid(&request->operation), 0, &message);
    if (status != TL_OK) {
        end_unposted(request, status, &message);
    }
    return MPI_SUCCESS;
}

static void start_persistent_receive(struct pml_request* request) {
    start_receive(request, request->buffer, request->tag);
}

int pml_irecv_init(void* base, size_t count, ompi_datatype_t* type, int source, int tag,
                   ompi_communicator_t* comm, ompi_request_t** handle) {
    const struct tl_mpi_buffer buffer = {base, count, type};
    struct pml_request* request = pml_new_persistent_request(comm, source, tag, buffer);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    request->start = start_persistent_receive;
    *handle = &request->ompi;
    return MPI_SUCCESS;
}

int pml_imrecv(void* base, size_t count, ompi_datatype_t* type, ompi_message_t** message,
               ompi_request_t** handle) {
    ompi_communicator_t* comm = (*message)->comm;
    struct pml_request* request = pml_new_request(comm, (*message)->peer);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    const tl_rank from = pml_peer_at(comm, request->peer);
    const uint64_t claim = (uintptr_t)(*message)->req_ptr;
    OBJ_RELEASE(comm);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    *handle = &request->ompi;

    const struct tl_mpi_buffer buffer = {base, count, type};
    const tl_wrid wrid = tl_mpi_wrid(&request->operation);
    request->operation.complete = complete_receive;
    tl_status status = TL_OK;
    if (tl_mpi_is_plain(buffer)) {
        status =
            tl_recv_claimed(tl_mpi.endpoint, claim, tl_mpi_first_byte(buffer), tl_mpi_length(buffer), wrid);
    } else if (!receive_pieces(buffer, (tl_header){.handle = claim}, &request->header, wrid, &status) &&
               attach_stream(request, buffer)) {
        status = tl_recv_claimed_stream(tl_mpi.endpoint, claim, &request->stream->stream,
                                        tl_mpi_length(buffer), wrid);
    }
    if (status != TL_OK) {
        pml_finish_empty(request, tl_mpi_fail(status, from));
    }
    return MPI_SUCCESS;
}

/* ---- Blocking ---- */

/* A longer message seldom arrives whole, and is better met by a posted receive. */
enum { kLongestPrompt = 16 * 1024 };

/* All that the call needs afterwards is here, so that the fast path saves few registers. */
struct blocking_receive {
    struct tl_mpi_waiter waiter;
    ompi_communicator_t* comm;
    ompi_status_public_t* status;
    int source;
    tl_message message; /* if it finishes within the call */
};

static inline tl_wrid prepare(struct blocking_receive* receive, ompi_communicator_t* comm, int source,
                              ompi_status_public_t* status) {
    receive->comm = comm;
    receive->status = status;
    receive->source = source;
    return tl_mpi_prepare_waiter(&receive->waiter);
}

static __attribute__((noinline)) int conclude(const struct blocking_receive* receive,
                                              const tl_completion* completion) {
    if (receive->status != MPI_STATUS_IGNORE) {
        describe(completion, receive->comm, receive->source, receive->status);
    }
    return error_of(completion);
}

static __attribute__((noinline)) int refused(const struct blocking_receive* receive, tl_status status) {
    return tl_mpi_fail(status, pml_source_at(receive->comm, receive->source));
}

/* The message has often arrived already, and is then the first completion of the first poll. */
static inline int await_receive(struct blocking_receive* receive, tl_status posted) {
    if (OPAL_UNLIKELY(posted != TL_OK)) {
        return refused(receive, posted);
    }
    tl_completion first;
    if (tl_poll(tl_mpi.endpoint, &first, 1) != 0) {
        if (OPAL_LIKELY(first.wrid == tl_mpi_wrid(&receive->waiter.operation))) {
            const bool has_nothing_to_say = first.status == TL_OK && receive->status == MPI_STATUS_IGNORE;
            return has_nothing_to_say ? MPI_SUCCESS : conclude(receive, &first);
        }
        tl_mpi_route(&first);
    }
    return conclude(receive, tl_mpi_wait(&receive->waiter));
}

static __attribute__((noinline)) int go_on(struct blocking_receive* receive, tl_status posted) {
    if (posted != TL_DONE) {
        return await_receive(receive, posted);
    }
    const tl_message* message = &receive->message;
    return conclude(
        receive, &(tl_completion){.length = message->length, .peer = message->source, .tag = message->tag});
}

static __attribute__((noinline)) int receive_anything(void* base, size_t count, ompi_datatype_t* type,
                                                      int source, int tag, ompi_communicator_t* comm,
                                                      ompi_status_public_t* status) {
    const struct tl_mpi_buffer buffer = {base, count, type};
    const tl_rank from = pml_source_at(comm, source);
    struct blocking_receive receive;
    const tl_wrid wrid = prepare(&receive, comm, source, status);
    if (pml_is_surely_plain(type) || tl_mpi_is_plain(buffer)) {
        return await_receive(&receive, receive_plain(buffer, from, tag, comm, wrid));
    }
    tl_header header;
    tl_status posted = TL_OK;
    if (receive_pieces(buffer, header_for(from, tag, comm), &header, wrid, &posted)) {
        return await_receive(&receive, posted);
    }
    struct tl_mpi_stream stream;
    tl_mpi_open_for_unpacking(&stream, buffer);
    posted = tl_recv_stream(tl_mpi.endpoint, from, pml_context(comm, tag), tag, &stream.stream,
                            tl_mpi_length(buffer), wrid);
    const int error = await_receive(&receive, posted);
    tl_mpi_close_stream(&stream);
    return error;
}

static inline __attribute__((always_inline)) int receive_promptly(void* first_byte, size_t length, int source,
                                                                  int tag, ompi_communicator_t* comm,
                                                                  ompi_status_public_t* status) {
    const tl_rank from = pml_source_at(comm, source);
    const uint32_t context = pml_context(comm, tag);
    struct blocking_receive receive;
    const tl_wrid wrid = prepare(&receive, comm, source, status);
    const bool is_described = status != MPI_STATUS_IGNORE;
    const tl_status posted = tl_recv_inline(tl_mpi.endpoint, from, context, tag, first_byte, length, wrid,
                                            tl_mpi_prompt_polls(), is_described ? &receive.message : NULL);
    return OPAL_LIKELY(posted == TL_DONE && !is_described) ? MPI_SUCCESS : go_on(&receive, posted);
}

static __attribute__((noinline)) int receive_with_status(void* first_byte, size_t length, int source, int tag,
                                                         ompi_communicator_t* comm,
                                                         ompi_status_public_t* status) {
    return receive_promptly(first_byte, length, source, tag, comm, status);
}

int pml_recv(void* base, size_t count, ompi_datatype_t* type, int source, int tag, ompi_communicator_t* comm,
             ompi_status_public_t* status) {
    const struct tl_mpi_buffer buffer = {base, count, type};
    const size_t length = tl_mpi_length(buffer);
    if (OPAL_UNLIKELY(!pml_is_surely_plain(type) || length > kLongestPrompt)) {
        return receive_anything(base, count, type, source, tag, comm, status);
    }
    if (status != MPI_STATUS_IGNORE) {
        return receive_with_status(tl_mpi_first_byte(buffer), length, source, tag, comm, status);
    }
    return receive_promptly(tl_mpi_first_byte(buffer), length, source, tag, comm, MPI_STATUS_IGNORE);
}

static int receive_claimed_plain(struct tl_mpi_buffer buffer, ompi_message_t** message,
                                 ompi_status_public_t* status) {
    ompi_communicator_t* comm = (*message)->comm;
    struct blocking_receive receive;
    const tl_wrid wrid = prepare(&receive, comm, (*message)->peer, status);
    const tl_status posted = tl_recv_claimed(tl_mpi.endpoint, (uintptr_t)(*message)->req_ptr,
                                             tl_mpi_first_byte(buffer), tl_mpi_length(buffer), wrid);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    const int error = await_receive(&receive, posted);
    OBJ_RELEASE(comm);
    return error;
}

int pml_mrecv(void* base, size_t count, ompi_datatype_t* type, ompi_message_t** message,
              ompi_status_public_t* status) {
    if (pml_is_surely_plain(type)) {
        return receive_claimed_plain((struct tl_mpi_buffer){base, count, type}, message, status);
    }
    ompi_request_t* request = NULL;
    int error = pml_imrecv(base, count, type, message, &request);
    if (error == MPI_SUCCESS && (error = ompi_request_wait(&request, status)) != MPI_SUCCESS) {
        /* Waiting frees a request only if it succeeded. */
        ompi_request_free(&request);
    }
    return error;
}
