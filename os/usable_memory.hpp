// How much memory this process and the rest of its job may use on this host.
#pragma once

#include <cstdint>
#include <string>

namespace tl::os {

// The lowest limit of its control group and those above it, in either version, or else the physical memory.
// `root` stands before /proc and /sys. Throws std::bad_alloc.
uint64_t usable_memory(const std::string& root = {});

}  // namespace tl::os
