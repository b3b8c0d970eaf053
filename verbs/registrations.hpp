// Registers the caller's memory for transfers, within a budget. Failure is routine: the data then goes in
// frames. It counts registrations, registered_bytes and registration_budget(_hits).
#pragma once

#include "core/counters.hpp"
#include "core/slab.hpp"
#include "verbs/port.hpp"

namespace tl::verbs {

enum class MemoryUse : uint8_t {
    source,            // of an RDMA write; may be read-only memory
    sink,              // of an RDMA read
    remote_chunk,      // written once by a peer; its key may stay valid after release
    region,            // read, written and used for atomics by peers; its key dies in release
    read_only_region,  // likewise, but only read
};

struct Registration {
    uint32_t handle = 0;  // never 0
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
};

class Registrations {
public:
    Registrations(const Port& port, const Settings& settings, uint64_t budget, Counters& counters,
                  const Log& log);
    Registrations(const Registrations&) = delete;
    Registrations& operator=(const Registrations&) = delete;
    ~Registrations();

    // Peers address the memory by its virtual address. Empty at the budget, or if the device refuses.
    std::optional<Registration> acquire(Bytes memory, MemoryUse use) noexcept;

    // Once for each acquire, when the device has finished with the memory.
    void release(uint32_t handle) noexcept;

    // Drops what is only cached, for when the device refuses the library memory of its own. Returns whether
    // there was any.
    bool shed() noexcept { return false; }

private:
    struct Entry : Slot {
        Mr mr;
    };

    unsigned access_for(MemoryUse use) const noexcept;

    const Port& port_;
    Counters& counters_;
    const Log& log_;
    bool relaxed_ordering_;
    Slab<Entry> entries_;
};

}  // namespace tl::verbs
