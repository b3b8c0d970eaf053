#include "mpi-shim/osc/executor.h"

#include "mpi-shim/buffer.h"
#include "mpi-shim/errors.h"
#include "mpi-shim/osc/arithmetic.h"
#include "mpi-shim/osc/regions.h"
#include "mpi-shim/osc/withdrawal.h"

enum { kAlignment = 64 };

struct task {
    struct osc_order order;
    const struct osc_run* runs;
    MPI_Op op;
    ompi_datatype_t* element;
    const unsigned char* operands;
    const unsigned char* expected; /* or null */
};

/* The two sides of a reduction, as arrays of the element. Gaps make no element twice its size. */
static _Alignas(kAlignment) unsigned char operand_array[2 * kOscOrderBytesMax];
static _Alignas(kAlignment) unsigned char value_array[2 * kOscOrderBytesMax];
static unsigned char packed_values[kOscOrderBytesMax];

static bool decode(struct task* task, const tl_message* message, const void* data) {
    if (message->length < sizeof task->order) {
        return false;
    }
    const struct osc_order* order = data;
    task->order = *order;
    task->op = order->op < kOscOpCount ? kOscOps[order->op] : NULL;
    task->element = opal_pointer_array_get_item(&ompi_datatype_f_to_c_table, order->element);
    const size_t head = sizeof *order + (size_t)order->run_count * sizeof *task->runs;
    const size_t operands = task->op != MPI_NO_OP ? order->length : 0;
    const size_t expected = (order->flags & kOscCompares) != 0 ? order->length : 0;
    if (task->op == NULL || task->element == NULL || order->length > kOscOrderBytesMax ||
        message->length != head + operands + expected) {
        return false;
    }
    task->runs = (const struct osc_run*)(order + 1);
    task->operands = (const unsigned char*)data + head;
    task->expected = expected > 0 ? task->operands + operands : NULL;
    return true;
}

/* The origin has checked the range too, but memory may have been detached since. */
static int admit(const struct task* task) {
    struct osc_window* window = osc_find_window(task->order.window_id);
    if (window == NULL || task->order.origin >= (uint64_t)ompi_comm_size(window->comm)) {
        return MPI_ERR_WIN;
    }
    if (task->order.ticket != 0 && !osc_claim_ticket(window, &task->order)) {
        return kOscWithdrawn;
    }
    uint64_t length = 0;
    for (const struct osc_run* run = task->runs; run < task->runs + task->order.run_count; ++run) {
        length += (uint64_t)run->length * run->count;
        for (uint32_t index = 0; index < run->count; ++index) {
            const struct osc_range range = {osc_address_in(run, index), run->length, task->op != MPI_NO_OP};
            if (!osc_is_own(window, range)) {
                return MPI_ERR_RMA_RANGE;
            }
        }
    }
    return length == task->order.length ? MPI_SUCCESS : MPI_ERR_INTERN;
}

/* ---- Integers ---- */

/* At a region's end, the word has bytes beyond it, which keep their values. */
__attribute__((no_sanitize("address"))) static void update_within_word(const struct osc_change* change,
                                                                       uint64_t address,
                                                                       unsigned char* earlier) {
    const size_t place = address % kOscWord;
    _Atomic uint64_t* word = (_Atomic uint64_t*)(address - place);
    uint64_t found = *word;
    for (bool is_done = false; !is_done;) {
        uint64_t later = found;
        osc_apply(change, (unsigned char*)&later + place);
        is_done = later == found || atomic_compare_exchange_weak(word, &found, later);
    }
    memcpy(earlier, (unsigned char*)&found + place, change->length);
}

/* The library's atomics reach only aligned integers. */
static void update_piece(const struct task* task, uint64_t address, size_t offset, size_t length,
                         unsigned char* earlier) {
    const size_t size = task->element->super.size;
    const bool is_aligned = address % size == 0;
    struct osc_change change = {.op = task->op, .element = task->element, .expected = task->expected};
    for (; length >= size; length -= change.length) {
        const size_t room = is_aligned ? kOscWord - address % kOscWord : size;
        change.operands = task->operands + offset;
        change.length = length < room ? length : room;
        if (is_aligned) {
            update_within_word(&change, address, earlier + offset);
        } else {
            memcpy(earlier + offset, (const void*)address, size);
            osc_apply(&change, (void*)address);
        }
        address += change.length;
        offset += change.length;
    }
}

static void update_integers(const struct task* task, unsigned char* earlier) {
    size_t offset = 0;
    for (const struct osc_run* run = task->runs; run < task->runs + task->order.run_count; ++run) {
        for (uint32_t index = 0; index < run->count; ++index, offset += run->length) {
            update_piece(task, osc_address_in(run, index), offset, run->length, earlier);
        }
    }
}

/* ---- All other elements ---- */

static void gather(const struct task* task, unsigned char* into) {
    for (const struct osc_run* run = task->runs; run < task->runs + task->order.run_count; ++run) {
        for (uint32_t index = 0; index < run->count; ++index, into += run->length) {
            memcpy(into, (const void*)osc_address_in(run, index), run->length);
        }
    }
}

