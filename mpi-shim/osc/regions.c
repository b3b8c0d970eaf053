#include "mpi-shim/osc/regions.h"

#include "mpi-shim/errors.h"
#include "mpi-shim/osc/transfers.h"

enum { kFirstCapacity = 16 };

/* An outgrown table stays exposed, since an origin may be about to read it. */
struct osc_table {
    struct osc_table* outgrown;
    struct osc_region exposed;
    size_t capacity;
    struct osc_region items[];
};

int osc_expose(void* base, size_t length, struct osc_region* region) {
    *region = (struct osc_region){.base = (uintptr_t)base};
    if (length == 0) {
        return MPI_SUCCESS;
    }
    if (tl_mpi_is_on_device(base)) {
        tl_mpi_say("a window cannot use a GPU's memory; make it in the host's");
        return MPI_ERR_BUFFER;
    }
    tl_status status = tl_expose(tl_mpi.endpoint, base, length, 0, &region->key);
    if (status == TL_ERR_ARGUMENT) {
        /* A program may offer constants, which it only gets. */
        status = tl_expose(tl_mpi.endpoint, base, length, TL_EXPOSE_READ_ONLY, &region->key);
    }
    if (status != TL_OK) {
        return tl_mpi_fail(status, tl_own_rank(tl_mpi.endpoint));
    }
    region->length = length;
    return MPI_SUCCESS;
}

void osc_revoke(const struct osc_region* region) {
    if (region->length != 0) {
        tl_revoke(tl_mpi.endpoint, &region->key);
    }
}

static bool holds(const struct osc_region* region, uint64_t address, size_t length) {
    const uint64_t offset = address - region->base;
    return address >= region->base && offset <= region->length && length <= region->length - offset;
}

