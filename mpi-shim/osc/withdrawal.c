#include "mpi-shim/osc/withdrawal.h"

#include "mpi-shim/errors.h"
#include "mpi-shim/idling.h"

enum { kPiecesInFlight = 64 };

/* The targets of all windows that have orders with tickets. */
static LIST_HEAD(, osc_target) watched;

static struct osc_sent_order* sent_order(struct osc_transfer* transfer) {
    return (struct osc_sent_order*)transfer->bytes;
}

/* ---- Moving the pieces ---- */

static void add_to_batch(struct osc_transfer* transfer, tl_status status) {
    if (status == TL_OK) {
        ++transfer->completions_due;
    } else if (status != TL_DONE) {
        transfer->error = tl_mpi_fail(status, transfer->target->member->peer);
    }
}

static void move_next_piece(struct osc_transfer* transfer) {
    struct osc_sent_order* sent = sent_order(transfer);
    const struct osc_run* runs = (const struct osc_run*)(sent + 1);
    const struct osc_run* run = &runs[sent->run];
    const tl_key* key = &sent->region.key;
    const uint64_t place = osc_offset_in(&sent->region, osc_address_in(run, sent->piece));
    if (transfer->fetched != NULL) {
        add_to_batch(transfer, tl_get(tl_mpi.endpoint, key, place, transfer->fetched + sent->moved,
                                      run->length, osc_wrid(transfer)));
    } else {
        const unsigned char* operands = (const unsigned char*)(runs + sent->order.run_count);
        add_to_batch(transfer, tl_put(tl_mpi.endpoint, key, place, operands + sent->moved, run->length,
                                      osc_wrid(transfer)));
    }
    sent->moved += run->length;
    if (++sent->piece == run->count) {
        sent->piece = 0;
        ++sent->run;
    }
}

/* An order's end means that its data is visible, so the last put is followed by a flush. */
static void move_next_batch(struct osc_transfer* transfer) {
    struct osc_sent_order* sent = sent_order(transfer);
    while (transfer->error == MPI_SUCCESS && transfer->completions_due < kPiecesInFlight &&
           sent->moved < sent->order.length) {
        move_next_piece(transfer);
    }
    if (transfer->error == MPI_SUCCESS && sent->moved == sent->order.length && transfer->fetched == NULL &&
        !sent->is_flushed) {
        sent->is_flushed = true;
        add_to_batch(transfer, tl_flush(tl_mpi.endpoint, transfer->target->member->peer, osc_wrid(transfer)));
    }
}

/* ---- Taking orders back ---- */

static void drop_ticket(struct osc_target* target) {
    if (--target->tickets == 0) {
        LIST_REMOVE(target, among_watched);
    }
}

/* If memory is short, the order stays as it is. */
static bool take_back(struct osc_transfer* order) {
    struct osc_transfer* successor = osc_replace_transfer(order);
    if (successor == NULL) {
        return false;
    }
    order->on_end = NULL;
    drop_ticket(order->target);
    successor->on_end = move_next_batch;
    osc_submitted(successor, TL_DONE);
    return true;
}

/* The executor's word that it came too late may overtake the answer to the swap. */
static void end_ticketed_order(struct osc_transfer* transfer) {
    transfer->target->has_answered = true;
    if (transfer->error == MPI_SUCCESS) {
        transfer->error = (int)sent_order(transfer)->reply->error;
    }
    if (transfer->error == kOscWithdrawn) {
        if (take_back(transfer)) {
            return;
        }
        transfer->error = MPI_ERR_NO_MEM;
    }
    drop_ticket(transfer->target);
}

struct claim {
    uint64_t targets_last;
    uint64_t last;
};

static void take_back_claimed(struct osc_queue* queue, struct claim claim) {
    for (struct osc_transfer *transfer = TAILQ_FIRST(queue), *next = NULL; transfer != NULL;
         transfer = next) {
        next = TAILQ_NEXT(transfer, in_target);
        const uint64_t ticket =
            transfer->on_end == end_ticketed_order ? sent_order(transfer)->order.ticket : 0;
        if (ticket > claim.targets_last && ticket <= claim.last) {
            take_back(transfer);
        }
    }
}

static void end_claim(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    const struct claim claim = *(const struct claim*)transfer->bytes;
    target->is_claiming = false;
    if (transfer->error == MPI_SUCCESS) {
        take_back_claimed(&target->backlog.borrowing, claim);
        take_back_claimed(&target->backlog.others, claim);
    }
}

/* The swap cannot lower the word, since no later ticket is given out meanwhile. */
static void claim_all(struct osc_target* target) {
    struct osc_transfer* transfer = osc_begin_transfer(target, NULL, sizeof(struct claim));
    if (transfer == NULL) {
        return;
    }
    struct claim* claim = (struct claim*)transfer->bytes;
    claim->last = target->last_ticket;
    target->is_claiming = true;
    transfer->on_end = end_claim;
    const size_t offset = osc_own_words_at_others(target->window) + offsetof(struct osc_origin_words, ticket);
    osc_submitted(transfer, tl_atomic(tl_mpi.endpoint, &target->member->control, offset, TL_SWAP, claim->last,
                                      0, &claim->targets_last, osc_wrid(transfer)));
}

static void look_for_silence(void) {
    osc_enter();
    for (struct osc_target *target = LIST_FIRST(&watched), *next = NULL; target != NULL; target = next) {
        /* A claim that ends at once takes the target off the list. */
        next = LIST_NEXT(target, among_watched);
        if (!target->has_answered && !target->is_claiming) {
            claim_all(target);
        }
        target->has_answered = false;
    }
    osc_leave(MPI_SUCCESS);
}

void osc_give_ticket(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    if (target->tickets++ == 0) {
        LIST_INSERT_HEAD(&watched, target, among_watched);
        target->has_answered = true;
        tl_mpi_set_chore(kTlMpiOscChore, look_for_silence);
    }
    sent_order(transfer)->order.origin = ompi_comm_rank(target->window->comm);
    sent_order(transfer)->order.ticket = ++target->last_ticket;
    transfer->on_end = end_ticketed_order;
}

bool osc_claim_ticket(struct osc_window* window, const struct osc_order* order) {
    _Atomic uint64_t* word = &window->control->origins[order->origin].ticket;
    for (uint64_t claimed = *word; claimed < order->ticket;) {
        if (atomic_compare_exchange_weak(word, &claimed, order->ticket)) {
            return true;
        }
    }
    return false;
}
