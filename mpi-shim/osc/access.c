/* Puts, gets and accumulates: checks each, and chooses its way. */
#include "mpi-shim/osc/access.h"

#include "mpi-shim/osc/arithmetic.h"
#include "mpi-shim/osc/entries.h"
#include "mpi-shim/osc/locks.h"
#include "mpi-shim/osc/plain.h"
#include "mpi-shim/osc/withdrawal.h"

/* An MPI call's arguments. A buffer that it lacks has no type. */
struct arguments {
    struct tl_mpi_buffer source;
    struct tl_mpi_buffer result;
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t* type;
    MPI_Op op; /* null for a put or get */
    const void* expected;
};

static size_t within(size_t length, struct tl_mpi_buffer buffer) {
    return buffer.type != NULL && tl_mpi_length(buffer) < length ? tl_mpi_length(buffer) : length;
}

/* Open MPI lets a type of mixed elements be replaced and read. */
static int find_element(struct osc_access* access) {
    const bool only_copies = access->op == MPI_REPLACE || access->op == MPI_NO_OP;
    ompi_datatype_t* element = ompi_datatype_get_single_predefined_type_from_args(access->place.type);
    access->element = element != NULL ? element : MPI_BYTE;
    if ((element == NULL && !only_copies) || access->length % access->element->super.size != 0) {
        return MPI_ERR_TYPE;
    }
    if (access->expected != NULL && access->length != access->element->super.size) {
        return MPI_ERR_TYPE;
    }
    return MPI_SUCCESS;
}

static int move_in_steps(struct osc_access* access, bool prefers_orders) {
    struct osc_target* target = access->target;
    struct osc_layout layout;
    osc_open_layout(&layout, access->place);
    int error = MPI_SUCCESS;
    while (access->done < access->length && error == MPI_SUCCESS) {
        osc_await_room(target);
        const bool sends_order = access->element != NULL || (prefers_orders && !osc_seems_to_compute(target));
        error = sends_order ? osc_send_order(access, &layout) : osc_move_piece(access, &layout);
    }
    osc_close_layout(&layout);
    return error;
}

static int issue(struct osc_target* target, struct osc_call* call, const struct arguments* arguments) {
    const uint64_t address =
        target->member->memory.base + (uint64_t)arguments->displacement * target->member->unit;
    struct osc_access access = {.target = target,
                                .call = call,
                                .place = {(void*)address, arguments->count, arguments->type},
                                .op = arguments->op,
                                .fetches = arguments->result.type != NULL,
                                .expected = arguments->expected};
    access.length = within(within(tl_mpi_length(access.place), arguments->source), arguments->result);
    if (access.length == 0) {
        return MPI_SUCCESS;
    }
    if (access.op == NULL) {
        access.op = access.fetches ? MPI_NO_OP : MPI_REPLACE;
        return move_in_steps(&access, !osc_suits_pieces(&access));
    }
    int error = find_element(&access);
    if (error == MPI_SUCCESS && osc_suits_atomic(&access)) {
        error = osc_use_atomics(&access);
    }
    if (error != MPI_SUCCESS || access.done == access.length) {
        return error;
    }
    /* An order could overtake them. */
    while (target->atomics > 0) {
        osc_pause();
    }
    return move_in_steps(&access, true);
}

static bool fetches_at_once(const struct osc_window* window, const struct arguments* arguments) {
    return osc_fetches_at_once(window) && arguments->op != NULL && arguments->result.type != NULL;
}

/* `request` is null unless the call has one. */
static int perform(const struct arguments* arguments, ompi_win_t* win, ompi_request_t** request) {
    osc_enter();
    struct osc_target* target = osc_target_at(osc_window_of(win), arguments->rank);
    int error = target == NULL ? MPI_ERR_NO_MEM : osc_admit(target);
    if (error != MPI_SUCCESS) {
        return osc_leave(error);
    }
    struct osc_call* call = osc_begin_call(arguments->source, arguments->result);
    if (call == NULL) {
        return osc_leave(MPI_ERR_NO_MEM);
    }
    error = issue(target, call, arguments);
    while (request == NULL && fetches_at_once(target->window, arguments) && call->holders > 1) {
        osc_pause();
    }
    if (error == MPI_SUCCESS && request != NULL && (*request = osc_attach_request(call, win)) == NULL) {
        error = MPI_ERR_NO_MEM;
    }
    const bool has_ended = call->holders == 1;
    osc_release_call(call, MPI_SUCCESS);
    /* Waiting for its request will not poll. */
    if (request != NULL && has_ended) {
        osc_serve();
    }
    return osc_leave(error);
}

static struct tl_mpi_buffer buffer_of(const void* base, int count, ompi_datatype_t* type) {
    return (struct tl_mpi_buffer){(void*)base, count, type};
}

static const struct tl_mpi_buffer kNoBuffer;

static int raccumulate(const void* source, int source_count, ompi_datatype_t* source_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t* type, MPI_Op op, ompi_win_t* win,
                       ompi_request_t** request) {
    const struct arguments arguments = {
        buffer_of(source, source_count, source_type), kNoBuffer, rank, displacement, count, type, op, NULL};
    return perform(&arguments, win, request);
}

