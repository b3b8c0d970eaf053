#include "links/shm/room_watch.hpp"

namespace tl::shm {
namespace {

// How often neighbours that have no room are asked after.
constexpr Duration kSuspectEvery = std::chrono::milliseconds(250);

// One that has made no room between two such looks is silent.
constexpr uint8_t kLooksUntilSilent = 2;

bool has_room(Neighbour& to) noexcept {
    if (!to.writer.open()) {
        return to.segment().rounds.load() != to.refused_in_round;
    }
    to.writer.refresh();
    return to.writer.fits(to.refused_length);
}

// Returns whether the request is new.
bool ask_for_room(const Neighbour& to) noexcept {
    Segment& segment = to.segment();
    if (segment.waiting_for_room.has(to.id_there) && segment.room_wanted.load()) {
        return false;
    }
    segment.waiting_for_room.set(to.id_there);
    segment.room_wanted.store(true);
    return true;
}

}  // namespace

// Also drops those that the host has stopped waiting for.
template <typename Condition>
void RoomWatch::drop_blocked_if(Condition condition) noexcept {
    using Stage = Neighbour::Stage;
    std::erase_if(blocked_, [&](const Peer* peer) {
        Neighbour* to = neighbour_of(*peer);
        if (to == nullptr) {
            return true;
        }
        if (to->stage != Stage::bypassed && to->stage != Stage::parted && !condition(*to)) {
            return false;
        }
        to->blocked = false;
        to->looks_without_room = 0;
        recall_to_host(*to);
        return true;
    });
}

void RoomWatch::recall_to_host(Neighbour& to) noexcept {
    if (std::exchange(to.set_aside, false)) {
        host_.try_again(*to.peer);
    }
}

void RoomWatch::block(Neighbour& to, size_t length) noexcept {
    to.refused_length = static_cast<uint32_t>(length);
    // Without memory for the list, the timer alone wakes the host to ask again.
    to.blocked = to.blocked || try_append(blocked_, to.peer);
    if (suspect_at_ == os::kNever) {
        suspect_at_ = host_.now() + kSuspectEvery;
        host_.wake_at(suspect_at_);
    }
}

RoomWatch::Asked RoomWatch::ask_all() noexcept {
    Asked asked;
    drop_blocked_if([&](Neighbour& to) {
        asked.is_any_new |= to.attached() && ask_for_room(to);
        const bool has = to.attached() && has_room(to);
        asked.any_has_room |= has;
        return has;
    });
    return asked;
}

// Its bell announces room. Should that cross with the request, the next look finds the room.
bool RoomWatch::sets_aside(Neighbour& to) noexcept {
    if (!to.blocked || !to.attached() || to.looks_without_room < kLooksUntilSilent) {
        return false;
    }
    ask_for_room(to);
    to.set_aside = !has_room(to);
    return to.set_aside;
}

std::string RoomWatch::waits_for(Neighbour& to) {
    if (!to.blocked) {
        return {};
    }
    if (!to.attached()) {
        return "a handshake";
    }
    return has_room(to) ? "" : "room in its shared memory";
}

void RoomWatch::on_bell() noexcept {
    drop_blocked_if([](Neighbour& to) { return to.set_aside && has_room(to); });
}

void RoomWatch::on_timer(Instant now) noexcept {
    if (suspect_at_ <= now) {
        drop_blocked_if([this](Neighbour& to) {
            if (to.attached() && has_room(to)) {
                return true;
            }
            to.looks_without_room += to.looks_without_room < kLooksUntilSilent ? 1 : 0;
            patrol_.suspect(to);
            recall_to_host(to);
            return false;
        });
        suspect_at_ = blocked_.empty() ? os::kNever : now + kSuspectEvery;
    }
    if (suspect_at_ != os::kNever) {
        host_.wake_at(suspect_at_);
    }
}

void RoomWatch::drop_peers() noexcept {
    std::erase_if(blocked_, [](const Peer* peer) { return peer->is_going; });
}

}  // namespace tl::shm
