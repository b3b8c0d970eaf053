#include "core/peers/guests.hpp"

#include "core/base/text.hpp"

namespace tl {

void Guests::add(Peer& peer) {
    if (free_places_.empty()) {
        if (by_number_.size() == kMost) {
            throw Error(Status::no_resource,
                        concat("an endpoint has at most ", kMost, " guests; remove some"));
        }
        released_.make_room();
        by_number_.reserve(std::bit_ceil(by_number_.size() + 1));
        free_places_.reserve(by_number_.capacity());
        free_places_.push_back(static_cast<uint32_t>(by_number_.size()));
        by_number_.emplace_back();
    }
    by_incarnation_.emplace(static_cast<uint32_t>(peer.address.incarnation), &peer);
    by_number_[free_places_.back()] = {&peer};
    peer.rank = Rank{first_number_ + free_places_.back()};
    free_places_.pop_back();
}

void Guests::hide(const Peer& peer) noexcept {
    const auto [first, last] = by_incarnation_.equal_range(static_cast<uint32_t>(peer.address.incarnation));
    const auto found = std::find_if(first, last, [&](const auto& each) { return each.second == &peer; });
    if (found != last) {
        by_incarnation_.erase(found);
    }
}

void Guests::mark_removed(Guest& guest) noexcept {
    guest.is_removed = true;
    if (!guest.has_met()) {
        // No link has anything of it, and none must mistake its successor for it.
        hide(*guest.peer);
        guest.peer->address.links = {};
    }
}

void Guests::release(const Peer& peer) noexcept {
    Guest& guest = *at(peer.rank);
    if (guest.has_met()) {
        released_.add(peer.address.incarnation);
    }
    hide(peer);
    guest = {};
    free_places_.push_back(number(peer.rank) - first_number_);
}

}  // namespace tl
