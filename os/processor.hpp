// Which processor this is, and what follows from that for an adapter's writes.
#pragma once

namespace tl::os {

// The numbers are those of /proc/cpuinfo, and are known only for AMD's.
struct Processor {
    bool is_amd = false;
    unsigned family = 0;
    unsigned model = 0;
};

Processor own_processor() noexcept;

// Whether strictly ordered PCIe writes cost it bandwidth. The models are those for which UCX says so.
bool prefers_relaxed_ordering(const Processor& processor) noexcept;

}  // namespace tl::os
