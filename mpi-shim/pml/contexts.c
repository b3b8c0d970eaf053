#include "mpi-shim/pml/contexts.h"

#include <opal/class/opal_hash_table.h>
#include <pthread.h>

#include "mpi-shim/idling.h"
#include "mpi-shim/progress.h"

enum { kFirstTableSize = 64, kRetiredMax = 1024, kSweptAtOnce = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* How many communicators each pair of id and members has had. */
static opal_hash_table_t* uses;

/* A ring of the latest. The context of MPI_COMM_WORLD, which is never reused, marks a free place. */
enum { kNoContext = 0 };
static uint32_t retired[kRetiredMax];
static size_t retirements;

/* The finalizer of SplitMix64. */
static uint64_t scramble(uint64_t word) {
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return word ^ word >> 31;
}

/* A sum, so that both sides of an intercommunicator get the same total. */
static uint64_t hash_of_members(ompi_group_t* group) {
    uint64_t sum = 0;
    for (int rank = 0; rank < group->grp_proc_count; ++rank) {
        sum += scramble((uint64_t)ompi_group_get_proc_name(group, rank).vpid + 1);
    }
    return sum;
}

static bool count_use(uint64_t key, uintptr_t* earlier) {
    if (uses == NULL) {
        uses = OBJ_NEW(opal_hash_table_t);
        if (uses == NULL) {
            return false;
        }
        if (opal_hash_table_init(uses, kFirstTableSize) != OPAL_SUCCESS) {
            OBJ_RELEASE(uses);
            uses = NULL;
            return false;
        }
    }
    void* count = NULL;
    opal_hash_table_get_value_uint64(uses, key, &count);
    *earlier = (uintptr_t)count;
    return opal_hash_table_set_value_uint64(uses, key, (void*)(*earlier + 1)) == OPAL_SUCCESS;
}

static size_t retired_count(void) {
    return retirements < kRetiredMax ? retirements : kRetiredMax;
}

bool pml_take_context(const ompi_communicator_t* comm, uint32_t* context) {
    const uint32_t id = tl_mpi_context_id(comm);
    *context = id << (kPmlGenerationBits + 1);
    if (OMPI_COMM_IS_INTRINSIC(comm)) {
        return true;
    }
    const uint64_t others = OMPI_COMM_IS_INTER(comm) ? hash_of_members(comm->c_remote_group) : 0;
    const uint64_t key = scramble(hash_of_members(comm->c_local_group) + others + id);
    uintptr_t earlier = 0;
    pthread_mutex_lock(&lock);
    const bool is_counted = count_use(key, &earlier);
    *context |= (uint32_t)((key + earlier) % (1 << kPmlGenerationBits)) << 1;
    for (size_t index = 0; index < retired_count(); ++index) {
        retired[index] = retired[index] == *context ? kNoContext : retired[index];
    }
    pthread_mutex_unlock(&lock);
    return is_counted;
}

/* A receive without room moves no data, and ends the send. */
static void drop_messages(uint32_t lower_context) {
    for (uint32_t context = lower_context; context <= lower_context + 1; ++context) {
        tl_message message;
        while (tl_claim(tl_mpi.endpoint, TL_ANY_SOURCE, context, TL_ANY_TAG, &message) == TL_OK) {
            tl_recv_claimed(tl_mpi.endpoint, message.handle, NULL, 0, tl_mpi_wrid(&tl_mpi_unheeded));
        }
    }
}

/* Receives that waited for late arrivals would lengthen every other message's search. */
static void sweep(void) {
    static size_t next;
    pthread_mutex_lock(&lock);
    for (size_t swept = 0; swept < kSweptAtOnce && swept < retired_count(); ++swept) {
        next = (next + 1) % retired_count();
        if (retired[next] != kNoContext) {
            drop_messages(retired[next]);
        }
    }
    pthread_mutex_unlock(&lock);
}

void pml_retire_context(uint32_t context) {
    drop_messages(context);
    pthread_mutex_lock(&lock);
    retired[retirements++ % kRetiredMax] = context;
    pthread_mutex_unlock(&lock);
    tl_mpi_set_chore(kTlMpiPmlChore, sweep);
}

void pml_forget_contexts(void) {
    tl_mpi_set_chore(kTlMpiPmlChore, NULL);
    retirements = 0;
    if (uses != NULL) {
        OBJ_RELEASE(uses);
        uses = NULL;
    }
}
