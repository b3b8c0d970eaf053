// This process's mappings, as the kernel divides them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tl::os {

struct AddressRange {
    uintptr_t begin = 0;
    uintptr_t end = 0;

    size_t size() const noexcept { return end - begin; }
    bool overlaps(AddressRange other) const noexcept { return begin < other.end && other.begin < end; }
    bool contains(AddressRange other) const noexcept { return begin <= other.begin && other.end <= end; }
    bool operator==(const AddressRange&) const = default;
};

inline constexpr AddressRange kAllAddresses{0, UINTPTR_MAX};

AddressRange whole_pages(AddressRange range) noexcept;

struct MemoryArea {
    AddressRange range;
    bool private_anonymous = false;  // so nothing outside this process can replace its pages
};

// Those that overlap `range`, whole and in order; none if /proc does not tell. It reads a file, so it is
// slow.
std::vector<MemoryArea> memory_areas(AddressRange range);

}  // namespace tl::os
