// Records that are kept for each contacted peer: they never move or go away, and cost only their own size.
// A std::deque would add a tenth to that, and a vector that doubles up to all of it again.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

namespace tl {

template <typename Record>
class Roster {
public:
    // Stays valid while records are added.
    struct Iterator {
        const Roster* roster;
        size_t index;

        Record& operator*() const noexcept { return (*roster)[index]; }
        void operator++() noexcept { ++index; }
        bool operator==(const Iterator&) const = default;
    };

    size_t size() const noexcept { return size_; }
    Record& operator[](size_t index) const noexcept { return (*blocks_[index / kBlock])[index % kBlock]; }
    Iterator begin() const noexcept { return {this, 0}; }
    Iterator end() const noexcept { return {this, size_}; }

    // Throws std::bad_alloc.
    Record& add() {
        if (size_ == blocks_.size() * kBlock) {
            blocks_.push_back(std::make_unique<Block>());
        }
        return (*this)[size_++];
    }

    // Gives `list` room for every record and the next, so that joining it cannot fail. Throws std::bad_alloc.
    void make_room_in(std::vector<Record*>& list) const {
        if (list.capacity() <= size_) {
            list.reserve(size_ + size_ / 8 + kBlock);
        }
    }

private:
    static constexpr size_t kBlock = 16;
    using Block = std::array<Record, kBlock>;

    size_t size_ = 0;
    std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace tl
