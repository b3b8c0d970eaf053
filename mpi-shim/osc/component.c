/* The osc component as Open MPI loads it, and which windows it bids for. It uses the endpoint that the PML or
 * the BTL has made. */
#include "mpi-shim/errors.h"
#include "mpi-shim/guests.h"
#include "mpi-shim/idling.h"
#include "mpi-shim/osc/entries.h"
#include "mpi-shim/osc/serving.h"
#include "mpi-shim/osc/transfers.h"

#include <ompi/mca/osc/base/base.h>
#include <opal/mca/btl/base/base.h>

/* Open MPI gives each window to the highest bid. Those of osc/sm and osc/rdma are near 100. */
enum { kNoBid = -1, kBid = 150 };

static int init(bool progress_threads, bool threaded) {
    (void)progress_threads, (void)threaded;
    return OMPI_SUCCESS;
}

static int finalize(void) {
    osc_stop_serving();
    osc_free_spares();
    tl_mpi_set_chore(kTlMpiOscChore, NULL);
    if (tl_mpi.endpoint != NULL) {
        tl_set_handler(tl_mpi.endpoint, TL_MPI_OSC_ORDER_CONTEXT, NULL, NULL);
    }
    return OMPI_SUCCESS;
}

/* A caret in front makes a list of those that are not wanted. */
static bool names_trunkline(const char* selection) {
    static const char name[] = "trunkline";
    for (const char* item = selection; item != NULL && *selection != '^'; item = strchr(item, ',')) {
        item += *item == ',';
        if (strcspn(item, ",") == strlen(name) && strncmp(item, name, strlen(name)) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_pml(const char* name) {
    return strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name, name) == 0;
}

/* A BTL that merely lies on the component path makes the endpoint too. */
static bool is_asked_for(void) {
    const bool is_named = names_trunkline(opal_btl_base_framework.framework_selection) ||
                          names_trunkline(ompi_osc_base_framework.framework_selection);
    return is_pml("trunkline") || (is_pml("ob1") && is_named);
}

/* From a bid to the selection that follows it. */
static _Thread_local bool members_differ;

/* Every member must choose the same component, though some may lack their endpoint or their network. Those
 * would disagree in osc/rdma too, which then hangs. So such a window is taken, and refused. */
static bool any_reaches_all(ompi_communicator_t* comm) {
    const bool reaches = tl_mpi.endpoint != NULL &&
                         (tl_mpi_has_network() || !ompi_group_have_remote_peers(comm->c_local_group));
    const int own = reaches;
    int count = 0;
    const int error = comm->c_coll->coll_allreduce(&own, &count, 1, MPI_INT, MPI_SUM, comm,
                                                   comm->c_coll->coll_allreduce_module);
    members_differ = error == MPI_SUCCESS && count != 0 && count != ompi_comm_size(comm);
    return reaches || members_differ;
}

static int bid(ompi_win_t* win, void** base, size_t size, int unit, ompi_communicator_t* comm,
               opal_info_t* info, int flavor) {
    (void)win, (void)base, (void)size, (void)unit, (void)info;
    if (flavor == MPI_WIN_FLAVOR_SHARED || !is_asked_for()) {
        return kNoBid;
    }
    /* The PML has reached the other jobs to make this communicator. Under ob1, they may lack our key. */
    if (tl_mpi_has_guests(comm->c_local_group)) {
        members_differ = false;
        return is_pml("trunkline") ? kBid : kNoBid;
    }
    return any_reaches_all(comm) ? kBid : kNoBid;
}

static int make_window(ompi_win_t* win, void** base, size_t size, int unit, ompi_communicator_t* comm,
                       opal_info_t* info, int flavor, int* model) {
    if (members_differ) {
        tl_mpi_say("a window cannot be made, since some of its ranks lack their endpoint or their network");
        return MPI_ERR_WIN;
    }
    return osc_make_window(win, base, size, unit, comm, info, flavor, model);
}

TL_API ompi_osc_base_component_t mca_osc_trunkline_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "trunkline",
                    MCA_BASE_MAKE_VERSION(component, TL_MPI_MAJOR, TL_MPI_MINOR, TL_MPI_PATCH)},
    .osc_init = init,
    .osc_query = bid,
    .osc_select = make_window,
    .osc_finalize = finalize,
};
