/* Probes and matched probes. */
#include "mpi-shim/errors.h"
#include "mpi-shim/idling.h"
#include "mpi-shim/pml/calls.h"
#include "mpi-shim/pml/envelope.h"
#include "mpi-shim/pml/waiting.h"

_Static_assert(sizeof(void*) >= sizeof(uint64_t), "a claimed message's handle is kept in a pointer");

typedef tl_status (*search_call)(tl_endpoint*, tl_rank, uint32_t, uint32_t, tl_message*);

/* Other requests complete only between searches, so even a blocking one is short. */
static unsigned tries_when_blocking(void) {
    enum { kMostTries = 32 };
    const unsigned polls = tl_mpi_prompt_polls();
    return polls < kMostTries ? polls + 1 : kMostTries;
}

/* A program may do nothing but probe, so a miss drives the rest of Open MPI, and may yield. */
static int search(search_call call, unsigned tries, int source, int tag, ompi_communicator_t* comm,
                  int* found, tl_message* message) {
    const tl_rank from = pml_source_at(comm, source);
    tl_status status = TL_NOT_FOUND;
    for (; status == TL_NOT_FOUND && tries != 0; --tries) {
        status = call(tl_mpi.endpoint, from, pml_context(comm, tag), tag, message);
    }
    *found = status == TL_OK;
    if (status == TL_NOT_FOUND) {
        opal_progress();
    } else {
        tl_mpi_end_idling();
    }
    return status >= TL_OK ? MPI_SUCCESS : tl_mpi_fail(status, from);
}

static void describe_message(const tl_message* message, int sender, ompi_status_public_t* status) {
    if (status != MPI_STATUS_IGNORE) {
        status->MPI_SOURCE = sender;
        status->MPI_TAG = (int)message->tag;
        status->_ucount = message->length;
        status->_cancelled = false;
    }
}

static int probe(unsigned tries, int source, int tag, ompi_communicator_t* comm, int* found,
                 ompi_status_public_t* status) {
    tl_message message;
    const int error = search(tl_probe, tries, source, tag, comm, found, &message);
    if (*found) {
        describe_message(&message, pml_sender(comm, source, message.source), status);
    }
    return error;
}

int pml_iprobe(int source, int tag, ompi_communicator_t* comm, int* found, ompi_status_public_t* status) {
    tl_mpi_set_testing(true);
    return pml_end_test(probe(1, source, tag, comm, found, status));
}

int pml_probe(int source, int tag, ompi_communicator_t* comm, ompi_status_public_t* status) {
    int found = false;
    int error = MPI_SUCCESS;
    while (!found && error == MPI_SUCCESS) {
        error = probe(tries_when_blocking(), source, tag, comm, &found, status);
    }
    return error;
}

static int claim(unsigned tries, int source, int tag, ompi_communicator_t* comm, int* found,
                 ompi_message_t** message, ompi_status_public_t* status) {
    *found = false;
    *message = MPI_MESSAGE_NULL;
    /* First, since a claim cannot be undone. */
    ompi_message_t* claimed = ompi_message_alloc();
    if (claimed == NULL) {
        return MPI_ERR_NO_MEM;
    }
    tl_message match;
    const int error = search(tl_claim, tries, source, tag, comm, found, &match);
    if (!*found) {
        ompi_message_return(claimed);
        return error;
    }
    OBJ_RETAIN(comm);
    claimed->comm = comm;
    claimed->req_ptr = (void*)(uintptr_t)match.handle;
    claimed->peer = pml_sender(comm, source, match.source);
    claimed->count = match.length;
    describe_message(&match, claimed->peer, status);
    *message = claimed;
    return MPI_SUCCESS;
}

int pml_improbe(int source, int tag, ompi_communicator_t* comm, int* found, ompi_message_t** message,
                ompi_status_public_t* status) {
    tl_mpi_set_testing(true);
    return pml_end_test(claim(1, source, tag, comm, found, message, status));
}

int pml_mprobe(int source, int tag, ompi_communicator_t* comm, ompi_message_t** message,
               ompi_status_public_t* status) {
    int found = false;
    int error = MPI_SUCCESS;
    while (!found && error == MPI_SUCCESS) {
        error = claim(tries_when_blocking(), source, tag, comm, &found, message, status);
    }
    return error;
}
