// The one owner of a memory mapping. Unless it is asked for, a forked child inherits none, so a child can
// neither disturb a peer's queue nor make the parent's pinned pages copy-on-write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "os/descriptor.hpp"

namespace tl::os {

class Mapping {
public:
    // Zeroed private pages, resident only once touched. Both throw std::system_error.
    static Mapping anonymous(size_t size);
    static Mapping shared(const Descriptor& file, size_t size, size_t offset = 0);

    Mapping() = default;
    Mapping(Mapping&& other) noexcept
        : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~Mapping();

    std::byte* data() const noexcept { return data_; }
    size_t size() const noexcept { return size_; }

    // Gives up the pages that lie wholly beyond `size`.
    void shorten(size_t size) noexcept;

    void leave_to_children() const noexcept;

private:
    Mapping(size_t size, int flags, int file, size_t offset);

    std::byte* data_ = nullptr;
    size_t size_ = 0;
};

// A file that cannot shrink, with no name in any folder, and mode 0600. It does not count against /dev/shm.
Descriptor make_memory_file(const char* label, size_t size);

// Throws std::system_error.
void grow_memory_file(const Descriptor& file, size_t size);

// Frees those pages, whoever has mapped or locked them. They then read as zeroes.
void discard_pages(const Descriptor& file, uint64_t offset, uint64_t length) noexcept;

// Opens the one that a process of this user holds under `number`, without that process's help. Empty, with
// errno, if there is none of at least that size, or /proc does not lead to it.
Descriptor open_memory_file(uint32_t process, uint32_t number, size_t size) noexcept;

bool is_memory_file(const Descriptor& file, size_t size) noexcept;

size_t page_size() noexcept;

inline size_t whole_pages(size_t size) noexcept {
    return (size + page_size() - 1) / page_size() * page_size();
}

}  // namespace tl::os