/* How many regions begin at or below the address. */
static size_t count_up_to(struct osc_regions regions, uint64_t address) {
    size_t low = 0;
    size_t high = regions.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (regions.items[middle].base <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static struct osc_region* find(struct osc_regions regions, uint64_t address, size_t length) {
    const size_t count = count_up_to(regions, address);
    return count > 0 && holds(&regions.items[count - 1], address, length) ? &regions.items[count - 1] : NULL;
}

bool osc_is_own(const struct osc_window* window, uint64_t address, size_t length) {
    return holds(&window->own.memory, address, length) || find(window->regions, address, length) != NULL;
}

/* ---- The origin's copy ---- */

static int check_version(struct osc_target* target, uint64_t version, bool* is_steady) {
    uint64_t now = 0;
    const int error =
        osc_control_atomic(target, offsetof(struct osc_control, version), TL_FETCH_ADD, 0, &now);
    *is_steady = now == version;
    return error;
}

/* Whatever it returns, the caller frees the copy. A directory that changed meanwhile may be torn. */
static int try_to_copy(struct osc_target* target, struct osc_regions* copy, bool* is_steady) {
    uint64_t version = 0;
    struct osc_directory directory;
    int error = osc_control_atomic(target, offsetof(struct osc_control, version), TL_FETCH_ADD, 0, &version);
    if (error != MPI_SUCCESS || version % 2 != 0) {
        return error;
    }
    error = osc_read(target, &target->member->control, offsetof(struct osc_control, directory), &directory,
                     sizeof directory);
    if (error == MPI_SUCCESS) {
        error = check_version(target, version, is_steady);
    }
    if (error != MPI_SUCCESS || !*is_steady || directory.count == 0) {
        return error;
    }
    *copy = (struct osc_regions){calloc(directory.count, sizeof *copy->items), directory.count};
    if (copy->items == NULL) {
        return MPI_ERR_NO_MEM;
    }
    error = osc_read(target, &directory.table, 0, copy->items, copy->count * sizeof *copy->items);
    return error != MPI_SUCCESS ? error : check_version(target, version, is_steady);
}

static int renew_copy(struct osc_target* target) {
    const struct osc_window* window = target->window;
    const uint64_t detaches = window->control->detaches;
    const size_t flag = osc_own_words_at_others(window) + offsetof(struct osc_origin_words, has_copy);
    uint64_t unused = 0;
    int error = osc_control_atomic(target, flag, TL_SWAP, 1, &unused);
    for (bool is_steady = false; error == MPI_SUCCESS && !is_steady;) {
        struct osc_regions copy = {0};
        error = try_to_copy(target, &copy, &is_steady);
        if (error == MPI_SUCCESS && is_steady) {
            free(target->regions.items);
            target->regions = copy;
            target->detaches = detaches;
        } else {
            free(copy.items);
        }
    }
    return error;
}

int osc_locate(struct osc_target* target, uint64_t address, size_t length, const struct osc_region** region) {
    const struct osc_window* window = target->window;
    if (!osc_is_dynamic(window)) {
        *region = &target->member->memory;
        return holds(*region, address, length) ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
    }
    *region = target->detaches == window->control->detaches ? find(target->regions, address, length) : NULL;
    if (*region != NULL) {
        return MPI_SUCCESS;
    }
    const int error = renew_copy(target);
    *region = find(target->regions, address, length);
    return error == MPI_SUCCESS && *region == NULL ? MPI_ERR_RMA_RANGE : error;
}

/* ---- The owner's table ---- */

static void begin_change(struct osc_window* window) {
    ++window->control->version;
}

static void end_change(struct osc_window* window) {
    window->control->directory = (struct osc_directory){window->tables->exposed.key, window->regions.count};
    ++window->control->version;
}

static int make_room(struct osc_window* window) {
    const size_t count = window->regions.count;
    if (window->tables != NULL && count < window->tables->capacity) {
        return MPI_SUCCESS;
    }
    const size_t capacity = count == 0 ? kFirstCapacity : 2 * count;
    struct osc_table* table = calloc(1, sizeof *table + capacity * sizeof *table->items);
    if (table == NULL) {
        return MPI_ERR_NO_MEM;
    }
    const int error = osc_expose(table->items, capacity * sizeof *table->items, &table->exposed);
    if (error != MPI_SUCCESS) {
        free(table);
        return error;
    }
    if (count > 0) {
        memcpy(table->items, window->regions.items, count * sizeof *table->items);
    }
    table->capacity = capacity;
    table->outgrown = window->tables;
    window->tables = table;
    window->regions.items = table->items;
    return MPI_SUCCESS;
}

static int attach(struct osc_window* window, void* base, size_t length) {
    if (length == 0) {
        ++window->empty_regions;
        return MPI_SUCCESS;
    }
    /* No origin may learn of the new region before it has heard of the last detach. */
    while (window->notices > 0) {
        osc_pause();
    }
    struct osc_regions* regions = &window->regions;
    const size_t place = count_up_to(*regions, (uintptr_t)base + length - 1);
    if (place > 0 && regions->items[place - 1].base + regions->items[place - 1].length > (uintptr_t)base) {
        return MPI_ERR_RMA_ATTACH;
    }
    struct osc_region region;
    int error = make_room(window);
    if (error != MPI_SUCCESS || (error = osc_expose(base, length, &region)) != MPI_SUCCESS) {
        return error;
    }
    begin_change(window);
    memmove(&regions->items[place + 1], &regions->items[place], (regions->count - place) * sizeof region);
    regions->items[place] = region;
    ++regions->count;
    end_change(window);
    return MPI_SUCCESS;
}

static void end_notice(struct osc_transfer* transfer) {
    --transfer->target->window->notices;
    /* An origin that has died needs none. */
    transfer->error = MPI_SUCCESS;
}

static int tell_of_detach(struct osc_window* window) {
    for (int rank = 0; rank < ompi_comm_size(window->comm); ++rank) {
        if (window->control->origins[rank].has_copy == 0) {
            continue;
        }
        struct osc_target* origin = osc_target_at(window, rank);
        struct osc_transfer* notice = origin == NULL ? NULL : osc_begin_transfer(origin, NULL, 0);
        if (notice == NULL) {
            return MPI_ERR_NO_MEM;
        }
        window->control->origins[rank].has_copy = 0;
        ++window->notices;
        notice->on_end = end_notice;
        osc_add_to_control(notice, offsetof(struct osc_control, detaches), 1);
    }
    return MPI_SUCCESS;
}

static int detach(struct osc_window* window, const void* base) {
    struct osc_regions* regions = &window->regions;
    struct osc_region* region = find(*regions, (uintptr_t)base, 0);
    if (region == NULL || region->base != (uintptr_t)base) {
        if (window->empty_regions == 0) {
            return MPI_ERR_BASE;
        }
        --window->empty_regions;
        return MPI_SUCCESS;
    }
    osc_revoke(region);
    begin_change(window);
    --regions->count;
    memmove(region, region + 1, (size_t)(regions->items + regions->count - region) * sizeof *region);
    end_change(window);
    return tell_of_detach(window);
}

void osc_detach_all(struct osc_window* window) {
    for (size_t index = 0; index < window->regions.count; ++index) {
        osc_revoke(&window->regions.items[index]);
    }
    while (window->tables != NULL) {
        struct osc_table* table = window->tables;
        window->tables = table->outgrown;
        osc_revoke(&table->exposed);
        free(table);
    }
}

int osc_attach(ompi_win_t* win, void* base, size_t length) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    return osc_leave(osc_is_dynamic(window) ? attach(window, base, length) : MPI_ERR_RMA_FLAVOR);
}

int osc_detach(ompi_win_t* win, const void* base) {
    struct osc_window* window = osc_window_of(win);
    osc_enter();
    return osc_leave(osc_is_dynamic(window) ? detach(window, base) : MPI_ERR_RMA_FLAVOR);
}
