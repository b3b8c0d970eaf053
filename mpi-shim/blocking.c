#include "mpi-shim/blocking.h"

#include <unwind.h>

#include "mpi-shim/open_mpi.h"

/* From here to the MPI call is about half as far. */
enum { kFramesMax = 16 };

typedef void (*any_function)(void);

/* The calls that make progress and return without waiting for a message. Every binding and profiler goes
 * through these names. A flush waits only for replies, whose receives are posted. */
static const any_function kPollingCalls[] = {
    (any_function)PMPI_Test,
    (any_function)PMPI_Testall,
    (any_function)PMPI_Testany,
    (any_function)PMPI_Testsome,
    (any_function)PMPI_Request_get_status,
    (any_function)PMPI_Iprobe,
    (any_function)PMPI_Improbe,
    (any_function)PMPI_Win_test,
    (any_function)PMPI_Win_sync,
    (any_function)PMPI_Win_flush,
    (any_function)PMPI_Win_flush_all,
    (any_function)PMPI_Win_flush_local,
    (any_function)PMPI_Win_flush_local_all,
    (any_function)PMPI_Win_unlock,
    (any_function)PMPI_Win_unlock_all,
    (any_function)TL_MPI_PARRIVED,
};

struct search {
    int frames;
    bool is_polling;
};

static _Unwind_Reason_Code look_at_frame(struct _Unwind_Context* frame, void* state) {
    struct search* search = state;
    const uintptr_t function = _Unwind_GetRegionStart(frame);
    for (size_t index = 0; index < sizeof kPollingCalls / sizeof *kPollingCalls; ++index) {
        search->is_polling |= function != 0 && function == (uintptr_t)kPollingCalls[index];
    }
    return search->is_polling || ++search->frames == kFramesMax ? _URC_END_OF_STACK : _URC_NO_REASON;
}

bool tl_mpi_is_blocked(void) {
    struct search search = {0};
    _Unwind_Backtrace(look_at_frame, &search);
    return !search.is_polling;
}
