#include "mpi-shim/osc/regions.h"

#include "mpi-shim/errors.h"
#include "mpi-shim/osc/transfers.h"

enum { kFirstCapacity = 16 };

/* In order of attaching. An outgrown table stays exposed, since an origin may be about to read it. */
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
    void* first_word = (void*)(region->base / kOscWord * kOscWord);
    const size_t span = (osc_offset_in(region, region->base + length) + kOscWord - 1) / kOscWord * kOscWord;
    tl_status status = tl_expose(tl_mpi.endpoint, first_word, span, 0, &region->key);
    if (status == TL_ERR_ARGUMENT) {
        /* A program may offer constants, which it only gets. */
        region->flags = TL_EXPOSE_READ_ONLY;
        status = tl_expose(tl_mpi.endpoint, first_word, span, TL_EXPOSE_READ_ONLY, &region->key);
    }
    if (status != TL_OK) {
        return tl_mpi_fail(status, tl_own_rank(tl_mpi.endpoint));
    }
    region->length = length;
    return MPI_SUCCESS;
}

int osc_allocate(size_t length, struct osc_region* region) {
    *region = (struct osc_region){0};
    if (length == 0) {
        return MPI_SUCCESS;
    }
    void* memory = NULL;
    const size_t span = (length + kOscWord - 1) / kOscWord * kOscWord;
    const tl_status status = tl_allocate(tl_mpi.endpoint, span, 0, &memory, &region->key);
    if (status != TL_OK) {
        return tl_mpi_fail(status, tl_own_rank(tl_mpi.endpoint));
    }
    region->base = (uintptr_t)memory;
    region->length = length;
    return MPI_SUCCESS;
}

