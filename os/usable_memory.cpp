#include "os/usable_memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "os/file.hpp"

namespace tl::os {
namespace {

constexpr uint64_t kNoLimit = UINT64_MAX;

uint64_t limit_in(const std::string& file) {
    const std::string text = os::read_small_file(file);
    uint64_t limit = kNoLimit;  // which "max" and a missing file leave as it is
    std::from_chars(text.data(), text.data() + text.size(), limit);
    return limit;
}

// A container may have its own group mounted as the top one, so the folders below need not exist.
uint64_t lowest_limit(const std::string& mount, std::string group, const char* file) {
    uint64_t lowest = limit_in(mount + file);
    while (group.starts_with('/')) {
        lowest = std::min(lowest, limit_in(std::string(mount).append(group).append(file)));
        group.resize(group.rfind('/'));
    }
    return lowest;
}

// A line is "NUMBER:CONTROLLERS:GROUP". Version 2 names no controllers.
uint64_t limit_for(const std::string& root, const std::string& line) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) {
        return kNoLimit;
    }
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string group = line.substr(second + 1);
    if (controllers.empty()) {
        return lowest_limit(root + "/sys/fs/cgroup", group, "/memory.max");
    }
    if (("," + controllers + ",").find(",memory,") != std::string::npos) {
        return lowest_limit(root + "/sys/fs/cgroup/memory", group, "/memory.limit_in_bytes");
    }
    return kNoLimit;
}

}  // namespace

uint64_t usable_memory(const std::string& root) {
    const auto pages = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES));
    uint64_t lowest = pages * static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
    const std::string lines = read_small_file(root + "/proc/self/cgroup");
    for (size_t start = 0; start < lines.size();) {
        const size_t end = std::min(lines.find('\n', start), lines.size());
        lowest = std::min(lowest, limit_for(root, lines.substr(start, end - start)));
        start = end + 1;
    }
    return lowest;
}

}  // namespace tl::os
