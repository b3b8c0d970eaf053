#include "mpi-shim/errors.h"

#include <stdatomic.h>

#include "mpi-shim/endpoint.h"

static int error_class(tl_status status) {
    switch (status) {
        case TL_ERR_TRUNCATED:
            return MPI_ERR_TRUNCATE;
        case TL_ERR_ARGUMENT:
            return MPI_ERR_ARG;
        case TL_ERR_RESOURCE:
            return MPI_ERR_NO_MEM;
        case TL_ERR_PEER_GONE:
            return TL_MPI_ERR_PEER_GONE;
        case TL_ERR_PROTOCOL:
            return MPI_ERR_INTERN;
        default:
            return MPI_ERR_OTHER;
    }
}

void tl_mpi_say(const char* text) {
    fprintf(stderr, "trunkline: %s, rank %u: %s\n", opal_process_info.nodename,
            (unsigned)OPAL_PROC_MY_NAME.vpid, text);
}

/* A peer's death fails all that is pending with it, which may be thousands of operations. */
static bool repeats_last_failure(tl_status status, tl_rank peer) {
    static atomic_uint_least64_t last;
    const uint64_t failure = (uint64_t)(uint32_t)status << 32 | peer;
    return atomic_exchange(&last, failure) == failure;
}

int tl_mpi_fail(tl_status status, tl_rank peer) {
    if (status != TL_ERR_TRUNCATED && !repeats_last_failure(status, peer)) {
        tl_error error;
        const size_t length =
            tl_report(tl_mpi.endpoint, TL_REPORT_LAST_ERROR, error.message, sizeof error.message);
        tl_mpi_say(length > 0 ? error.message : tl_status_name(status));
    }
    return error_class(status);
}

void tl_mpi_print_report(tl_report_kind kind) {
    const size_t capacity = tl_report(tl_mpi.endpoint, kind, NULL, 0) + 1;
    char* text = malloc(capacity);
    if (text != NULL) {
        tl_report(tl_mpi.endpoint, kind, text, capacity);
        tl_mpi_say(text);
        free(text);
    }
}
