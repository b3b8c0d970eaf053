// The peers from outside an endpoint's job: their numbers, and what is known of their coming and going.
#pragma once

#include <unordered_map>
#include <vector>

#include "core/peers/peer.hpp"
#include "core/peers/recent_incarnations.hpp"

namespace tl {

struct Guest {
    Peer* peer = nullptr;  // null while the number is free
    bool has_spoken = false;
    bool is_removed = false;
    bool is_reported_lost = false;

    bool has_met() const noexcept { return has_spoken || peer->links_tried != 0; }
};

class Guests {
public:
    // The public TL_GUESTS_MAX.
    static constexpr uint32_t kMost = 1 << 20;

    explicit Guests(uint32_t first_number) noexcept : first_number_(first_number) {}

    // Null unless a guest has that number.
    Guest* at(Rank rank) noexcept {
        const uint32_t place = number(rank) - first_number_;
        return place < by_number_.size() && by_number_[place].peer != nullptr ? &by_number_[place] : nullptr;
    }

    // By number, with an empty one for each number that is free.
    std::span<Guest> all() noexcept { return by_number_; }

    // Among those whose incarnations end so.
    template <typename Wanted>
    Peer* find(uint32_t low_half, Wanted wanted) const noexcept {
        const auto [first, last] = by_incarnation_.equal_range(low_half);
        const auto found = std::find_if(first, last, [&](const auto& each) { return wanted(*each.second); });
        return found == last ? nullptr : found->second;
    }

    // Gives the peer, which has its address, a number. Throws Error or std::bad_alloc, having done nothing.
    void add(Peer& peer);

    // It keeps its number until it is released. One that was never met is found no more, so that its endpoint
    // may become a guest anew at once.
    void mark_removed(Guest& guest) noexcept;
    void release(const Peer& peer) noexcept;

    // A guest that had been met must not come back as a new one: a late packet of it would deliver its first
    // messages again. Only the latest are remembered.
    bool was_released(uint64_t incarnation) const noexcept { return released_.contains(incarnation); }

private:
    void hide(const Peer& peer) noexcept;

    uint32_t first_number_;
    std::vector<Guest> by_number_;
    std::vector<uint32_t> free_places_;  // has room for all
    std::unordered_multimap<uint32_t, Peer*> by_incarnation_;
    RecentIncarnations released_;
};

}  // namespace tl
