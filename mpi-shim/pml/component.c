/* The PML as Open MPI loads it: selection, processes, communicators, and the table of calls. */
#include <limits.h>

#include "mpi-shim/endpoint.h"
#include "mpi-shim/errors.h"
#include "mpi-shim/pml/calls.h"
#include "mpi-shim/pml/contexts.h"
#include "mpi-shim/pml/envelope.h"
#include "mpi-shim/pml/request.h"
#include "mpi-shim/pml/stock.h"
#include "mpi-shim/pml/waiting.h"

/* Open MPI considers an outside PML only when it is asked for by name, so any number will do. */
enum { kPriority = 50 };

uint16_t pml_plain_flag;

static int add_procs(ompi_proc_t** processes, size_t count) {
    return mca_pml_base_pml_check_selected("trunkline", processes, count);
}

static int del_procs(ompi_proc_t** processes, size_t count) {
    (void)processes;
    (void)count;
    return OMPI_SUCCESS;
}

static int enable(bool is_enabled) {
    if (is_enabled) {
        tl_mpi_start_progress();
        pml_take_waits();
    }
    return OMPI_SUCCESS;
}

static int del_comm(ompi_communicator_t* comm) {
    pml_remove_communicator(comm);
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t* comm, int verbose) {
    (void)comm;
    (void)verbose;
    tl_mpi_print_report(TL_REPORT_PENDING);
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,
    .pml_del_procs = del_procs,
    .pml_enable = enable,
    .pml_add_comm = pml_add_communicator,
    .pml_del_comm = del_comm,
    .pml_irecv_init = pml_irecv_init,
    .pml_irecv = pml_irecv,
    .pml_recv = pml_recv,
    .pml_isend_init = pml_isend_init,
    .pml_isend = pml_isend,
    .pml_send = pml_send,
    .pml_iprobe = pml_iprobe,
    .pml_probe = pml_probe,
    .pml_start = pml_start,
    .pml_improbe = pml_improbe,
    .pml_mprobe = pml_mprobe,
    .pml_imrecv = pml_imrecv,
    .pml_mrecv = pml_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = kPmlIdLimit,
    .pml_max_tag = INT_MAX,
    .pml_flags = TL_MPI_PML_FLAGS,
};

static mca_pml_base_module_t* init(int* priority, bool progress_threads, bool threaded) {
    if (TL_MPI_WANTS_ULFM) {
        tl_mpi_say("the PML does not support --with-ft ulfm; run without it, or with --mca pml ob1");
        return NULL;
    }
    if (!tl_mpi_join(threaded || progress_threads)) {
        return NULL;
    }
    if (!pml_open_stocks()) {
        tl_mpi_say("the PML cannot have a thread-specific key");
        tl_mpi_leave();
        return NULL;
    }
    tl_mpi_start_btls(threaded);
    pml_plain_flag = tl_mpi.has_devices ? 0 : OPAL_DATATYPE_FLAG_NO_GAPS;
    *priority = kPriority;
    return &module;
}

static int finalize(void) {
    pml_give_back_waits();
    pml_forget_contexts();
    tl_mpi_leave();
    pml_close_stocks();
    return OMPI_SUCCESS;
}

TL_API mca_pml_base_component_t mca_pml_trunkline_component = {
    .pmlm_version = {TL_MPI_PML_VERSION, .mca_component_name = "trunkline",
                     MCA_BASE_MAKE_VERSION(component, TL_MPI_MAJOR, TL_MPI_MINOR, TL_MPI_PATCH),
                     .mca_register_component_params = tl_mpi_register_variables},
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};
