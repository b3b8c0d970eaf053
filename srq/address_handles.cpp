#include "srq/address_handles.hpp"

#include <cstring>

namespace tl::srq {

size_t AddressHandles::Hash::operator()(const verbs::PortAddress& address) const noexcept {
    // Ports of one fabric differ in the GID's second half, or in their LID.
    uint64_t interface = 0;
    std::memcpy(&interface, address.gid.data() + sizeof interface, sizeof interface);
    return interface ^ address.lid;
}

verbs::Ah AddressHandles::make(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept {
    constexpr int kRestPerTimeSpent = 30;
    const Instant start = clock_();
    std::erase_if(refusals_, [&](const auto& entry) { return entry.second.until <= start; });
    if (const auto refusal = refusals_.find(far); refusal != refusals_.end()) {
        return verbs::Ah::failure(refusal->second.error);
    }
    verbs::Ah handle = port_.make_ah(far, own_qp, far_qp);
    if (!handle) {
        try {
            refusals_[far] = {handle.error(), start + kRestPerTimeSpent * (clock_() - start)};
        } catch (const std::bad_alloc&) {
            return handle;  // it is tried again sooner
        }
    }
    return handle;
}

ibv_ah* AddressHandles::find(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept {
    if (const auto known = index_.find(far); known != index_.end()) {
        entries_.splice(entries_.begin(), entries_, known->second);
        return entries_.front().handle.get();
    }
    if (entries_.size() == kCapacity) {
        index_.erase(entries_.back().far);
        entries_.pop_back();
    }
    verbs::Ah handle = make(far, own_qp, far_qp);
    if (!handle) {
        errno = handle.error();
        return nullptr;
    }
    try {
        std::list<Entry> made;
        made.push_back({far, std::move(handle)});
        index_.emplace(far, made.begin());
        entries_.splice(entries_.begin(), made);
    } catch (const std::bad_alloc&) {
        errno = ENOMEM;
        return nullptr;
    }
    return entries_.front().handle.get();
}

}  // namespace tl::srq
