/* Puts and gets that move piece by piece. */
#include "mpi-shim/osc/access.h"
#include "mpi-shim/osc/regions.h"

enum {
    /* Beyond this many pieces, and one for each such length, an order is much quicker. */
    kFewPieces = 16,
    kLongPiece = 4096,
    kStagedMax = 256 * 1024
};

bool osc_suits_pieces(const struct osc_access* access) {
    return tl_mpi_is_one_piece(access->place) ||
           !osc_has_more_pieces_than(access->place, access->length, kFewPieces + access->length / kLongPiece);
}

static int put_piece(const struct osc_access* access, const tl_key* key, uint64_t place, size_t offset,
                     size_t length) {
    struct osc_call* call = access->call;
    const bool is_staged = !call->source.is_plain;
    struct osc_transfer* transfer =
        osc_begin_transfer(access->target, is_staged ? NULL : call, is_staged ? length : 0);
    if (transfer == NULL) {
        return MPI_ERR_NO_MEM;
    }
    if (is_staged) {
        osc_read_source(call, offset, transfer->bytes, length);
    }
    const unsigned char* bytes = is_staged ? transfer->bytes : call->source.bytes + offset;
    osc_note_written(access->target);
    osc_submitted(transfer, tl_put(tl_mpi.endpoint, key, place, bytes, length, osc_wrid(transfer)));
    return MPI_SUCCESS;
}

static int get_piece(const struct osc_access* access, const tl_key* key, uint64_t place, size_t offset,
                     size_t length) {
    struct osc_call* call = access->call;
    const bool is_staged = !call->result.is_plain;
    struct osc_transfer* transfer = osc_begin_transfer(access->target, call, is_staged ? length : 0);
    if (transfer == NULL) {
        return MPI_ERR_NO_MEM;
    }
    if (is_staged) {
        transfer->fetched = transfer->bytes;
        transfer->fetched_offset = offset;
        transfer->fetched_length = length;
    }
    unsigned char* bytes = is_staged ? transfer->bytes : call->result.bytes + offset;
    osc_submitted(transfer, tl_get(tl_mpi.endpoint, key, place, bytes, length, osc_wrid(transfer)));
    return MPI_SUCCESS;
}

int osc_move_piece(struct osc_access* access, struct osc_layout* layout) {
    const bool is_staged = !access->call->source.is_plain || !access->call->result.is_plain;
    const size_t rest = access->length - access->done;
    const struct osc_piece piece = osc_next_piece(layout, is_staged && rest > kStagedMax ? kStagedMax : rest);
    const uint64_t end = piece.address + piece.length;
    struct osc_range range = osc_range_of(access, piece);
    for (;;) {
        const struct osc_region* region = NULL;
        int error = osc_locate(access->target, range, &region);
        if (error != MPI_SUCCESS) {
            return error;
        }
        const size_t length = (end < osc_end_of(region) ? end : osc_end_of(region)) - range.address;
        const uint64_t place = osc_offset_in(region, range.address);
        error = (access->fetches ? get_piece : put_piece)(access, &region->key, place, access->done, length);
        access->done += length;
        range.address += length;
        if (error != MPI_SUCCESS || range.address == end) {
            return error;
        }
        /* The rest lies in the next regions, and has been checked. */
        range.length = 1;
        osc_await_room(access->target);
    }
}
