#include "mpi-shim/osc/locks.h"

#include "mpi-shim/osc/transfers.h"

enum { kLockOffset = offsetof(struct osc_control, lock), kPausesMax = 64 };
static const uint64_t kOneSharer = 1;
static const uint64_t kOwner = UINT64_C(1) << 32;

/* A process changes its own lock directly, or others would wait for its next poll to see a release. */
static bool is_own(const struct osc_target* target) {
    return target->member->world_rank == target->window->own.world_rank;
}

static int add(struct osc_target* target, uint64_t operand, uint64_t* previous) {
    if (is_own(target)) {
        *previous = atomic_fetch_add(&target->window->control->lock, operand);
        return MPI_SUCCESS;
    }
    return osc_control_atomic(target, kLockOffset, TL_FETCH_ADD, operand, previous);
}

static int take_if_free(struct osc_target* target, uint64_t* previous) {
    if (is_own(target)) {
        *previous = 0;
        atomic_compare_exchange_strong(&target->window->control->lock, previous, kOwner);
        return MPI_SUCCESS;
    }
    return osc_control_atomic(target, kLockOffset, TL_COMPARE_SWAP, kOwner, previous);
}

static void back_off(unsigned* pauses) {
    for (unsigned pause = 0; pause < *pauses; ++pause) {
        osc_pause();
    }
    *pauses = *pauses < kPausesMax ? 2 * *pauses : kPausesMax;
}

static int acquire_shared(struct osc_target* target) {
    uint64_t word = 0;
    int error = add(target, kOneSharer, &word);
    for (unsigned pauses = 1; error == MPI_SUCCESS && word >= kOwner;) {
        back_off(&pauses);
        error = add(target, 0, &word);
    }
    return error;
}

static int acquire_exclusive(struct osc_target* target) {
    uint64_t word = 0;
    int error = take_if_free(target, &word);
    for (unsigned pauses = 1; error == MPI_SUCCESS && word != 0;) {
        back_off(&pauses);
        error = take_if_free(target, &word);
    }
    return error;
}

int osc_acquire(struct osc_target* target, enum osc_hold hold) {
    target->hold = kOscLocking;
    int error = MPI_SUCCESS;
    if (hold != kOscUnchecked) {
        error = hold == kOscShared ? acquire_shared(target) : acquire_exclusive(target);
    }
    target->hold = error == MPI_SUCCESS ? hold : kOscUnlocked;
    return error;
}

int osc_release(struct osc_target* target) {
    const enum osc_hold hold = target->hold;
    const uint64_t share = hold == kOscShared ? kOneSharer : kOwner;
    target->hold = kOscUnlocked;
    if (hold == kOscUnchecked) {
        return MPI_SUCCESS;
    }
    struct osc_transfer* transfer = is_own(target) ? NULL : osc_begin_transfer(target, NULL, 0);
    if (transfer == NULL) {
        uint64_t unused = 0;
        return add(target, -share, &unused);
    }
    osc_add_to_control(transfer, kLockOffset, -share);
    return MPI_SUCCESS;
}

static int lock_as_one_of_all(struct osc_target* target) {
    while (target->hold == kOscLocking) {
        osc_pause();
    }
    if (target->hold != kOscUnlocked) {
        return MPI_SUCCESS;
    }
    const int error = osc_acquire(target, kOscShared);
    if (error == MPI_SUCCESS) {
        SLIST_INSERT_HEAD(&target->window->epoch_targets, target, in_epoch);
    }
    return error;
}

int osc_admit(struct osc_target* target) {
    switch (target->window->epoch) {
        case kOscFence:
        case kOscLockAllUnchecked:
            return MPI_SUCCESS;
        case kOscLockAll:
            return lock_as_one_of_all(target);
        case kOscLocks:
            return target->hold > kOscLocking ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
        case kOscStarted:
            return target->is_started ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
        default:
            return MPI_ERR_RMA_SYNC;
    }
}
