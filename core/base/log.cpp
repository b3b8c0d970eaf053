#include "core/base/log.hpp"

#include <cstdio>

namespace tl {

void Log::print(std::string_view line) const {
    // One write for the whole line, so that ranks which share a terminal do not interleave.
    const std::string whole = concat("trunkline [", host_, " ", port_, " ", rank_, "] ", line, "\n");
    std::fwrite(whole.data(), 1, whole.size(), stderr);
}

}  // namespace tl
