#include "mpi-shim/btl/peer.h"

#include "mpi-shim/errors.h"

void btl_abort(tl_status status, tl_rank peer) {
    ompi_mpi_abort(&ompi_mpi_comm_world.comm, tl_mpi_fail(status, peer));
    abort();
}
