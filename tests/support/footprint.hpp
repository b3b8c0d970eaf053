// What this process holds, as /proc tells it. This needs neither the library nor GoogleTest.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace test {

inline size_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Of the files whose names contain `name`.
inline size_t count_mappings(std::string_view name) {
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
        count += line.find(name) != std::string::npos ? 1 : 0;
    }
    return count;
}

}  // namespace test
