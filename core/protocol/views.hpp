// The regions that this endpoint can reach by loads and stores: its own, and those that its neighbours share.
//
// A view is found by the whole key, which was checked when the view was made. An access asks whether the
// region still stands, so its owner need not tell anybody that it has revoked it. Views of those that no
// longer do are dropped in sweeps.
#pragma once

#include <unordered_map>

#include "core/protocol/regions.hpp"

namespace tl {

struct View {
    Key key;
    Peer* owner = nullptr;
    std::byte* data = nullptr;  // null if the region cannot be mapped
    MappedRegion mapped;
    bool was_used = false;

    // Once the owner is lost, its holder may be gone.
    bool stands() const noexcept {
        return owner->failure == Status::ok && mapped.holder->load(std::memory_order_acquire) == key.region;
    }
};

class Views {
public:
    Views(const Regions& regions, const Address& own) : regions_(regions), own_(own) {}

    // Each gives null unless the region can be reached, and stands.
    [[gnu::always_inline]] View* find(KeyBytes key) noexcept {
        View* view = latest_ != nullptr && key == latest_->key ? latest_ : search(key);
        return view != nullptr && view->data != nullptr && view->stands() ? view : nullptr;
    }

    // For a key that has been checked, and its owner, which has a link.
    View* add(const Key& key, Peer& owner) noexcept {
        return key.place != 0 || owner.link_kind == LinkKind::self ? open(key, owner) : nullptr;
    }

    // It must follow the loss of a peer.
    void sweep() noexcept;

    // The memory of an owner that has died goes on answering, so nothing else would ask after it.
    template <typename Check>
    void check_owners(Check check) noexcept {
        for (auto& [key, view] : views_) {
            if (std::exchange(view.was_used, false)) {
                check(view.owner);
            }
        }
    }

private:
    // Each is a mapping, of which Linux gives a process 65,530 by default.
    static constexpr size_t kMostViews = 8192;
    static constexpr size_t kLeastToSweep = 64;

    struct ChecksumOf {
        size_t operator()(const Key& key) const noexcept { return key.checksum; }
    };

    View* search(KeyBytes bytes) noexcept;
    View* open(const Key& key, Peer& owner) noexcept;

    View* latest_ = nullptr;
    std::unordered_map<Key, View, ChecksumOf> views_;
    size_t sweep_at_ = kLeastToSweep;
    const Regions& regions_;
    const Address& own_;
};

}  // namespace tl
