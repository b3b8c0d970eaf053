#include "tools/study/worker/gauges.hpp"

#include <fstream>

namespace trunkline::tools::study {

Measurement counted_by(const Endpoint& endpoint) {
    Measurement measured;
    for (const MeasuredField& field : kMeasuredFields) {
        if (field.counter != nullptr) {
            measured.*field.value = endpoint.counter(field.counter).value();
        }
    }
    return measured;
}

uint64_t private_bytes() {
    constexpr std::string_view kKey = "Anonymous:";
    constexpr uint64_t kUnit = 1024;
    // Unlike /proc/self/status, this is counted when it is read, and so is exact.
    std::ifstream file("/proc/self/smaps_rollup");
    for (std::string line; std::getline(file, line);) {
        if (line.starts_with(kKey)) {
            return std::stoull(line.substr(kKey.size())) * kUnit;
        }
    }
    throw std::runtime_error("cannot read this process's memory from /proc/self/smaps_rollup");
}

uint64_t unpinned_since(uint64_t before, uint64_t pinned) {
    const uint64_t now = private_bytes();
    return now - std::min(now, before + pinned);
}

uint64_t microseconds_since(tl::os::Instant start) {
    return static_cast<uint64_t>((tl::os::now() - start) / std::chrono::microseconds(1));
}

}  // namespace trunkline::tools::study
