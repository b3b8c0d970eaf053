#include "links/iwarp/credit_poster.hpp"

namespace tl::iwarp {

CreditPoster::CreditPoster(srq::Adapter& adapter, network::Rail& rail, const network::Carrier& carrier,
                           network::ConnectionPolicy& policy)
    : host_(adapter.host()), rail_(rail), carrier_(carrier), policy_(policy), queue_(adapter, *this) {
    if (queue_.shape().inline_size < sizeof(Note)) {
        // They take the part of the pinned budget that datagrams have elsewhere.
        const uint32_t count = adapter.sizes().requests;
        const auto block = adapter.pin_block(count * sizeof(Note), network::BlockUse::own);
        if (!block) {
            verbs::throw_refusal("the buffers for notes", ENOMEM);
        }
        note_slots_.emplace(*block, count);
        adapter.set_own_frame_key(block->local_key);
    }
}

void CreditPoster::give_work(CmConnection& connection) noexcept {
    if (!std::exchange(connection.has_work, true)) {
        work_.push_back(&connection);
        rail_.defer(carrier_);
    }
}

void CreditPoster::give_work_to_all() noexcept {
    policy_.for_each_open<CmConnection>([this](CmConnection& each) { give_work(each); });
}

CmConnection* CreditPoster::take_work() noexcept {
    if (work_.empty()) {
        return nullptr;
    }
    CmConnection* connection = work_.back();
    work_.pop_back();
    connection->has_work = false;
    return connection;
}

void CreditPoster::end(CmConnection& connection, std::string_view why) noexcept {
    if (!std::exchange(connection.ended, true)) {
        host_.log().debug("the connection with ", connection.route().address(), " ends: ", why);
        give_work(connection);
    }
}

void CreditPoster::post_notes(CmConnection& connection) noexcept {
    std::vector<ShortControl>& controls = connection.partner.controls;
    const bool is_quiet = connection.leaving && connection.is_drained();
    const bool awaits_answer = connection.wants_answer || (connection.leaving && !connection.has_asked);
    bool asks = awaits_answer && connection.route().in_flight();
    connection.wants_answer = asks;
    const bool has_backlog = connection.route().unsent != nullptr;
    connection.owes_note = connection.owes_note || (connection.told_of_backlog && !has_backlog);
    while ((connection.owes_note || asks || !controls.empty() || (is_quiet && !connection.told_of_leaving)) &&
           connection.credits.may_send_note() && has_slot(connection)) {
        Note note = connection.credits.write_note();
        note.flags = (asks ? Note::kAnswerNow : 0) | (is_quiet ? Note::kLeaving : 0) |
                     (has_backlog ? Note::kBacklog : 0);
        if (!controls.empty()) {
            note.flags |= Note::kHasControl;
            note.control = controls.front();
            controls.erase(controls.begin());
        }
        connection.has_asked = std::exchange(asks, false) || connection.has_asked;
        connection.wants_answer = false;
        connection.owes_note = false;
        connection.told_of_leaving = is_quiet;
        connection.told_of_backlog = has_backlog;
        connection.credits.spend();
        const network::Frame message =
            note_slots_ ? note_slots_->hold(*connection.lane, note)
                        : network::Frame{.data = reinterpret_cast<std::byte*>(&note), .length = sizeof note};
        queue_.post_frame(*connection.lane, connection.route(), message, 0);
    }
}

void CreditPoster::post_frames(CmConnection& connection) noexcept {
    Route& route = connection.route();
    while (connection.takes_work() && route.has_frame_for(&carrier_) && connection.credits.may_send_frame() &&
           has_slot(connection)) {
        connection.credits.spend();
        connection.has_asked = false;
        policy_.touch(connection);
        if (!route.in_flight()) {
            connection.first_frame = network::Sequence{static_cast<uint32_t>(route.unsent->sequence) -
                                                       connection.frames_acknowledged};
        }
        queue_.post_frame(*connection.lane, route, route.take(), 0);
    }
}

bool CreditPoster::has_slot(const CmConnection& connection) noexcept {
    starved_ = starved_ || queue_.full();
    return queue_.has_room_for_frame(*connection.lane);
}

void CreditPoster::lane_moved(srq::Lane& lane) noexcept {
    give_work(*static_cast<CmConnection*>(lane.owner));
    if (std::exchange(starved_, false)) {
        give_work_to_all();
    }
}

void CreditPoster::lane_failed(srq::Lane& lane, Route* /*culprit*/, const char* cause) noexcept {
    end(*static_cast<CmConnection*>(lane.owner), cause);
}

}  // namespace tl::iwarp
