#include "mpi-shim/endpoint.h"

#include "mpi-shim/counters.h"
#include "mpi-shim/errors.h"
#include "mpi-shim/guests.h"
#include "mpi-shim/launcher.h"
#include "mpi-shim/progress.h"
#include "mpi-shim/settings.h"

/* Open MPI 4.1 takes the key as a mutable string. */
static char modex_key[] = "trunkline.address";

static const char kJoinKey[] = "join_key";

struct tl_mpi_process tl_mpi;

static int plugins_joined;
static bool has_failed;

size_t tl_mpi_fetch_address(opal_process_name_t name, void* address) {
    uint8_t* bytes = NULL;
    size_t length = 0;
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_STRING(result, modex_key, &name, &bytes, &length);
    if (result != OPAL_SUCCESS || bytes == NULL || length > TL_ADDRESS_MAX) {
        length = 0;
    } else {
        memcpy(address, bytes, length);
    }
    free(bytes);
    return length;
}

static size_t look_up(void* state, tl_rank rank, void* address) {
    (void)state;
    return tl_mpi_fetch_address((opal_process_name_t){.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = rank},
                                address);
}

static bool publish_address(void) {
    unsigned char address[TL_ADDRESS_MAX];
    const size_t length = tl_own_address(tl_mpi.endpoint, address);
    int result = OPAL_ERROR;
    OPAL_MODEX_SEND_STRING(result, TL_MPI_MODEX_SCOPE, modex_key, address, length);
    return result == OPAL_SUCCESS;
}

static void close_endpoint(void) {
    tl_mpi_keep_last_counters();
    tl_close(tl_mpi.endpoint);
    tl_mpi.endpoint = NULL;
    tl_mpi_forget_guests();
}

/* While a tool holds MPI_T, MPI_Finalize leaves the BTLs open, and many tools never let go. */
static void close_abandoned_endpoint(void) {
    if (tl_mpi.endpoint != NULL) {
        tl_mpi_stop_progress();
        tl_set_handler(tl_mpi.endpoint, TL_MPI_BTL_CONTEXT, NULL, NULL);
        close_endpoint();
    }
}

/* Null if the user gave none. An empty one keeps all other jobs out. */
static const char* given_join_key(const tl_setting* settings, size_t count) {
    for (size_t index = 0; index < count; ++index) {
        if (strcmp(settings[index].name, kJoinKey) == 0) {
            return settings[index].value;
        }
    }
    return getenv("TRUNKLINE_JOIN_KEY");
}

/* A job of another mpirun may be anywhere. */
static bool may_meet_other_hosts(const char* given_key) {
    if (!tl_mpi_has_one_host()) {
        return true;
    }
    return given_key == NULL ? tl_mpi_launcher_has_several_hosts() : *given_key != '\0';
}

static bool create_endpoint(bool threaded) {
    tl_setting settings[TL_MPI_SETTINGS_MAX];
    size_t count = tl_mpi_given_settings(settings);
    const char* given_key = given_join_key(settings, count);
    char derived_key[TL_MPI_JOIN_KEY_MAX];
    if (given_key == NULL && tl_mpi_derive_join_key(derived_key)) {
        settings[count++] = (tl_setting){.name = kJoinKey, .value = derived_key};
    }
    tl_options options = TL_OPTIONS_INIT;
    options.flags = TL_ACCESS_MAY_FINISH | (threaded ? TL_THREAD_SAFE : 0) |
                    (may_meet_other_hosts(given_key) ? 0 : TL_ONE_HOST);
    options.settings = settings;
    options.setting_count = count;
    options.job_key = tl_mpi_job_key();
    options.lookup = look_up;

    tl_error error;
    const tl_rank rank = OPAL_PROC_MY_NAME.vpid;
    if (tl_create(rank, ompi_process_info.num_procs, &options, &tl_mpi.endpoint, &error) != TL_OK) {
        tl_mpi_say(error.message);
        return false;
    }
    if (!publish_address()) {
        tl_mpi_say("the launcher did not take this rank's address");
        tl_close(tl_mpi.endpoint);
        tl_mpi.endpoint = NULL;
        return false;
    }
    tl_mpi.threaded = threaded;
    tl_mpi.has_devices = tl_mpi_start_device_support();
    tl_mpi_call_after_finalize(close_abandoned_endpoint);
    return true;
}

int tl_mpi_register_variables(void) {
    const int result = tl_mpi_register_settings();
    return result == OPAL_SUCCESS ? tl_mpi_register_counters() : result;
}

bool tl_mpi_join(bool threaded) {
    /* The second plugin would fail alike, and say so again. */
    if (has_failed || (plugins_joined == 0 && !create_endpoint(threaded))) {
        has_failed = true;
        return false;
    }
    ++plugins_joined;
    return true;
}

void tl_mpi_leave(void) {
    tl_mpi_stop_progress();
    if (--plugins_joined == 0) {
        close_endpoint();
    }
}

bool tl_mpi_has_network(void) {
    uint64_t ports = 0;
    tl_counter(tl_mpi.endpoint, "ports", &ports);
    uint64_t tcp_budget = 0;
    tl_counter(tl_mpi.endpoint, "tcp_budget", &tcp_budget);
    return ports != 0 || tcp_budget != 0;
}

bool tl_mpi_has_one_host(void) {
    return (uint32_t)opal_process_info.num_local_peers + 1 == ompi_process_info.num_procs;
}
