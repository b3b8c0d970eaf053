/* Walks the target's side of an access, one contiguous piece after another. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_LAYOUT_H
#define TRUNKLINE_MPI_SHIM_OSC_LAYOUT_H

#include "mpi-shim/buffer.h"

struct osc_piece {
    uint64_t address;
    size_t length;
};

enum { kOscPiecesAtOnce = 64 };

struct osc_layout {
    struct osc_piece rest; /* of the current piece */
    bool is_scattered;
    uint32_t next;
    uint32_t count;
    struct iovec pieces[kOscPiecesAtOnce];
    opal_convertor_t convertor;
};

/* The buffer's base is an address of the target. */
void osc_open_layout(struct osc_layout* layout, struct tl_mpi_buffer place);
void osc_close_layout(struct osc_layout* layout);

/* Of at least one byte, and at most `most`. The caller stays within the buffer's length. */
struct osc_piece osc_next_piece(struct osc_layout* layout, size_t most);

bool osc_has_more_pieces_than(struct tl_mpi_buffer place, size_t length, size_t limit);

#endif
