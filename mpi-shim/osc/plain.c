#include "mpi-shim/osc/plain.h"

#include "mpi-shim/osc/access.h"
#include "mpi-shim/osc/arithmetic.h"
#include "mpi-shim/osc/locks.h"

struct spot {
    struct osc_target* target;
    const tl_key* key;
    uint64_t address;
    uint64_t offset;
    tl_wrid wrid;
};

static inline bool is_dense(const ompi_datatype_t* type) {
    return (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 && type->super.true_lb == 0 &&
           !tl_mpi.has_devices;
}

/* If it returns true, it has taken the lock. */
static inline bool enter_at(struct spot* spot, ompi_win_t* win, int rank, ptrdiff_t displacement,
                            size_t length) {
    osc_enter();
    struct osc_target* target = osc_window_of(win)->targets[rank];
    if (target != NULL && osc_admit(target) == MPI_SUCCESS && osc_has_room(target)) {
        const struct osc_region* region = &target->member->memory;
        const uint64_t distance = (uint64_t)displacement * target->member->unit;
        const uint64_t address = region->base + distance;
        *spot =
            (struct spot){target, &region->key, address, osc_offset_in(region, address), osc_spare_wrid()};
        if (distance < region->length && length <= region->length - distance && !osc_is_read_only(region) &&
            spot->wrid != 0) {
            return true;
        }
    }
    osc_leave(MPI_SUCCESS);
    return false;
}

static inline bool leave_after(const struct spot* spot, tl_status status) {
    if (status != TL_DONE) {
        osc_submitted(osc_take_spare(spot->target, true), status);
    }
    osc_leave(MPI_SUCCESS);
    return true;
}

bool osc_put_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement, struct tl_mpi_buffer source) {
    const size_t length = tl_mpi_length(source);
    struct spot spot;
    if (!is_dense(source.type) || !enter_at(&spot, win, rank, displacement, length)) {
        return false;
    }
    const tl_status status = tl_put(tl_mpi.endpoint, spot.key, spot.offset, source.base, length, spot.wrid);
    osc_note_written(spot.target);
    return leave_after(&spot, status);
}

bool osc_get_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement, struct tl_mpi_buffer result) {
    const size_t length = tl_mpi_length(result);
    struct spot spot;
    return is_dense(result.type) && enter_at(&spot, win, rank, displacement, length) &&
           leave_after(&spot, tl_get(tl_mpi.endpoint, spot.key, spot.offset, result.base, length, spot.wrid));
}

static bool is_one_word(const struct osc_word_access* access) {
    return access->type->super.size == kOscWord && osc_is_integer(access->type) && !tl_mpi.has_devices &&
           osc_is_one_atomic(access->op) && (uintptr_t)access->result % kOscWord == 0;
}

bool osc_accumulate_plainly(ompi_win_t* win, int rank, ptrdiff_t displacement,
                            const struct osc_word_access* access) {
    struct spot spot;
    if (!is_one_word(access) || !enter_at(&spot, win, rank, displacement, kOscWord)) {
        return false;
    }
    struct osc_target* target = spot.target;
    if (spot.offset % kOscWord != 0 || target->atomics != 0 || target->accumulating_orders != 0 ||
        (access->result != NULL && osc_fetches_at_once(target->window))) {
        osc_leave(MPI_SUCCESS);
        return false;
    }
    uint64_t operand = 0;
    uint64_t expected = 0;
    if (access->op != MPI_NO_OP) {
        memcpy(&operand, access->source, kOscWord);
    }
    if (access->expected != NULL) {
        memcpy(&expected, access->expected, kOscWord);
    }
    const tl_status status = tl_atomic(tl_mpi.endpoint, spot.key, spot.offset,
                                       osc_atomic_kind(access->op, access->expected != NULL), operand,
                                       expected, access->result, spot.wrid);
    if (status != TL_DONE) {
        struct osc_transfer* transfer = osc_take_spare(target, access->result != NULL);
        osc_note_atomic(transfer, spot.address, access->op == MPI_SUM && access->result == NULL);
        osc_submitted(transfer, status);
    }
    osc_leave(MPI_SUCCESS);
    return true;
}
