/* The osc component as Open MPI loads it, and which windows it bids for. It uses the endpoint that the PML or
 * the BTL has made. */
#include "mpi-shim/idling.h"
#include "mpi-shim/osc/entries.h"

/* Open MPI gives each window to the highest bid. Those of osc/sm and osc/rdma are near 100. */
enum { kNoBid = -1, kBid = 150 };

static int init(bool progress_threads, bool threaded) {
    (void)progress_threads, (void)threaded;
    return OMPI_SUCCESS;
}

static int finalize(void) {
    tl_mpi_set_chore(kTlMpiOscChore, NULL);
    if (tl_mpi.endpoint != NULL) {
        tl_set_handler(tl_mpi.endpoint, TL_MPI_OSC_ORDER_CONTEXT, NULL, NULL);
    }
    return OMPI_SUCCESS;
}

/* An installed BTL makes the endpoint also under a PML that never uses it. */
static bool carries_messages(void) {
    const char* pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    return tl_mpi.endpoint != NULL && (strcmp(pml, "trunkline") == 0 || strcmp(pml, "ob1") == 0);
}

static bool reaches_all(const ompi_communicator_t* comm) {
    return !OMPI_COMM_IS_DYNAMIC(comm) &&
           (tl_mpi_has_network() || !ompi_group_have_remote_peers(comm->c_local_group));
}

static int bid(ompi_win_t* win, void** base, size_t size, int unit, ompi_communicator_t* comm,
               opal_info_t* info, int flavor) {
    (void)win, (void)base, (void)size, (void)unit, (void)info;
    return flavor != MPI_WIN_FLAVOR_SHARED && carries_messages() && reaches_all(comm) ? kBid : kNoBid;
}

TL_API ompi_osc_base_component_t mca_osc_trunkline_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "trunkline",
                    MCA_BASE_MAKE_VERSION(component, TL_MPI_MAJOR, TL_MPI_MINOR, TL_MPI_PATCH)},
    .osc_init = init,
    .osc_query = bid,
    .osc_select = osc_make_window,
    .osc_finalize = finalize,
};
