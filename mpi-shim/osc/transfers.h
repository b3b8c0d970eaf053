/* The records of what a window has handed to the library, and waiting for them.
 *
 * A wait covers the transfers that began before it, so other threads cannot prolong it. Each target has its
 * own limit on pending transfers, so a silent one delays no other. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_TRANSFERS_H
#define TRUNKLINE_MPI_SHIM_OSC_TRANSFERS_H

#include "mpi-shim/osc/call.h"
#include "mpi-shim/osc/window.h"

struct osc_transfer {
    struct tl_mpi_operation operation;
    TAILQ_ENTRY(osc_transfer) in_window;
    TAILQ_ENTRY(osc_transfer) in_target;
    struct osc_target* target;
    struct osc_call* call; /* whose buffers it uses, or null; a plain access has no call */
    uint64_t serial;
    size_t load;
    bool borrows; /* a buffer of the program */
    bool is_replaced;
    int error;

    /* The rest is for its maker to change. */
    int completions_due;
    /* It may be null. It may set the error, replace the transfer, or prolong it with further completions. */
    void (*on_end)(struct osc_transfer* transfer);
    /* These bytes go into the call's result after a success. */
    unsigned char* fetched;
    size_t fetched_offset;
    size_t fetched_length;
    _Alignas(uint64_t) unsigned char bytes[];
};

static inline bool osc_is_idle(const struct osc_target* target) {
    return target->load == 0 && target->replaced == 0;
}

/* A target's load is the memory that its transfers hold, here and in the library. */
enum { kOscLoadMax = 1024 * 1024 };

static inline bool osc_has_room(const struct osc_target* target) {
    return target->load < kOscLoadMax;
}

/* Waits until the target may have one more transfer. */
void osc_await_room(struct osc_target* target);

/* With `room` in its `bytes`. `call` may be null. Null if memory is short. */
struct osc_transfer* osc_begin_transfer(struct osc_target* target, struct osc_call* call, size_t room);

/* For a library call that may finish at once, a spare record lends its WRID, which is 0 if memory is short.
 * Unless that call returns TL_DONE, the record must be taken before the lock is left. */
tl_wrid osc_spare_wrid(void);
struct osc_transfer* osc_take_spare(struct osc_target* target, bool borrows);
void osc_free_spares(void);

/* Returns a copy that takes the transfer's place in every wait, with one completion due. The original only
 * waits for the library to let go of it. Null if memory is short. */
struct osc_transfer* osc_replace_transfer(struct osc_transfer* transfer);

static inline tl_wrid osc_wrid(struct osc_transfer* transfer) {
    return tl_mpi_wrid(&transfer->operation);
}

/* Takes the answer of a library call for the transfer, which stands for its completion unless it is TL_OK.
 * As with any failed transfer, the error comes from the request or from the next wait. */
void osc_submitted(struct osc_transfer* transfer, tl_status status);

/* After a put, which the next flush must follow with the library's. */
void osc_note_written(struct osc_target* target);

/* Submits the transfer as an addition to a control word of its target. */
void osc_add_to_control(struct osc_transfer* transfer, size_t offset, uint64_t operand);

/* Each returns the first error of a transfer since the last such call. A null target means all. */
int osc_await_buffers(struct osc_window* window, struct osc_target* target);
int osc_await_effects(struct osc_window* window, struct osc_target* target);

#endif
