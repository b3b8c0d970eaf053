// Finds the oldest record with a given envelope, in constant time.
//
// Records that share a key form a ring in arrival order. The table holds only the index of each ring's
// oldest, and reads the key from that record, so a distinct key costs at most 11 bytes and any further
// record none. Collisions are resolved by linear probing, and removal closes its gap.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/protocol/envelope.hpp"

namespace tl {

// A Record has `envelope` and an array `rings`. The table for a shape uses that shape's ring.
template <typename Record>
class KeyTable {
public:
    KeyTable(const Slab<Record>& slab, Shape shape) : slab_(slab), shape_(shape) {}

    Record* oldest(const MatchEnvelope& key) const noexcept {
        const Index found = keys_ == 0 ? kNone : cells_[position_of(key)];
        return found == kNone ? nullptr : &slab_[found];
    }

    // The next newer record with the same key, or null.
    Record* after(const Record& record, const Record& oldest) const noexcept {
        const Index newer = record.rings[shape_].newer;
        return newer == oldest.index ? nullptr : &slab_[newer];
    }

    // The record must be newer than all in the table. False when memory is exhausted.
    bool insert(Record& record) noexcept {
        if (4 * (keys_ + 1) > 3 * cells_.size() && !grow()) [[unlikely]] {
            return false;
        }
        Index& cell = cells_[position_of(key_of(record))];
        if (cell == kNone) {
            cell = record.index;
            record.rings[shape_] = {record.index, record.index};
            ++keys_;
            return true;
        }
        const Index newest = std::exchange(ring(cell).older, record.index);
        ring(newest).newer = record.index;
        record.rings[shape_] = {newest, cell};
        return true;
    }

    void remove(Record& record) noexcept {
        const size_t position = position_of(key_of(record));
        const auto [older, newer] = record.rings[shape_];
        if (newer == record.index) {
            vacate(position);
            return;
        }
        ring(older).newer = newer;
        ring(newer).older = older;
        if (cells_[position] == record.index) {
            cells_[position] = newer;
        }
    }

private:
    static constexpr size_t kFirstSize = 64;

    KeyRing& ring(Index index) const noexcept { return slab_[index].rings[shape_]; }
    MatchEnvelope key_of(const Record& record) const noexcept {
        return with_wildcards(record.envelope, shape_);
    }
    size_t wrap(size_t position) const noexcept { return position & (cells_.size() - 1); }

    size_t home_of(const MatchEnvelope& key) const noexcept {
        constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
        uint64_t hash = (uint64_t{number(key.peer)} << 32 | key.context) * kGolden;
        hash = ((hash ^ (hash >> 32)) + key.tag) * kGolden;
        // The top bits spread consecutive tags most evenly.
        return hash >> hash_shift_;
    }

    // The key's cell, or the empty one where it belongs.
    size_t position_of(const MatchEnvelope& key) const noexcept {
        size_t position = home_of(key);
        while (cells_[position] != kNone && key_of(slab_[cells_[position]]) != key) {
            position = wrap(position + 1);
        }
        return position;
    }

    void vacate(size_t gap) noexcept {
        for (size_t later = wrap(gap + 1); cells_[later] != kNone; later = wrap(later + 1)) {
            const size_t home = home_of(key_of(slab_[cells_[later]]));
            if (wrap(later - home) >= wrap(later - gap)) {
                cells_[gap] = cells_[later];
                gap = later;
            }
        }
        cells_[gap] = kNone;
        --keys_;
    }

    [[gnu::noinline]] bool grow() noexcept {
        std::vector<Index> previous;
        try {
            previous = std::exchange(cells_, std::vector<Index>(std::max(kFirstSize, 2 * cells_.size())));
        } catch (const std::bad_alloc&) {
            return false;
        }
        hash_shift_ = std::countl_zero(uint64_t{cells_.size() - 1});
        for (const Index index : previous) {
            if (index != kNone) {
                cells_[position_of(key_of(slab_[index]))] = index;
            }
        }
        return true;
    }

    const Slab<Record>& slab_;
    Shape shape_;
    int hash_shift_ = 0;
    size_t keys_ = 0;
    std::vector<Index> cells_;
};

}  // namespace tl
