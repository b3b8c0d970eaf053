#include "os/address_space.hpp"

#include <cinttypes>
#include <cstdio>
#include <memory>

#include "os/mapping.hpp"

namespace tl::os {
namespace {

struct CloseFile {
    void operator()(FILE* file) const noexcept { std::fclose(file); }
};

}  // namespace

AddressRange whole_pages(AddressRange range) noexcept {
    const uintptr_t mask = page_size() - 1;
    return {range.begin & ~mask, (range.end + mask) & ~mask};
}

std::vector<MemoryArea> memory_areas(AddressRange range) {
    std::vector<MemoryArea> areas;
    const std::unique_ptr<FILE, CloseFile> maps(std::fopen("/proc/self/maps", "re"));
    AddressRange area;
    char sharing = 0;
    uintmax_t inode = 0;
    // A line is "begin-end rwxp offset major:minor inode name".
    while (maps &&
           std::fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %ju%*[^\n]", &area.begin,
                       &area.end, &sharing, &inode) == 4 &&
           area.begin < range.end) {
        if (area.overlaps(range)) {
            areas.push_back({area, sharing == 'p' && inode == 0});
        }
    }
    return areas;
}

}  // namespace tl::os