/* With MPI_NO_OP, the source's arguments may be anything. */
static int rget_accumulate(const void* source, int source_count, ompi_datatype_t* source_type, void* result,
                           int result_count, ompi_datatype_t* result_type, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t* type, MPI_Op op, ompi_win_t* win,
                           ompi_request_t** request) {
    const struct tl_mpi_buffer from =
        op == MPI_NO_OP ? kNoBuffer : buffer_of(source, source_count, source_type);
    const struct arguments arguments = {
        from, buffer_of(result, result_count, result_type), rank, displacement, count, type, op, NULL};
    return perform(&arguments, win, request);
}

static int compare_and_swap(const void* source, const void* expected, void* result, ompi_datatype_t* type,
                            int rank, ptrdiff_t displacement, ompi_win_t* win) {
    if (tl_mpi_is_on_device(expected)) {
        return MPI_ERR_BUFFER;
    }
    if (osc_accumulate_plainly(win, rank, displacement,
                               &(struct osc_word_access){type, MPI_REPLACE, source, expected, result})) {
        return MPI_SUCCESS;
    }
    const struct arguments arguments = {buffer_of(source, 1, type),
                                        buffer_of(result, 1, type),
                                        rank,
                                        displacement,
                                        1,
                                        type,
                                        MPI_REPLACE,
                                        expected};
    return perform(&arguments, win, NULL);
}

static int rput(const void* source, int source_count, ompi_datatype_t* source_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t* type, ompi_win_t* win,
                ompi_request_t** request) {
    return raccumulate(source, source_count, source_type, rank, displacement, count, type, NULL, win,
                       request);
}

static int rget(void* result, int result_count, ompi_datatype_t* result_type, int rank,
                ptrdiff_t displacement, int count, ompi_datatype_t* type, ompi_win_t* win,
                ompi_request_t** request) {
    return rget_accumulate(NULL, 0, NULL, result, result_count, result_type, rank, displacement, count, type,
                           NULL, win, request);
}

static int put(const void* source, int source_count, ompi_datatype_t* source_type, int rank,
               ptrdiff_t displacement, int count, ompi_datatype_t* type, ompi_win_t* win) {
    if (source_type == type && source_count == count &&
        osc_put_plainly(win, rank, displacement, buffer_of(source, count, type))) {
        return MPI_SUCCESS;
    }
    return rput(source, source_count, source_type, rank, displacement, count, type, win, NULL);
}

static int get(void* result, int result_count, ompi_datatype_t* result_type, int rank, ptrdiff_t displacement,
               int count, ompi_datatype_t* type, ompi_win_t* win) {
    if (result_type == type && result_count == count &&
        osc_get_plainly(win, rank, displacement, buffer_of(result, count, type))) {
        return MPI_SUCCESS;
    }
    return rget(result, result_count, result_type, rank, displacement, count, type, win, NULL);
}

static int accumulate(const void* source, int source_count, ompi_datatype_t* source_type, int rank,
                      ptrdiff_t displacement, int count, ompi_datatype_t* type, MPI_Op op, ompi_win_t* win) {
    if (source_type == type && source_count == 1 && count == 1 &&
        osc_accumulate_plainly(win, rank, displacement, &(struct osc_word_access){type, op, source})) {
        return MPI_SUCCESS;
    }
    return raccumulate(source, source_count, source_type, rank, displacement, count, type, op, win, NULL);
}

static int get_accumulate(const void* source, int source_count, ompi_datatype_t* source_type, void* result,
                          int result_count, ompi_datatype_t* result_type, int rank, ptrdiff_t displacement,
                          int count, ompi_datatype_t* type, MPI_Op op, ompi_win_t* win) {
    return rget_accumulate(source, source_count, source_type, result, result_count, result_type, rank,
                           displacement, count, type, op, win, NULL);
}

/* Open MPI checks the op of every other call. An empty reduction raises the error of one that does not suit
 * the type. */
static int check_op(MPI_Op op, ompi_datatype_t* type) {
    if (op == MPI_REPLACE || op == MPI_NO_OP ||
        (op == MPI_SUM && osc_is_integer(type) && type->super.size == kOscWord)) {
        return MPI_SUCCESS;
    }
    if (osc_number_of(op) == kOscOpCount) {
        return MPI_ERR_OP;
    }
    char unused[2] = {0};
    return PMPI_Reduce_local(&unused[0], &unused[1], 0, type, op);
}

static int fetch_and_op(const void* source, void* result, ompi_datatype_t* type, int rank,
                        ptrdiff_t displacement, MPI_Op op, ompi_win_t* win) {
    if (osc_accumulate_plainly(win, rank, displacement,
                               &(struct osc_word_access){type, op, source, NULL, result})) {
        return MPI_SUCCESS;
    }
    const int error = check_op(op, type);
    if (error != MPI_SUCCESS) {
        return error;
    }
    return get_accumulate(source, 1, type, result, 1, type, rank, displacement, 1, type, op, win);
}

void osc_set_access_entries(ompi_osc_base_module_t* module) {
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_rput = rput;
    module->osc_rget = rget;
    module->osc_raccumulate = raccumulate;
    module->osc_rget_accumulate = rget_accumulate;
}
