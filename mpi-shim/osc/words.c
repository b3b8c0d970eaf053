/* Accumulates on one integer, by the library's atomics. Where none of those fits, a loop of compare-and-swaps
 * on the enclosing word does it within the call. That is slower than an order, and so only used under a lock.
 *
 * MPI orders an origin's accumulates on one location, and the library orders no atomics. So one waits while
 * an earlier one on its word may be pending, unless both only add. A mask of hashed addresses tells. While an
 * accumulating order is pending, the access becomes an order too, and so stays behind it. */
#include "mpi-shim/osc/access.h"
#include "mpi-shim/osc/arithmetic.h"

enum { kMaskBits = 64, kDisturbancesMax = 32 };

static bool is_one_atomic(const struct osc_access* access) {
    return access->length == kOscWord && osc_is_one_atomic(access->op);
}

bool osc_suits_atomic(const struct osc_access* access) {
    return access->length == access->element->super.size && osc_is_integer(access->element) &&
           (is_one_atomic(access) || osc_is_passive(access->target->window)) &&
           tl_mpi_is_one_piece(access->place) &&
           (uintptr_t)tl_mpi_first_byte(access->place) % access->length == 0 &&
           access->target->accumulating_orders == 0;
}

static uint64_t mask_of(uint64_t address) {
    return UINT64_C(1) << address / kOscWord % kMaskBits;
}

static bool only_adds(const struct osc_access* access) {
    return is_one_atomic(access) && access->op == MPI_SUM && !access->fetches;
}

static void end_atomic(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    if (--target->atomics == 0) {
        target->words_touched = 0;
        target->words_ordered = 0;
    }
}

void osc_note_atomic(struct osc_transfer* transfer, uint64_t address, bool is_only_adding) {
    struct osc_target* target = transfer->target;
    ++target->atomics;
    target->words_touched |= mask_of(address);
    target->words_ordered |= is_only_adding ? 0 : mask_of(address);
    transfer->on_end = end_atomic;
}

static int start_atomic(struct osc_access* access, const struct osc_region* region, uint64_t address) {
    struct osc_target* target = access->target;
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
    access->done = kOscWord;
    osc_note_atomic(transfer, address, only_adds(access));
    transfer->fetched = access->fetches ? transfer->bytes : NULL;
    transfer->fetched_length = kOscWord;
    osc_submitted(transfer, tl_atomic(tl_mpi.endpoint, &region->key, osc_offset_in(region, address),
                                      osc_atomic_kind(access->op, access->expected != NULL), operand,
                                      expected, (uint64_t*)transfer->bytes, osc_wrid(transfer)));
    return MPI_SUCCESS;
}

static void finish(struct osc_access* access, void* earlier) {
    if (access->fetches) {
        osc_write_result(access->call, 0, earlier, access->length);
    }
    access->done = access->length;
}

/* It gives up if the rest of the word keeps changing, as a loop's counter beside a flag would. */
static int swap_until_done(struct osc_access* access, struct osc_region region, uint64_t address) {
    struct osc_target* target = access->target;
    const size_t place = address % kOscWord;
    unsigned char operand[kOscWord] = {0};
    if (access->op != MPI_NO_OP) {
        osc_read_source(access->call, 0, operand, access->length);
    }
    const struct osc_change change = {access->op, access->element, operand, access->expected, access->length};
    uint64_t found = target->likely_word;
    bool is_known = false;
    for (int disturbances = 0; disturbances < kDisturbancesMax;) {
        const uint64_t assumed = found;
        uint64_t later = assumed;
        osc_apply(&change, (unsigned char*)&later + place);
        if (!is_known || later != assumed) {
            const int error = osc_compare_and_swap(
                target, &region.key, osc_offset_in(&region, address - place), assumed, later, &found);
            if (error != MPI_SUCCESS) {
                return error;
            }
        }
        if (found == assumed) {
            target->likely_word = later;
            finish(access, (unsigned char*)&found + place);
            break;
        }
        is_known = true;
        disturbances += memcmp((char*)&found + place, (const char*)&assumed + place, access->length) == 0;
    }
    return MPI_SUCCESS;
}

/* Read-only memory takes no atomics, and needs none. */
static int read_constant(struct osc_access* access, struct osc_region region, uint64_t address) {
    uint64_t value = 0;
    const int error =
        osc_read(access->target, &region.key, osc_offset_in(&region, address), &value, access->length);
    if (error == MPI_SUCCESS) {
        finish(access, &value);
    }
    return error;
}

int osc_use_atomics(struct osc_access* access) {
    struct osc_target* target = access->target;
    const uint64_t address = (uintptr_t)tl_mpi_first_byte(access->place);
    osc_await_room(target);
    while (((only_adds(access) ? target->words_ordered : target->words_touched) & mask_of(address)) != 0) {
        osc_pause();
    }
    const struct osc_region* region = NULL;
    const int error =
        osc_locate(target, osc_range_of(access, (struct osc_piece){address, access->length}), &region);
    if (error != MPI_SUCCESS) {
        return error;
    }
    if (osc_is_read_only(region)) {
        return read_constant(access, *region, address);
    }
    return is_one_atomic(access) ? start_atomic(access, region, address)
                                 : swap_until_done(access, *region, address);
}
