#include "core/protocol/views.hpp"

namespace tl {

View* Views::search(KeyBytes bytes) noexcept {
    const Key key = bytes.read();
    if (key.place == 0 && key.owner != own_.key_owner()) {
        return nullptr;
    }
    const auto found = views_.find(key);
    latest_ = found == views_.end() ? nullptr : &found->second;
    return latest_;
}

View* Views::open(const Key& key, Peer& owner) noexcept {
    if (views_.size() >= sweep_at_) {
        sweep();
    }
    if (views_.size() >= kMostViews || views_.contains(key)) {
        return nullptr;
    }
    View view{.key = key, .owner = &owner};
    if (owner.link_kind == LinkKind::self) {
        view.mapped.holder = regions_.holder_of(key);
        view.data = regions_.locate(key.region, key.secret(), 0, 0, false);
    } else {
        view.mapped = owner.link->map(owner, key.place, key.terms());
        view.data = view.mapped.mapping.data();
    }
    if (view.mapped.holder == nullptr) {
        return nullptr;
    }
    try {
        views_.emplace(key, std::move(view));
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
    return find(KeyBytes(&key));
}

void Views::sweep() noexcept {
    latest_ = nullptr;
    std::erase_if(views_, [](const auto& each) { return !each.second.stands(); });
    sweep_at_ = std::max(kLeastToSweep, 2 * views_.size());
}

}  // namespace tl
