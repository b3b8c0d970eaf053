#include "mpi-shim/osc/transfers.h"

#include "mpi-shim/errors.h"

enum { kLoadOfRecords = 2048, kSparesMax = 64 };

/* Records without room. */
static struct osc_transfer* spares[kSparesMax];
static size_t spare_count;

static struct osc_queue* queue_for(struct osc_backlog* backlog, const struct osc_transfer* transfer) {
    return transfer->borrows ? &backlog->borrowing : &backlog->others;
}

static void unlist(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    TAILQ_REMOVE(queue_for(&target->backlog, transfer), transfer, in_target);
    TAILQ_REMOVE(queue_for(&target->window->backlog, transfer), transfer, in_window);
}

static void conclude(struct osc_transfer* transfer) {
    struct osc_target* target = transfer->target;
    if (transfer->error == MPI_SUCCESS && transfer->fetched != NULL) {
        osc_write_result(transfer->call, transfer->fetched_offset, transfer->fetched,
                         transfer->fetched_length);
    }
    osc_keep_first(&target->backlog.error, transfer->error);
    osc_keep_first(&target->window->backlog.error, transfer->error);
    unlist(transfer);
    target->load -= transfer->load;
    if (transfer->call != NULL) {
        osc_release_call(transfer->call, transfer->error);
    }
}

static void end(struct osc_transfer* transfer) {
    if (transfer->on_end != NULL) {
        transfer->on_end(transfer);
    }
    if (transfer->completions_due > 0) {
        return;
    }
    if (transfer->is_replaced) {
        --transfer->target->replaced;
    } else {
        conclude(transfer);
    }
    if (transfer->load == kLoadOfRecords && spare_count < kSparesMax) {
        spares[spare_count++] = transfer;
    } else {
        free(transfer);
    }
}

static void count_completion(struct osc_transfer* transfer, tl_status status) {
    if (status < TL_OK && transfer->error == MPI_SUCCESS) {
        transfer->error = tl_mpi_fail(status, transfer->target->member->peer);
        /* An order that did not arrive gets no reply. */
        tl_cancel(tl_mpi.endpoint, osc_wrid(transfer));
    }
    if (--transfer->completions_due == 0) {
        end(transfer);
    }
}

static void complete_transfer(struct tl_mpi_operation* operation, const tl_completion* completion) {
    osc_enter();
    count_completion(TL_MPI_OWNER(operation, struct osc_transfer), completion->status);
    osc_leave(MPI_SUCCESS);
}

void osc_submitted(struct osc_transfer* transfer, tl_status status) {
    if (status != TL_OK) {
        count_completion(transfer, status);
    }
}

void osc_await_room(struct osc_target* target) {
    while (!osc_has_room(target)) {
        osc_pause();
    }
}

/* It leaves `operation` alone, which another thread may be reading. */
static struct osc_transfer* enlist(struct osc_transfer* transfer, struct osc_target* target, bool borrows,
                                   size_t room) {
    struct osc_window* window = target->window;
    transfer->target = target;
    transfer->call = NULL;
    transfer->serial = ++window->serial;
    transfer->load = kLoadOfRecords + room;
    transfer->borrows = borrows;
    transfer->is_replaced = false;
    transfer->error = MPI_SUCCESS;
    transfer->completions_due = 1;
    transfer->on_end = NULL;
    transfer->fetched = NULL;
    transfer->fetched_offset = 0;
    transfer->fetched_length = 0;
    TAILQ_INSERT_TAIL(queue_for(&target->backlog, transfer), transfer, in_target);
    TAILQ_INSERT_TAIL(queue_for(&window->backlog, transfer), transfer, in_window);
    target->load += transfer->load;
    return transfer;
}

struct osc_transfer* osc_begin_transfer(struct osc_target* target, struct osc_call* call, size_t room) {
    struct osc_transfer* transfer =
        room == 0 && spare_count != 0 ? spares[--spare_count] : malloc(sizeof *transfer + room);
    if (transfer == NULL) {
        return NULL;
    }
    transfer->operation.complete = complete_transfer;
    enlist(transfer, target, call != NULL, room)->call = call;
    if (call != NULL) {
        ++call->holders;
    }
    return transfer;
}