static void scatter(const struct task* task, const unsigned char* from) {
    for (const struct osc_run* run = task->runs; run < task->runs + task->order.run_count; ++run) {
        for (uint32_t index = 0; index < run->count; ++index, from += run->length) {
            memcpy((void*)osc_address_in(run, index), from, run->length);
        }
    }
}

static bool has_gaps(const ompi_datatype_t* element) {
    return (size_t)(element->super.ub - element->super.lb) != element->super.size;
}

static void convert(void (*open)(struct tl_mpi_stream*, struct tl_mpi_buffer), struct tl_mpi_buffer array,
                    const unsigned char* packed) {
    struct tl_mpi_stream stream;
    open(&stream, array);
    stream.stream.copy(&stream, 0, (void*)packed, tl_mpi_length(array));
    tl_mpi_close_stream(&stream);
}

static void unpack(struct tl_mpi_buffer array, const unsigned char* packed) {
    if (has_gaps(array.type)) {
        convert(tl_mpi_open_for_unpacking, array, packed);
    } else {
        memcpy(array.base, packed, tl_mpi_length(array));
    }
}

/* Returns the packed results. */
static const unsigned char* reduce(const struct task* task, const unsigned char* earlier) {
    const size_t count = task->order.length / task->element->super.size;
    const struct tl_mpi_buffer values = {value_array, count, task->element};
    unpack((struct tl_mpi_buffer){operand_array, count, task->element}, task->operands);
    unpack(values, earlier);
    osc_reduce(task->op, task->element, operand_array, value_array, (int)count);
    if (!has_gaps(task->element)) {
        return value_array;
    }
    convert(tl_mpi_open_for_packing, values, packed_values);
    return packed_values;
}

static void update(const struct task* task, unsigned char* earlier) {
    if ((task->order.flags & kOscOnIntegers) != 0) {
        update_integers(task, earlier);
        return;
    }
    if (task->op != MPI_REPLACE || (task->order.flags & kOscFetches) != 0) {
        gather(task, earlier);
    }
    if (task->op == MPI_NO_OP) {
        return;
    }
    if (task->op != MPI_REPLACE) {
        scatter(task, reduce(task, earlier));
    } else if (task->expected == NULL || memcmp(earlier, task->expected, task->order.length) == 0) {
        scatter(task, task->operands);
    }
}

/* ---- Replies ---- */

struct long_reply {
    struct tl_mpi_operation operation;
    struct osc_reply reply;
    unsigned char values[];
};

static void free_reply(struct tl_mpi_operation* operation, const tl_completion* completion) {
    (void)completion;
    free(TL_MPI_OWNER(operation, struct long_reply));
}

/* An origin that has died needs no reply. A living one would wait for ever. */
static bool is_sending(const tl_message* order, const struct osc_reply* reply, size_t values,
                       struct tl_mpi_operation* operation) {
    const tl_status status =
        tl_send(tl_mpi.endpoint, order->source, TL_MPI_OSC_REPLY_CONTEXT, order->tag, reply,
                sizeof *reply + values, tl_mpi_wrid(operation), TL_SEND_MAY_FINISH);
    if (status == TL_ERR_RESOURCE) {
        ompi_mpi_abort(&ompi_mpi_comm_world.comm, tl_mpi_fail(status, order->source));
    }
    return status == TL_OK;
}

/* These need no memory. */
static void reply_briefly(const tl_message* order, int error) {
    static const struct osc_reply replies[] = {{MPI_SUCCESS},       {kOscWithdrawn},  {MPI_ERR_WIN},
                                               {MPI_ERR_RMA_RANGE}, {MPI_ERR_NO_MEM}, {MPI_ERR_INTERN}};
    const struct osc_reply* reply = replies;
    while (reply->error != error) {
        ++reply;
    }
    is_sending(order, reply, 0, &tl_mpi_unheeded);
}

static void update_and_return_values(const struct task* task, const tl_message* order) {
    struct long_reply* reply = malloc(sizeof *reply + task->order.length);
    if (reply == NULL) {
        reply_briefly(order, MPI_ERR_NO_MEM);
        return;
    }
    reply->operation.complete = free_reply;
    reply->reply.error = MPI_SUCCESS;
    update(task, reply->values);
    if (!is_sending(order, &reply->reply, task->order.length, &reply->operation)) {
        free(reply);
    }
}

void osc_execute(void* state, const tl_message* message, const void* data) {
    (void)state;
    tl_mpi_note_activity();
    struct task task;
    osc_enter();
    const int error = decode(&task, message, data) ? admit(&task) : MPI_ERR_INTERN;
    if (error != MPI_SUCCESS) {
        reply_briefly(message, error);
    } else if ((task.order.flags & kOscFetches) != 0) {
        update_and_return_values(&task, message);
    } else {
        update(&task, packed_values);
        reply_briefly(message, MPI_SUCCESS);
    }
    osc_leave(MPI_SUCCESS);
}
