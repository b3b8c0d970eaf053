/* Takes a put's or get's orders back from a target that computes, and moves their pieces without it.
 *
 * Such an order has a ticket, which rises for each target. The target keeps, for each origin, the highest
 * ticket that either side has claimed. Its executor claims one at a time. An origin that has had no reply for
 * a while claims all by one swap, and learns from the earlier value which ones are now its own. Until the
 * target has answered those too, it gets no more orders for puts and gets. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_WITHDRAWAL_H
#define TRUNKLINE_MPI_SHIM_OSC_WITHDRAWAL_H

#include "mpi-shim/osc/order.h"
#include "mpi-shim/osc/transfers.h"

/* What lies at the start of the bytes of an order's transfer. The runs and the operands follow. */
struct osc_sent_order {
    struct osc_reply* reply;
    struct osc_region region; /* holds all pieces, if the order has a ticket */
    /* How far the origin has moved the pieces itself. */
    uint32_t run;
    uint32_t piece;
    uint32_t moved;
    bool is_flushed;
    struct osc_order order;
};

static inline bool osc_seems_to_compute(const struct osc_target* target) {
    return target->is_claiming || target->replaced > 0;
}

/* Before the order is sent, and only while the target is not being claimed from. It takes over the transfer's
 * end. */
void osc_give_ticket(struct osc_transfer* transfer);

/* The executor's side. False if the origin has taken the order back. */
bool osc_claim_ticket(struct osc_window* window, const struct osc_order* order);

#endif
