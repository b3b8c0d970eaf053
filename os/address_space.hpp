// This process's mappings, as the kernel divides them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "os/descriptor.hpp"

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
    bool readable = false;
    bool writable = false;
};

// Goes through the areas that overlap a range, whole and in order. From Linux 6.11 the kernel finds each
// directly. Before that, its list must be read from the lowest address on.
class AreaWalk {
public:
    explicit AreaWalk(AddressRange range) noexcept;

    // False if /proc does not tell. There are then no areas.
    bool is_informed() const noexcept { return static_cast<bool>(list_); }

    std::optional<MemoryArea> next() noexcept;
    size_t lines_read() const noexcept { return lines_read_; }

private:
    std::optional<MemoryArea> ask() noexcept;
    std::optional<MemoryArea> read_line() noexcept;
    std::optional<char> read_letter() noexcept;

    AddressRange rest_;
    Descriptor list_;
    bool kernel_answers_ = true;
    size_t lines_read_ = 0;
    std::array<char, 4096> buffer_{};
    std::string_view unread_;
};

enum class MemoryRights : uint8_t { unmapped, none, read, write };

// The least that any page of the range allows, up to `wanted`. Without /proc, being mapped is enough.
MemoryRights rights_to(AddressRange range, MemoryRights wanted) noexcept;

}  // namespace tl::os
