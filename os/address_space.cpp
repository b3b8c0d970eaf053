#include "os/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>

#include "os/mapping.hpp"

namespace tl::os {
namespace {

// PROCMAP_QUERY and its structure, which older headers lack.
struct AreaQuery {
    enum Flag : uint64_t { readable = 1, writable = 2, shared = 8, or_the_next = 16 };

    uint64_t size = sizeof(AreaQuery);
    uint64_t query_flags = or_the_next;
    uint64_t address = 0;
    uint64_t begin = 0;
    uint64_t end = 0;
    uint64_t flags = 0;
    uint64_t page_size = 0;
    uint64_t offset = 0;
    uint64_t inode = 0;
    std::array<uint64_t, 4> device_and_names{};
};
constexpr unsigned long kQueryArea = _IOWR('f', 17, AreaQuery);

// Likewise MADV_POPULATE_READ and _WRITE, of Linux 5.14.
constexpr int kPopulateForReading = 22;
constexpr int kPopulateForWriting = 23;

}  // namespace

AddressRange whole_pages(AddressRange range) noexcept {
    const uintptr_t mask = page_size() - 1;
    return {range.begin & ~mask, (range.end + mask) & ~mask};
}

AreaWalk::AreaWalk(AddressRange range) noexcept
    : rest_(range), list_(open_file("/proc/self/maps", O_RDONLY)) {}

std::optional<MemoryArea> AreaWalk::next() noexcept {
    while (list_ && rest_.begin < rest_.end) {
        std::optional<MemoryArea> area = kernel_answers_ ? ask() : std::nullopt;
        if (!kernel_answers_) {
            area = read_line();
        }
        if (!area || area->range.begin >= rest_.end) {
            break;
        }
        if (area->range.end > rest_.begin) {
            rest_.begin = area->range.end;
            return area;
        }
    }
    return std::nullopt;
}

std::optional<MemoryArea> AreaWalk::ask() noexcept {
    AreaQuery query{.address = rest_.begin};
    if (::ioctl(list_.get(), kQueryArea, &query) != 0) {
        kernel_answers_ = errno == ENOENT;
        return std::nullopt;
    }
    return MemoryArea{.range = {query.begin, query.end},
                      .private_anonymous = (query.flags & AreaQuery::shared) == 0 && query.inode == 0,
                      .readable = (query.flags & AreaQuery::readable) != 0,
                      .writable = (query.flags & AreaQuery::writable) != 0};
}

// A line is "begin-end rwxp offset major:minor inode name". The name, of any length, is not needed.
std::optional<MemoryArea> AreaWalk::read_line() noexcept {
    std::array<char, 128> line{};
    size_t length = 0;
    for (auto letter = read_letter(); letter && *letter != '\n'; letter = read_letter()) {
        if (length + 1 < line.size()) {
            line[length++] = *letter;
        }
    }
    AddressRange range;
    std::array<char, 4> modes{};
    uintmax_t inode = 0;
    if (std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %4c %*s %*s %ju", &range.begin, &range.end,
                    modes.data(), &inode) != 4) {
        return std::nullopt;
    }
    ++lines_read_;
    return MemoryArea{.range = range,
                      .private_anonymous = modes[3] == 'p' && inode == 0,
                      .readable = modes[0] == 'r',
                      .writable = modes[1] == 'w'};
}

std::optional<char> AreaWalk::read_letter() noexcept {
    if (unread_.empty()) {
        const ssize_t count = ::read(list_.get(), buffer_.data(), buffer_.size());
        if (count <= 0) {
            return std::nullopt;
        }
        unread_ = {buffer_.data(), static_cast<size_t>(count)};
    }
    const char letter = unread_.front();
    unread_.remove_prefix(1);
    return letter;
}

MemoryRights rights_to(AddressRange range, MemoryRights wanted) noexcept {
    const AddressRange pages = whole_pages(range);
    if (range.end < range.begin || pages.end < range.end) {
        return MemoryRights::unmapped;
    }
    void* const start = reinterpret_cast<void*>(pages.begin);
    // Touching a few pages costs less than a look at the list, on an older kernel far less.
    constexpr size_t kMostTouched = 16;
    const int advice = wanted == MemoryRights::write ? kPopulateForWriting : kPopulateForReading;
    if (pages.size() <= kMostTouched * page_size() && ::madvise(start, pages.size(), advice) == 0) {
        return wanted;
    }
    AreaWalk walk(range);
    if (!walk.is_informed()) {
        return ::msync(start, pages.size(), MS_ASYNC) == 0 ? wanted : MemoryRights::unmapped;
    }
    MemoryRights least = wanted;
    uintptr_t covered_to = range.begin;
    for (auto area = walk.next(); area && area->range.begin <= covered_to; area = walk.next()) {
        covered_to = area->range.end;
        if (!area->writable) {
            least = std::min(least, area->readable ? MemoryRights::read : MemoryRights::none);
        }
    }
    return covered_to < range.end ? MemoryRights::unmapped : least;
}

}  // namespace tl::os
