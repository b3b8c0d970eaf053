#include "srq/address_handles.hpp"

namespace tl::srq {

verbs::Ah AddressHandles::make(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept {
    verbs::Ah handle;
    const int error = neighbours_.attempt(far, [&] {
        handle = port_.make_ah(far, own_qp, far_qp);
        return handle.error();
    });
    return error == 0 ? std::move(handle) : verbs::Ah::failure(error);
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