void osc_revoke(const struct osc_region* region) {
    if (region->length != 0) {
        tl_revoke(tl_mpi.endpoint, &region->key);
    }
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

/* The region in which the range begins. Null unless the whole range is allowed. */
static struct osc_region* find(struct osc_regions regions, struct osc_range range) {
    const size_t count = count_up_to(regions, range.address);
    if (count == 0) {
        return NULL;
    }
    uint64_t reached = range.address;
    for (size_t index = count - 1; index < regions.count; ++index) {
        const struct osc_region* region = &regions.items[index];
        if (reached - region->base >= region->length || (range.is_written && osc_is_read_only(region))) {
            break;
        }
        reached = osc_end_of(region);
        if (reached - range.address >= range.length) {
            return &regions.items[count - 1];
        }
    }
    return NULL;
}

bool osc_is_own(struct osc_window* window, struct osc_range range) {
    return find(osc_is_dynamic(window) ? window->regions : (struct osc_regions){&window->own.memory, 1},
                range) != NULL;
}

/* ---- The origin's copy ---- */

static int check_version(struct osc_target* target, uint64_t version, bool* is_steady) {
    uint64_t now = 0;
    const int error =
        osc_control_atomic(target, offsetof(struct osc_control, version), TL_FETCH_ADD, 0, &now);
    *is_steady = now == version;
    return error;
}

static int compare_bases(const void* left, const void* right) {
    const uint64_t left_base = ((const struct osc_region*)left)->base;
    const uint64_t right_base = ((const struct osc_region*)right)->base;
    return (left_base > right_base) - (left_base < right_base);
}

/* Keeps the first `kept` of the regions, and adds the others among them. False if memory is short. */
static bool merge(struct osc_regions* regions, size_t kept, struct osc_regions added) {
    const size_t count = kept + added.count;
    if (added.count > 0) {
        struct osc_region* items = realloc(regions->items, count * sizeof *items);
        if (items == NULL) {
            return false;
        }
        regions->items = items;
        qsort(added.items, added.count, sizeof *items, compare_bases);
    }
    for (size_t rest = added.count; rest > 0; --rest) {
        const size_t below =
            count_up_to((struct osc_regions){regions->items, kept}, added.items[rest - 1].base);
        memmove(&regions->items[below + rest], &regions->items[below], (kept - below) * sizeof *added.items);
        regions->items[below + rest - 1] = added.items[rest - 1];
        kept = below;
    }
    regions->count = count;
    return true;
}

/* A directory that changed meanwhile may be torn. */
static int read_directory(struct osc_target* target, struct osc_directory* directory, uint64_t* version,
                          bool* is_steady) {
    int error = osc_control_atomic(target, offsetof(struct osc_control, version), TL_FETCH_ADD, 0, version);
    if (error != MPI_SUCCESS || *version % 2 != 0) {
        return error;
    }
    error = osc_read(target, &target->member->control, offsetof(struct osc_control, directory), directory,
                     sizeof *directory);
    return error != MPI_SUCCESS ? error : check_version(target, *version, is_steady);
}

/* It is in vain if the target changes its table meanwhile, or another thread the copy. */
static int try_to_renew(struct osc_target* target, bool* is_steady) {
    const size_t count_before = target->regions.count;
    const uint64_t removals_before = target->removals;
    uint64_t version = 0;
    struct osc_directory directory;
    int error = read_directory(target, &directory, &version, is_steady);
    if (error != MPI_SUCCESS || !*is_steady) {
        return error;
    }
    const size_t kept = directory.removals == removals_before ? count_before : 0;
    struct osc_regions added = {NULL, directory.count - kept};
    if (added.count > 0) {
        added.items = calloc(added.count, sizeof *added.items);
        if (added.items == NULL) {
            return MPI_ERR_NO_MEM;
        }
        error = osc_read(target, &directory.table, kept * sizeof *added.items, added.items,
                         added.count * sizeof *added.items);
        if (error == MPI_SUCCESS) {
            error = check_version(target, version, is_steady);
        }
    }
    *is_steady &= target->regions.count == count_before && target->removals == removals_before;
    if (error == MPI_SUCCESS && *is_steady) {
        if (merge(&target->regions, kept, added)) {
            target->removals = directory.removals;
        } else {
            error = MPI_ERR_NO_MEM;
        }
    }
    free(added.items);
    return error;
}

static int renew_copy(struct osc_target* target) {
    const struct osc_window* window = target->window;
    const uint64_t detaches = window->control->detaches;
    const size_t flag = osc_own_words_at_others(window) + offsetof(struct osc_origin_words, has_copy);
    uint64_t unused = 0;
    int error = osc_control_atomic(target, flag, TL_SWAP, 1, &unused);
    for (bool is_steady = false; error == MPI_SUCCESS && !is_steady;) {
        error = try_to_renew(target, &is_steady);
    }
    if (error == MPI_SUCCESS) {
        target->detaches = detaches;
    }
    return error;
}

int osc_locate(struct osc_target* target, struct osc_range range, const struct osc_region** region) {
    const struct osc_window* window = target->window;
    if (!osc_is_dynamic(window)) {
        *region = find((struct osc_regions){(struct osc_region*)&target->member->memory, 1}, range);
        return *region != NULL ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
    }
    *region = target->detaches == window->control->detaches ? find(target->regions, range) : NULL;
    if (*region != NULL) {
        return MPI_SUCCESS;
    }
    const int error = renew_copy(target);
    *region = find(target->regions, range);
    return error == MPI_SUCCESS && *region == NULL ? MPI_ERR_RMA_RANGE : error;
}

/* ---- The owner's table ---- */

static void begin_change(struct osc_window* window) {
    ++window->control->version;
}

static void end_change(struct osc_window* window) {
    window->control->directory.table = window->tables->exposed.key;
    window->control->directory.count = window->regions.count;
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
        memcpy(table->items, window->tables->items, count * sizeof *table->items);
    }
    table->capacity = capacity;
    table->outgrown = window->tables;
    window->tables = table;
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
    if (place > 0 && osc_end_of(&regions->items[place - 1]) > (uintptr_t)base) {
        return MPI_ERR_RMA_ATTACH;
    }
    struct osc_region region;
    int error = make_room(window);
    if (error != MPI_SUCCESS || (error = osc_expose(base, length, &region)) != MPI_SUCCESS) {
        return error;
    }
    if (!merge(regions, regions->count, (struct osc_regions){&region, 1})) {
        osc_revoke(&region);
        return MPI_ERR_NO_MEM;
    }
    begin_change(window);
    window->tables->items[regions->count - 1] = region;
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
    struct osc_region* region = find(*regions, (struct osc_range){(uintptr_t)base, 1, false});
    if (region == NULL || region->base != (uintptr_t)base) {
        if (window->empty_regions == 0) {
            return MPI_ERR_BASE;
        }
        --window->empty_regions;
        return MPI_SUCCESS;
    }
    osc_revoke(region);
    struct osc_region* listed = window->tables->items;
    while (listed->base != region->base) {
        ++listed;
    }
    begin_change(window);
    ++window->control->directory.removals;
    --regions->count;
    *listed = window->tables->items[regions->count];
    memmove(region, region + 1, (size_t)(regions->items + regions->count - region) * sizeof *region);
    end_change(window);
    return tell_of_detach(window);
}

void osc_detach_all(struct osc_window* window) {
    for (size_t index = 0; index < window->regions.count; ++index) {
        osc_revoke(&window->regions.items[index]);
    }
    free(window->regions.items);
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
