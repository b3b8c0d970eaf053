#include "mpi-shim/osc/layout.h"

void osc_open_layout(struct osc_layout* layout, struct tl_mpi_buffer place) {
    layout->is_scattered = !tl_mpi_is_one_piece(place);
    layout->rest = (struct osc_piece){(uintptr_t)tl_mpi_first_byte(place), tl_mpi_length(place)};
    layout->next = 0;
    layout->count = 0;
    if (layout->is_scattered) {
        layout->rest.length = 0;
        OBJ_CONSTRUCT(&layout->convertor, opal_convertor_t);
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &place.type->super, place.count,
                                                 place.base, 0, &layout->convertor);
    }
}

void osc_close_layout(struct osc_layout* layout) {
    if (layout->is_scattered) {
        OBJ_DESTRUCT(&layout->convertor);
    }
}

struct osc_piece osc_next_piece(struct osc_layout* layout, size_t most) {
    while (layout->rest.length == 0) {
        if (layout->next < layout->count) {
            const struct iovec* next = &layout->pieces[layout->next++];
            layout->rest = (struct osc_piece){(uintptr_t)next->iov_base, next->iov_len};
        } else {
            size_t unused = 0;
            layout->next = 0;
            layout->count = kOscPiecesAtOnce;
            opal_convertor_raw(&layout->convertor, layout->pieces, &layout->count, &unused);
        }
    }
    const struct osc_piece piece = {layout->rest.address,
                                    layout->rest.length < most ? layout->rest.length : most};
    layout->rest.address += piece.length;
    layout->rest.length -= piece.length;
    return piece;
}

bool osc_has_more_pieces_than(struct tl_mpi_buffer place, size_t length, size_t limit) {
    struct osc_layout layout;
    osc_open_layout(&layout, place);
    for (size_t count = 0; count < limit && length > 0; ++count) {
        length -= osc_next_piece(&layout, length).length;
    }
    osc_close_layout(&layout);
    return length > 0;
}
