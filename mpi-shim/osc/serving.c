#include "mpi-shim/osc/serving.h"

#include "mpi-shim/idling.h"
#include "mpi-shim/progress.h"

#include <ompi/mca/pml/pml.h>

enum { kCallsPerPoll = 16 };

static mca_pml_base_module_t inner;
static bool is_serving;

static void serve(void) {
    static struct tl_mpi_throttle throttle;
    if (tl_mpi_is_first_of_tick(&throttle) || tl_mpi_is_one_in(kCallsPerPoll, &throttle)) {
        tl_mpi_poll();
    }
}

static int serve_and_send(const void* base, size_t count, ompi_datatype_t* type, int peer, int tag,
                          mca_pml_base_send_mode_t mode, ompi_communicator_t* comm) {
    serve();
    return inner.pml_send(base, count, type, peer, tag, mode, comm);
}

static int serve_and_receive(void* base, size_t count, ompi_datatype_t* type, int source, int tag,
                             ompi_communicator_t* comm, ompi_status_public_t* status) {
    serve();
    return inner.pml_recv(base, count, type, source, tag, comm, status);
}

static int serve_and_probe(int source, int tag, ompi_communicator_t* comm, ompi_status_public_t* status) {
    serve();
    return inner.pml_probe(source, tag, comm, status);
}

static int serve_and_iprobe(int source, int tag, ompi_communicator_t* comm, int* found,
                            ompi_status_public_t* status) {
    serve();
    return inner.pml_iprobe(source, tag, comm, found, status);
}

void osc_start_serving(void) {
    if (is_serving) {
        return;
    }
    is_serving = true;
    inner = mca_pml;
    /* Another thread may call an entry as soon as it is stored. */
    atomic_thread_fence(memory_order_release);
    mca_pml.pml_send = serve_and_send;
    mca_pml.pml_recv = serve_and_receive;
    mca_pml.pml_probe = serve_and_probe;
    mca_pml.pml_iprobe = serve_and_iprobe;
}

void osc_stop_serving(void) {
    if (!is_serving) {
        return;
    }
    is_serving = false;
    mca_pml.pml_send = inner.pml_send;
    mca_pml.pml_recv = inner.pml_recv;
    mca_pml.pml_probe = inner.pml_probe;
    mca_pml.pml_iprobe = inner.pml_iprobe;
}
