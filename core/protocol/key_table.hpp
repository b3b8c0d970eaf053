// Finds the oldest record with a given envelope, in constant time.
//
// Records that share a key form a ring in arrival order. The table holds only the index of each ring's
// oldest, and reads the key from that record, so a distinct key costs at most 11 bytes and any further
// record none. Collisions are resolved by linear probing, and removal closes its gap. A cell also
// says how far it is from its key's home, so that neither reads other keys' records, which few caches hold.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/protocol/envelope.hpp"

namespace tl {

// A Record has an array `rings`, with one for each table, and gives its key by `key(table, shape)` or by
// `key(table)`. That must not change while a table holds it.
template <typename Record>
class KeyTable {
public:
    // Of the keys that it has held since it was last empty.
    static constexpr size_t kMostMasks = 8;

    KeyTable(const Slab<Record>& slab, TableNumber table) : slab_(slab), table_(table) {}

    bool empty() const noexcept { return keys_ == 0; }
    std::span<const uint64_t> masks() const noexcept { return std::span(masks_).first(mask_count_); }

    // Only an empty table may get another.
    MatchShape shape() const noexcept { return shape_; }
    void set_shape(MatchShape shape) noexcept { shape_ = shape; }

    MatchPattern key_of(const Record& record) const noexcept {
        if constexpr (requires { record.key(table_, shape_); }) {
            return record.key(table_, shape_);
        } else {
            return record.key(table_);
        }
    }

    Record* oldest(const MatchPattern& key) const noexcept {
        if (empty()) {
            return nullptr;
        }
        last_sought_ = place_of(key).position;
        const Index found = cells_[last_sought_].index;
        return found == kNone ? nullptr : &slab_[found];
    }

    Record* newest(const MatchPattern& key) const noexcept {
        const Record* first = oldest(key);
        return first == nullptr ? nullptr : &slab_[first->rings[table_].older];
    }

    // The next newer record with the same key, or null.
    Record* after(const Record& record, const Record& oldest) const noexcept {
        const Index newer = record.rings[table_].newer;
        return newer == oldest.index ? nullptr : &slab_[newer];
    }

    // The record must be newer than all in the table. False when memory is exhausted, or at a mask too many.
    bool insert(Record& record) noexcept {
        if (record.index >> kIndexBits != 0 || (4 * (keys_ + 1) > 3 * cells_.size() && !grow()))
            [[unlikely]] {
            return false;
        }
        const MatchPattern key = key_of(record);
        if (!note_mask(key.care)) [[unlikely]] {
            return false;
        }
        const Place place = place_of(key);
        const Index cell = cells_[place.position].index;
        if (cell == kNone) {
            put(place, record.index);
            record.rings[table_] = {record.index, record.index};
            ++keys_;
            return true;
        }
        const Index newest = std::exchange(ring(cell).older, record.index);
        ring(newest).newer = record.index;
        record.rings[table_] = {newest, cell};
        return true;
    }

    void remove(Record& record) noexcept {
        const bool was_just_found = cells_[last_sought_].index == record.index;
        const size_t position = was_just_found ? last_sought_ : place_of(key_of(record)).position;
        const auto [older, newer] = record.rings[table_];
        if (newer == record.index) {
            vacate(position);
            return;
        }
        ring(older).newer = newer;
        ring(newer).older = older;
        if (cells_[position].index == record.index) {
            cells_[position].index = newer;
        }
    }

private:
    static constexpr size_t kFirstSize = 64;
    static constexpr size_t kFetchAhead = 16;
    static constexpr unsigned kIndexBits = 28;
    static constexpr size_t kFar = 15;

    struct Cell {
        Index index : kIndexBits = kNone;
        Index distance : 4 = 0;  // kFar stands for that or more
    };

    struct Place {
        size_t position = 0;
        size_t distance = 0;
    };

    KeyRing& ring(Index index) const noexcept { return slab_[index].rings[table_]; }
    size_t wrap(size_t position) const noexcept { return position & (cells_.size() - 1); }

    bool note_mask(uint64_t care) noexcept {
        mask_count_ = empty() ? 0 : mask_count_;
        if (std::ranges::find(masks(), care) != masks().end()) {
            return true;
        }
        if (mask_count_ == kMostMasks) {
            return false;
        }
        masks_[mask_count_++] = care;
        return true;
    }

    size_t home_of(const MatchPattern& key) const noexcept {
        constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
        uint64_t hash = ((uint64_t{number(key.peer)} << 32 | key.context) ^ ~key.care) * kGolden;
        hash = ((hash ^ (hash >> 32)) + (key.tag ^ key.tag >> 32)) * kGolden;
        // The top bits spread consecutive tags most evenly.
        return hash >> hash_shift_;
    }

    Place past(Place place) const noexcept { return {wrap(place.position + 1), place.distance + 1}; }

    void put(Place place, Index index) noexcept {
        cells_[place.position] = {index, static_cast<Index>(std::min(place.distance, kFar))};
    }

    // The key's cell, or the empty one where it belongs.
    Place place_of(const MatchPattern& key) const noexcept {
        for (Place place{home_of(key)};; place = past(place)) {
            const Cell cell = cells_[place.position];
            const bool shares_home = cell.distance == std::min(place.distance, kFar);
            if (cell.index == kNone || (shares_home && key_of(slab_[cell.index]) == key)) {
                return place;
            }
        }
    }

    void vacate(size_t gap) noexcept {
        for (size_t later = wrap(gap + 1); cells_[later].index != kNone; later = wrap(later + 1)) {
            const Cell cell = cells_[later];
            const size_t distance =
                cell.distance < kFar ? cell.distance : wrap(later - home_of(key_of(slab_[cell.index])));
            if (const size_t step = wrap(later - gap); distance >= step) {
                put({gap, distance - step}, cell.index);
                gap = later;
            }
        }
        cells_[gap] = {};
        --keys_;
    }

    [[gnu::noinline]] bool grow() noexcept {
        std::vector<Cell> previous;
        try {
            previous = std::exchange(cells_, std::vector<Cell>(std::max(kFirstSize, 2 * cells_.size())));
        } catch (const std::bad_alloc&) {
            return false;
        }
        hash_shift_ = std::countl_zero(uint64_t{cells_.size() - 1});
        std::erase_if(previous, [](Cell cell) { return cell.index == kNone; });
        for (size_t each = 0; each < previous.size(); ++each) {
            __builtin_prefetch(&slab_[previous[std::min(each + kFetchAhead, previous.size() - 1)].index]);
            const Index index = previous[each].index;
            put(place_of(key_of(slab_[index])), index);
        }
        return true;
    }

    const Slab<Record>& slab_;
    TableNumber table_;
    MatchShape shape_;
    std::array<uint64_t, kMostMasks> masks_{};
    size_t mask_count_ = 0;
    int hash_shift_ = 0;
    size_t keys_ = 0;
    mutable size_t last_sought_ = 0;  // a position, which stays within the cells since they never shrink
    std::vector<Cell> cells_;
};

}  // namespace tl
