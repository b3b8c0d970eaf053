/* A window, and what this process knows of each of its targets.
 *
 * Every member exposes its memory and a few control words, so that others need no call from it. All addresses
 * are absolute ones of the target.
 *
 * One lock guards all windows. Every function of this folder runs under it, except Open MPI's entries and the
 * callbacks, which take it. A wait lets go of it meanwhile. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_WINDOW_H
#define TRUNKLINE_MPI_SHIM_OSC_WINDOW_H

#include "mpi-shim/progress.h"

#include <ompi/win/win.h>
#include <sys/queue.h>

/* What the library's atomics act on. */
enum { kOscWord = sizeof(uint64_t) };

/* The key covers whole words, so that a compare-and-swap can reach the shorter integers at both ends. */
struct osc_region {
    uint64_t base;
    uint64_t length;
    uint64_t flags; /* of tl_expose */
    tl_key key;
};

static inline uint64_t osc_offset_in(const struct osc_region* region, uint64_t address) {
    return address - region->base / kOscWord * kOscWord;
}

static inline bool osc_is_read_only(const struct osc_region* region) {
    return (region->flags & TL_EXPOSE_READ_ONLY) != 0;
}

/* In order of address. */
struct osc_regions {
    struct osc_region* items;
    size_t count;
};

/* What the members tell each other at the start. */
struct osc_member {
    struct osc_region memory; /* empty in a dynamic window */
    tl_key control;
    tl_rank peer; /* as this endpoint knows it */
    int32_t window_id;
    int32_t unit;
    int32_t error;
};

/* Where a dynamic window's regions can be read. */
struct osc_directory {
    tl_key table;
    uint64_t count;
    uint64_t removals; /* so far; between two, the table only grows at its end */
};

/* What a target keeps for each origin. */
struct osc_origin_words {
    _Atomic uint64_t has_copy; /* see regions.h */
    _Atomic uint64_t ticket;   /* see withdrawal.h */
};

/* The words that other members reach. */
struct osc_control {
    /* See locks.h. */
    _Atomic uint64_t lock;
    _Atomic uint64_t gate;
    /* A dynamic window's: see regions.h. */
    _Atomic uint64_t detaches;
    _Atomic uint64_t version;
    struct osc_directory directory;
    struct osc_origin_words origins[];
};

/* Transfers that have not ended, oldest first. */
TAILQ_HEAD(osc_queue, osc_transfer);
struct osc_backlog {
    struct osc_queue borrowing; /* they use a buffer of the program */
    struct osc_queue others;
    int error; /* the first that no call has returned yet */
};

enum osc_hold { kOscUnlocked, kOscLocking, kOscShared, kOscExclusive, kOscUnchecked };

/* Made when the target is first used. */
struct osc_target {
    struct osc_window* window;
    const struct osc_member* member;

    struct osc_backlog backlog;
    size_t load;
    size_t replaced; /* transfers that the library still holds */
    bool is_written; /* by a put that no flush has followed */
    LIST_ENTRY(osc_target) among_written;

    enum osc_hold hold;
    bool is_started; /* by MPI_Win_start */
    SLIST_ENTRY(osc_target) in_epoch;

    /* Pending accumulates, which a later one may not overtake: see words.c. */
    size_t accumulating_orders;
    size_t atomics;
    uint64_t words_touched;
    uint64_t words_ordered;
    uint64_t likely_word; /* what the last loop of compare-and-swaps left */

    /* Pending orders that may be taken back: see withdrawal.h. */
    size_t tickets;
    uint64_t last_ticket;
    bool has_answered;
    bool is_claiming;
    LIST_ENTRY(osc_target) among_watched;

    /* A dynamic window's copy of the target's regions, their directory's removals, and control.detaches at
     * the time. */
    struct osc_regions regions;
    uint64_t removals;
    uint64_t detaches;
};

enum osc_epoch { kOscNoEpoch, kOscFence, kOscStarted, kOscLocks, kOscLockAll, kOscLockAllUnchecked };

struct osc_window {
    ompi_osc_base_module_t module;
    ompi_win_t* win;
    ompi_communicator_t* comm; /* its own */
    struct osc_member own;
    struct osc_member* members;
    struct osc_target** targets;
    struct osc_control* control;

    /* A dynamic window's attached memory. */
    struct osc_regions regions;
    struct osc_table* tables;
    size_t empty_regions;
    size_t notices; /* of detaches, on their way */

    uint64_t serial; /* of the latest transfer */
    struct osc_backlog backlog;
    LIST_HEAD(, osc_target) written;

    enum osc_epoch epoch;
    size_t locks;
    SLIST_HEAD(, osc_target) epoch_targets; /* those of MPI_Win_start */

    /* The messages of an exposure epoch; null outside one. */
    size_t exposure_count;
    ompi_request_t** exposure;
};

static inline struct osc_window* osc_window_of(const ompi_win_t* win) {
    return (struct osc_window*)win->w_osc_module;
}

static inline bool osc_is_dynamic(const struct osc_window* window) {
    return window->win->w_flavor == MPI_WIN_FLAVOR_DYNAMIC;
}

static inline bool osc_is_passive(const struct osc_window* window) {
    return window->epoch >= kOscLocks;
}

/* An offset into any member's control words. */
static inline size_t osc_own_words_at_others(const struct osc_window* window) {
    return offsetof(struct osc_control, origins) +
           ompi_comm_rank(window->comm) * sizeof(struct osc_origin_words);
}

/* A fence opens an epoch only if an access follows it. */
static inline bool osc_may_open_epoch(const struct osc_window* window) {
    return window->epoch == kOscNoEpoch || window->epoch == kOscFence;
}

static inline void osc_keep_first(int* first, int error) {
    *first = *first != MPI_SUCCESS ? *first : error;
}

/* Not under the lock. */
static inline int osc_barrier(const struct osc_window* window) {
    return window->comm->c_coll->coll_barrier(window->comm, window->comm->c_coll->coll_barrier_module);
}

void osc_enter(void);

/* Returns its argument. */
int osc_leave(int error);

/* One step of a wait. */
void osc_pause(void);

/* For a call that has had nothing to wait for. A program may wait for others' accumulates, or for a
 * nonblocking collective, in a loop of those. */
void osc_serve(void);

/* Null if memory is short. */
struct osc_target* osc_target_at(struct osc_window* window, int rank);

/* Null if there is none. */
struct osc_window* osc_find_window(int32_t id);

/* Gives the window its id. False if memory is short. */
bool osc_list_window(struct osc_window* window);
void osc_unlist_window(struct osc_window* window);

/* These wait for their result. The second acts on a control word, and its compare-and-swap expects 0. */
int osc_compare_and_swap(struct osc_target* target, const tl_key* key, size_t offset, uint64_t expected,
                         uint64_t operand, uint64_t* previous);
int osc_control_atomic(struct osc_target* target, size_t offset, tl_atomic_kind kind, uint64_t operand,
                       uint64_t* previous);
int osc_read(struct osc_target* target, const tl_key* key, size_t offset, void* buffer, size_t length);

#endif
