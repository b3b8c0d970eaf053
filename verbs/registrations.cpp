#include "verbs/registrations.hpp"

namespace tl::verbs {

Registrations::Registrations(const Port& port, const Settings& settings, uint64_t budget, Counters& counters,
                             const Log& log)
    : port_(port), counters_(counters), log_(log), relaxed_ordering_(settings.relaxed_ordering) {
    counters_.registration_budget = budget;
}

Registrations::~Registrations() = default;

unsigned Registrations::access_for(MemoryUse use) const noexcept {
    constexpr unsigned kWritten = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    const unsigned bulk = relaxed_ordering_ ? IBV_ACCESS_RELAXED_ORDERING : 0;
    switch (use) {
        case MemoryUse::source:
            return bulk;
        case MemoryUse::sink:
            return bulk | (port_.address().fabric == Fabric::iwarp ? kWritten : +IBV_ACCESS_LOCAL_WRITE);
        case MemoryUse::remote_chunk:
            return bulk | kWritten;
        case MemoryUse::region:
            return kWritten | IBV_ACCESS_REMOTE_READ |
                   (port_.capabilities().atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
        case MemoryUse::read_only_region:
            break;
    }
    return IBV_ACCESS_REMOTE_READ;
}

std::optional<Registration> Registrations::acquire(Bytes memory, MemoryUse use) noexcept {
    if (counters_.registered_bytes.now + memory.size() > counters_.registration_budget) {
        ++counters_.registration_budget_hits;
        return std::nullopt;
    }
    Mr mr = register_memory(port_.pd(), memory.data(), memory.size(), access_for(use));
    Entry* entry = mr ? entries_.acquire() : nullptr;
    if (entry == nullptr) {
        log_.debug("cannot register ", memory.size(), " bytes (errno ", mr.error(),
                   "), so they go in frames");
        return std::nullopt;
    }
    entry->mr = std::move(mr);
    ++counters_.registrations;
    counters_.registered_bytes.add(memory.size());
    return Registration{entry->index, entry->mr->lkey, entry->mr->rkey};
}

void Registrations::release(uint32_t handle) noexcept {
    Entry& entry = entries_[handle];
    counters_.registered_bytes.subtract(entry.mr->length);
    entry.mr = {};
    entries_.release(entry);
}

}  // namespace tl::verbs