tl_wrid osc_spare_wrid(void) {
    if (spare_count == 0) {
        if ((spares[0] = malloc(sizeof *spares[0])) == NULL) {
            return 0;
        }
        spare_count = 1;
    }
    /* Another thread may route the completion before the record is taken. It then waits for the lock. */
    spares[spare_count - 1]->operation.complete = complete_transfer;
    return osc_wrid(spares[spare_count - 1]);
}

struct osc_transfer* osc_take_spare(struct osc_target* target, bool borrows) {
    return enlist(spares[--spare_count], target, borrows, 0);
}

void osc_free_spares(void) {
    while (spare_count != 0) {
        free(spares[--spare_count]);
    }
}

struct osc_transfer* osc_replace_transfer(struct osc_transfer* transfer) {
    const size_t size = sizeof *transfer + transfer->load - kLoadOfRecords;
    struct osc_transfer* copy = malloc(size);
    if (copy == NULL) {
        return NULL;
    }
    memcpy(copy, transfer, size);
    copy->error = MPI_SUCCESS;
    copy->completions_due = 1;
    copy->fetched = transfer->fetched == NULL ? NULL : copy->bytes + (transfer->fetched - transfer->bytes);
    TAILQ_INSERT_BEFORE(transfer, copy, in_target);
    TAILQ_INSERT_BEFORE(transfer, copy, in_window);
    unlist(transfer);
    transfer->is_replaced = true;
    ++transfer->target->replaced;
    return copy;
}

void osc_note_written(struct osc_target* target) {
    if (!target->is_written) {
        target->is_written = true;
        LIST_INSERT_HEAD(&target->window->written, target, among_written);
    }
}

void osc_add_to_control(struct osc_transfer* transfer, size_t offset, uint64_t operand) {
    const tl_key* key = &transfer->target->member->control;
    osc_submitted(transfer, tl_atomic(tl_mpi.endpoint, key, offset, TL_FETCH_ADD, operand, 0, NULL,
                                      osc_wrid(transfer)));
}

static void await_queue(const struct osc_queue* queue, uint64_t latest) {
    while (!TAILQ_EMPTY(queue) && TAILQ_FIRST(queue)->serial <= latest) {
        osc_pause();
    }
}

/* One call reports an error, whether it asked about its target or about all. */
static int take_error(struct osc_window* window, struct osc_target* target) {
    const int error = target != NULL ? target->backlog.error : window->backlog.error;
    if (error == MPI_SUCCESS) {
        return error;
    }
    window->backlog.error = MPI_SUCCESS;
    for (int rank = 0; rank < ompi_comm_size(window->comm); ++rank) {
        struct osc_target* each = window->targets[rank];
        if (each != NULL && (target == NULL || each == target)) {
            each->backlog.error = MPI_SUCCESS;
        } else if (each != NULL) {
            osc_keep_first(&window->backlog.error, each->backlog.error);
        }
    }
    return error;
}

int osc_await_buffers(struct osc_window* window, struct osc_target* target) {
    await_queue(target != NULL ? &target->backlog.borrowing : &window->backlog.borrowing, window->serial);
    return take_error(window, target);
}

/* It does not wait for the puts, so that the library may send the flush right behind them. */
static bool start_flush(struct osc_target* target) {
    const tl_wrid wrid = osc_spare_wrid();
    if (wrid == 0) {
        return false;
    }
    target->is_written = false;
    LIST_REMOVE(target, among_written);
    const tl_status status = tl_flush(tl_mpi.endpoint, target->member->peer, wrid);
    if (status != TL_DONE) {
        osc_submitted(osc_take_spare(target, false), status);
    }
    return true;
}

int osc_await_effects(struct osc_window* window, struct osc_target* target) {
    bool has_memory = target == NULL || !target->is_written || start_flush(target);
    while (target == NULL && has_memory && !LIST_EMPTY(&window->written)) {
        has_memory = start_flush(LIST_FIRST(&window->written));
    }
    const struct osc_backlog* backlog = target != NULL ? &target->backlog : &window->backlog;
    const uint64_t latest = window->serial;
    await_queue(&backlog->borrowing, latest);
    await_queue(&backlog->others, latest);
    return has_memory ? take_error(window, target) : MPI_ERR_NO_MEM;
}
