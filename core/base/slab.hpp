// Fixed-size records with stable addresses, named by index, and the lists that chain them.
//
// A record's generation is odd while it is in use and changes on every release, so a RecordId that comes
// late from a device or a peer cannot touch the record's next user. Index 0 is "none". Memory grows a block
// at a time and is kept, so the steady state allocates nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "core/base/types.hpp"

namespace tl {

using Index = uint32_t;
inline constexpr Index kNone = 0;

// The base of every record.
struct Slot {
    Index index = kNone;
    uint32_t generation = 0;
    Index next = kNone;  // in the free list, or in the one Queue that holds the record

    RecordId id() const noexcept { return RecordId{uint64_t{generation} << 32 | index}; }
    bool in_use() const noexcept { return (generation & 1) != 0; }
};

template <typename Record>
class Slab {
public:
    // Null when memory is exhausted. The record's own fields hold what its last user left.
    Record* acquire() noexcept { return make_spare() ? &acquire_spare() : nullptr; }

    // False when memory is exhausted.
    bool make_spare() noexcept { return has_spare() || grow(); }

    bool has_spare() const noexcept { return free_ != kNone; }

    // What it will be once it is acquired.
    RecordId id_of_spare() const noexcept { return Slot{free_, (*this)[free_].generation + 1}.id(); }

    Record& acquire_spare() noexcept {
        Record& record = (*this)[free_];
        free_ = record.next;
        ++record.generation;
        return record;
    }

    void release(Record& record) noexcept {
        ++record.generation;
        record.next = free_;
        free_ = record.index;
    }

    Record& operator[](Index index) const noexcept {
        if constexpr (kHasDirectory) {
            return *directory_[index];
        } else {
            return blocks_[index / kBlock][index % kBlock];
        }
    }

    // Null unless the record is still in the use that `id` was taken from.
    Record* find(RecordId id) const noexcept {
        const auto index = static_cast<Index>(id);
        if (index / kBlock >= blocks_.size()) {
            return nullptr;
        }
        Record& record = (*this)[index];
        return record.in_use() && record.id() == id ? &record : nullptr;
    }

    // `visit` may acquire and release records.
    template <typename Visit>
    void for_each(Visit visit) const {
        for (Index index = 1; index < blocks_.size() * kBlock; ++index) {
            if (Record& record = (*this)[index]; record.in_use()) {
                visit(record);
            }
        }
    }

private:
    static constexpr Index kBlock = 64;

    // A pointer for each record saves the arithmetic, where it adds little to the record's size.
    static constexpr bool kHasDirectory = sizeof(Record) >= 32 * sizeof(void*);

    [[gnu::noinline, gnu::cold]] bool grow() noexcept {
        if (blocks_.size() >= UINT32_MAX / kBlock) {
            return false;
        }
        try {
            directory_.resize(kHasDirectory ? (blocks_.size() + 1) * kBlock : 0);
            blocks_.push_back(std::make_unique<Record[]>(kBlock));
        } catch (const std::bad_alloc&) {
            return false;
        }
        for (size_t index = (blocks_.size() - 1) * kBlock; index < directory_.size(); ++index) {
            directory_[index] = &blocks_.back()[index % kBlock];
        }
        const auto end = static_cast<Index>(blocks_.size() * kBlock);
        for (Index index = end - 1; index >= end - kBlock && index != kNone; --index) {
            Record& record = (*this)[index];
            record.index = index;
            record.next = free_;
            free_ = index;
        }
        return true;
    }

    std::vector<std::unique_ptr<Record[]>> blocks_;
    std::vector<Record*> directory_;
    Index free_ = kNone;
};

// First in, first out, through Slot::next.
class Queue {
public:
    bool empty() const noexcept { return head_ == kNone; }
    Index front() const noexcept { return head_; }

    template <typename Record>
    void push(const Slab<Record>& slab, Record& record) noexcept {
        record.next = kNone;
        if (empty()) {
            head_ = record.index;
        } else {
            slab[tail_].next = record.index;
        }
        tail_ = record.index;
    }

    template <typename Record>
    Record& pop(const Slab<Record>& slab) noexcept {
        Record& record = slab[head_];
        head_ = record.next;
        return record;
    }

private:
    Index head_ = kNone;
    Index tail_ = kNone;
};

// Doubly linked, through two Index members of the record.
template <auto Older, auto Newer>
class List {
public:
    bool empty() const noexcept { return oldest_ == kNone; }
    Index oldest() const noexcept { return oldest_; }
    Index newest() const noexcept { return newest_; }

    template <typename Record>
    void append(const Slab<Record>& slab, Record& record) noexcept {
        record.*Older = newest_;
        record.*Newer = kNone;
        (empty() ? oldest_ : slab[newest_].*Newer) = record.index;
        newest_ = record.index;
    }

    template <typename Record>
    void remove(const Slab<Record>& slab, Record& record) noexcept {
        const Index older = record.*Older;
        const Index newer = record.*Newer;
        (older == kNone ? oldest_ : slab[older].*Newer) = newer;
        (newer == kNone ? newest_ : slab[newer].*Older) = older;
    }

private:
    Index oldest_ = kNone;
    Index newest_ = kNone;
};

// For the data path, which must not throw. False when memory is exhausted.
template <typename Container, typename Item>
bool try_append(Container& container, Item&& item) noexcept {
    try {
        container.push_back(std::forward<Item>(item));
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

}  // namespace tl
