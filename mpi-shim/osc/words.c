/* Accumulates that are one of the library's atomics.
 *
 * MPI orders an origin's accumulates on one location, and the library orders no atomics. So one waits while
 * an earlier one on its word may be pending, unless both only add. A mask of hashed addresses tells. While an
 * accumulating order is pending, the access becomes an order too, and so stays behind it. */
#include "mpi-shim/osc/access.h"
#include "mpi-shim/osc/regions.h"

enum { kMaskBits = 64 };

/* Open MPI's lower layer does not count a pair of integers as predefined. */
bool osc_is_word(const ompi_datatype_t* element) {
    const uint16_t flags = element->super.flags;
    return element->super.size == kOscWord && (flags & OPAL_DATATYPE_FLAG_PREDEFINED) != 0 &&
           (flags & OMPI_DATATYPE_FLAG_DATA_TYPE) == OMPI_DATATYPE_FLAG_DATA_INT;
}

bool osc_suits_atomic(const struct osc_access* access) {
    const bool has_atomic = access->op == MPI_SUM || access->op == MPI_REPLACE || access->op == MPI_NO_OP;
    return has_atomic && access->length == kOscWord && osc_is_word(access->element) &&
           tl_mpi_is_one_piece(access->place) &&
           (uintptr_t)tl_mpi_first_byte(access->place) % kOscWord == 0 &&
           access->target->accumulating_orders == 0;
}

static void end_atomic(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    if (--target->atomics == 0) {
        target->words_touched = 0;
        target->words_ordered = 0;
    }
}

static tl_atomic_kind kind_of(const struct osc_access* access) {
    if (access->expected != NULL) {
        return TL_COMPARE_SWAP;
    }
    return access->op == MPI_REPLACE ? TL_SWAP : TL_FETCH_ADD;
}

int osc_start_atomic(const struct osc_access* access) {
    struct osc_target* target = access->target;
    const uint64_t address = (uintptr_t)tl_mpi_first_byte(access->place);
    const uint64_t word = UINT64_C(1) << address / kOscWord % kMaskBits;
    const bool only_adds = access->op == MPI_SUM && !access->fetches;
    osc_await_room(target);
    while (((only_adds ? target->words_ordered : target->words_touched) & word) != 0) {
        osc_pause();
    }
    const struct osc_region* region = NULL;
    const int error = osc_locate(target, address, kOscWord, &region);
    if (error != MPI_SUCCESS) {
        return error;
    }
    struct osc_transfer* transfer =
        osc_begin_transfer(target, access->fetches ? access->call : NULL, kOscWord);
    if (transfer == NULL) {
        return MPI_ERR_NO_MEM;
    }
    uint64_t operand = 0;
    uint64_t expected = 0;
    if (access->op != MPI_NO_OP) {
        osc_read_source(access->call, 0, &operand, kOscWord);
    }
    if (access->expected != NULL) {
        memcpy(&expected, access->expected, kOscWord);
    }
    ++target->atomics;
    target->words_touched |= word;
    target->words_ordered |= only_adds ? 0 : word;
    transfer->on_end = end_atomic;
    transfer->fetched = access->fetches ? transfer->bytes : NULL;
    transfer->fetched_length = kOscWord;
    osc_submitted(transfer, tl_atomic(tl_mpi.endpoint, &region->key, address - region->base, kind_of(access),
                                      operand, expected, (uint64_t*)transfer->bytes, osc_wrid(transfer)));
    return MPI_SUCCESS;
}
