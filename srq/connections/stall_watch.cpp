#include "srq/connections/stall_watch.hpp"

namespace tl::srq {
namespace {

using Stage = Member::Stage;

constexpr uint32_t kStallTicks = 10;
constexpr uint32_t kMostStallDoublings = 8;

// It cannot be replayed. No frame is ever ahead of it, so it waits only for the fabric, which gives up by
// itself.
bool awaits_atomic(const Lane& lane) noexcept {
    return lane.any_request([](const Lane::Request& request) {
        return request.kind == Lane::Request::Kind::atomic && !request.route->lost;
    });
}

}  // namespace

bool StallWatch::has_stalled(Connection& connection) noexcept {
    Lane& lane = *connection.lane;
    const bool has_moved = std::exchange(connection.head_at_tick, lane.head) != lane.head;
    if (has_moved || lane.in_flight() == 0) {
        connection.stalled_ticks = 0;
        connection.turned_away = false;
        return false;
    }
    queue_.retire(lane);
    bulk_stalls_ = queue_.transfers_done() == transfers_done_at_stall_ ? bulk_stalls_ : 0;
    uint32_t doublings = lane.bulk == 0 ? 0 : bulk_stalls_;
    for (const Member* member : connection.members) {
        doublings = std::max<uint32_t>(doublings, member->stage == Stage::joined ? member->stalls : 0);
    }
    const uint32_t limit = kStallTicks << doublings;
    if (++connection.stalled_ticks <= limit || !holds_others_up(connection) || awaits_atomic(lane)) {
        return false;
    }
    count_stall(connection);
    return true;
}

void StallWatch::count_stall(Connection& connection) noexcept {
    for (Member* member : connection.members) {
        member->stalls += member->stage == Stage::joined && member->stalls < kMostStallDoublings ? 1 : 0;
    }
    if (connection.lane->bulk != 0) {
        bulk_stalls_ = std::min(bulk_stalls_ + 1, kMostStallDoublings);
        transfers_done_at_stall_ = queue_.transfers_done();
    }
}

bool StallWatch::holds_others_up(const Connection& connection) const noexcept {
    const Route* first = connection.lane->at(connection.lane->head).route;
    const auto has_other_frames = [&](const Member* each) {
        return each->route != first && each->stage == Stage::joined && each->route->has_frame_for(&carrier_);
    };
    return connection.draining || queue_.full() || first->lost ||
           (first->is_silent() && queue_.half_full()) || connection.turned_away ||
           connection.lane->any_request(
               [&](const Lane::Request& request) { return request.route != first; }) ||
           std::ranges::any_of(connection.members, has_other_frames);
}

}  // namespace tl::srq
