/* Open MPI 4.1 only: hands dynamic windows that span nodes to osc/pt2pt.
 *
 * At the first access to such a window, osc/rdma takes the target's region lock exclusively, and then waits
 * for ever to share it, whatever the BTL. Open MPI picks the component with the highest bid for each window,
 * so this one outbids osc/rdma for those, and has no windows of its own. */
#include "mpi-shim/endpoint.h"
#include "mpi-shim/errors.h"

#include <limits.h>
#include <ompi/mca/osc/base/base.h>
#include <ompi/mca/osc/osc.h>

enum { kNoBid = -1 };

static int init(bool progress_threads, bool threaded) {
    (void)progress_threads, (void)threaded;
    return OMPI_SUCCESS;
}

static int finalize(void) {
    return OMPI_SUCCESS;
}

static int bid(struct ompi_win_t* window, void** base, size_t size, int unit, ompi_communicator_t* comm,
               opal_info_t* info, int flavor) {
    (void)window, (void)base, (void)size, (void)unit, (void)info;
    const bool would_hang = tl_mpi.endpoint != NULL && flavor == MPI_WIN_FLAVOR_DYNAMIC &&
                            ompi_group_have_remote_peers(comm->c_local_group);
    return would_hang ? INT_MAX : kNoBid;
}

static int hand_over(struct ompi_win_t* window, void** base, size_t size, int unit, ompi_communicator_t* comm,
                     opal_info_t* info, int flavor, int* model) {
    mca_base_component_list_item_t* item = NULL;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (strcmp(item->cli_component->mca_component_name, "pt2pt") == 0) {
            const ompi_osc_base_component_t* pt2pt = (const ompi_osc_base_component_t*)item->cli_component;
            return pt2pt->osc_select(window, base, size, unit, comm, info, flavor, model);
        }
    }
    tl_mpi_say("in Open MPI 4.1, a dynamic window across nodes needs osc/pt2pt; run with --mca osc ^ucx");
    return OMPI_ERR_NOT_SUPPORTED;
}

TL_API ompi_osc_base_component_t mca_osc_trunkline_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "trunkline",
                    MCA_BASE_MAKE_VERSION(component, TL_MPI_MAJOR, TL_MPI_MINOR, TL_MPI_PATCH)},
    .osc_init = init,
    .osc_query = bid,
    .osc_select = hand_over,
    .osc_finalize = finalize,
};
