// The latest incarnations that were added, for a search that any stray packet can cause.
//
// They stand in a ring, and are chained by their low bits, newest first. Nothing is ever unlinked: additions
// are numbered from 1, and a chain ends at the first number whose place in the ring has been used again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tl {

class RecentIncarnations {
public:
    static constexpr size_t kMost = 8192;

    // Must precede `add`. Throws std::bad_alloc, but not once it has succeeded.
    void make_room() {
        ring_.reserve(kMost);
        newest_.resize(kChains);
    }

    void add(uint64_t incarnation) noexcept {
        uint64_t& newest = newest_[incarnation % kChains];
        ++added_;
        ring_.resize(std::min<uint64_t>(added_, kMost));
        ring_[place_of(added_)] = {incarnation, newest};
        newest = added_;
    }

    bool contains(uint64_t incarnation) const noexcept {
        uint64_t addition = added_ == 0 ? 0 : newest_[incarnation % kChains];
        while (is_kept(addition) && ring_[place_of(addition)].incarnation != incarnation) {
            addition = ring_[place_of(addition)].older;
        }
        return is_kept(addition);
    }

private:
    // Incarnations are random, so the chains are about equally long.
    static constexpr size_t kChains = 512;

    struct Entry {
        uint64_t incarnation = 0;
        uint64_t older = 0;  // the addition before it in its chain, or 0
    };

    static size_t place_of(uint64_t addition) noexcept { return (addition - 1) % kMost; }
    bool is_kept(uint64_t addition) const noexcept { return addition > added_ - ring_.size(); }

    std::vector<Entry> ring_;
    std::vector<uint64_t> newest_;  // the latest addition to each chain, or 0
    uint64_t added_ = 0;
};

}  // namespace tl
