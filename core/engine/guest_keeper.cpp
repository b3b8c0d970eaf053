#include "core/engine/guest_keeper.hpp"

namespace tl {
namespace {

constexpr Duration kTimeForLastFrames = std::chrono::seconds(2);

// A sweep takes time in proportion to all peers and operations, so it serves many guests at once.
constexpr Duration kTimeBetweenSweeps = std::chrono::milliseconds(50);

constexpr size_t kChecksPerRound = 256;

}  // namespace

Status GuestKeeper::insert(Bytes address_or_name, Rank& rank) noexcept {
    try {
        Peer& peer = peers_.admit_address_or_name(address_or_name);
        Guest* guest = peers_.guests().at(peer.rank);
        if (guest != nullptr && guest->is_removed) {
            return error_.set(Status::peer_gone, "insert_peer: ", peer.address, " has been removed");
        }
        rank = peer.rank;
        return Status::ok;
    } catch (const Error& error) {
        return error_.set(error.status(), "insert_peer: ", error.what());
    } catch (const std::bad_alloc&) {
        return error_.out_of_memory("insert_peer");
    }
}

Peer& GuestKeeper::introduce(Bytes address) {
    const size_t known = peers_.contacted().size();
    Peer& peer = peers_.admit_address(address);
    if (Guest* guest = peers_.guests().at(peer.rank)) {
        guest->has_spoken = true;
        if (peers_.contacted().size() != known && !tell(peer)) {
            peers_.lose_for_memory(peer);
        }
    }
    return peer;
}

// False if memory is exhausted.
bool GuestKeeper::tell(const Peer& peer) noexcept {
    Operation* news =
        watcher_ ? operations_.begin(Operation::Kind::news, *watcher_, {peer.rank}, {}) : nullptr;
    if (news != nullptr) {
        operations_.fail(*news, peer.failure);
        has_news_ = true;
    }
    return news != nullptr || !watcher_;
}

void GuestKeeper::on_lost(const Peer& peer) noexcept {
    Guest* guest = peers_.guests().at(peer.rank);
    if (guest != nullptr && !guest->is_removed && !guest->is_reported_lost && watcher_) {
        guest->is_reported_lost = tell(peer);
    }
}

void GuestKeeper::check_some(const std::function<void(Peer*)>& check) noexcept {
    const size_t count = watcher_ ? peers_.guests().all().size() : 0;
    for (size_t left = std::min(count, kChecksPerRound); left != 0; --left) {
        const Guest guest = peers_.guests().all()[next_to_check_++ % count];
        if (guest.peer == nullptr || guest.is_removed) {
            continue;
        }
        if (guest.peer->failure == Status::ok && guest.has_met()) {
            check(guest.peer);
        } else if (guest.peer->failure != Status::ok && !peers_.any_unswept()) {
            on_lost(*guest.peer);  // there was no memory to tell of it, or nobody to tell
        }
    }
}

Status GuestKeeper::remove(Rank rank) noexcept {
    Guest* guest = peers_.guests().at(rank);
    if (guest == nullptr || guest->is_removed) {
        return error_.set(Status::bad_argument, "remove_peer: no guest has the number ", number(rank));
    }
    const Instant now = host_.now();
    if (!try_append(leavers_, Leaver{guest->peer, now + kTimeForLastFrames})) {
        return error_.out_of_memory("remove_peer");
    }
    peers_.guests().mark_removed(*guest);
    dismiss_if_due(leavers_.back(), now);
    next_sweep_ = std::min(next_sweep_, now + kTimeBetweenSweeps);
    host_.wake_at(next_sweep_);
    return Status::ok;
}

void GuestKeeper::dismiss_if_due(const Leaver& leaver, Instant now) noexcept {
    Peer& peer = *leaver.peer;
    if (peer.failure == Status::ok && (now >= leaver.patience_ends || !parts_.is_owed_frames(peer))) {
        peers_.lose(peer, Status::cancelled, "has been removed");
    }
}

void GuestKeeper::sweep(Instant now) noexcept {
    if (!peers_.any_unswept()) {
        for (const Leaver& leaver : leavers_) {
            leaver.peer->is_going = leaver.peer->failure != Status::ok;
        }
        parts_.hold_peers();
    }
    // Dropping a message may have lost a peer, for want of memory.
    for (const Leaver& leaver : leavers_) {
        leaver.peer->is_going = leaver.peer->is_going && !peers_.any_unswept();
    }
    if (std::erase_if(leavers_, [](const Leaver& leaver) { return leaver.peer->is_going; }) != 0) {
        parts_.drop_peers();
        peers_.drop_peers();
    }
    for (const Leaver& leaver : leavers_) {
        dismiss_if_due(leaver, now);
    }
}

void GuestKeeper::on_timer(Instant now) noexcept {
    if (now >= next_sweep_) {
        sweep(now);
        next_sweep_ = leavers_.empty() ? os::kNever : now + kTimeBetweenSweeps;
    }
    host_.wake_at(next_sweep_);
}

}  // namespace tl
