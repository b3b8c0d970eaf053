// Frames, notes and transfers on connections that exist.
#include "links/iwarp/iwarp_carrier.hpp"

#include "os/pipe_signal.hpp"

namespace tl::iwarp {
namespace {

using network::ControlKind;

// Control messages may be lost, so more are dropped.
constexpr size_t kMostControls = 8;

}  // namespace

class IwarpCarrier::NoteChannel final : public srq::ControlChannel {
public:
    explicit NoteChannel(IwarpCarrier& carrier) : carrier_(carrier) {}

    void send_control(Route& route, const network::ControlMessage& control) noexcept override {
        carrier_.send_control(route, control);
    }

    // A lost farewell costs nothing, since the end of the connection says as much.
    bool controls_sent() const noexcept override { return true; }

    void on_event() noexcept override {
        carrier_.has_events_ = true;
        carrier_.rail_.defer(carrier_);
    }

private:
    IwarpCarrier& carrier_;
};

IwarpCarrier::IwarpCarrier(srq::Adapter& adapter, network::Rail& rail)
    : adapter_(adapter),
      rail_(rail),
      host_(adapter.host()),
      counters_(host_.counters()),
      budget_(host_, host_.budgets().qp, adapter.share().qp),
      queue_(adapter, *this),
      pool_(adapter, *this),
      channel_(adapter.port()),
      ticker_(host_, kRules.tick),
      policy_(kRules) {
    if (const int error = pool_.open(); error != 0) {
        verbs::throw_refusal("the receive pool", error);
    }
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
    if (!has_room()) {
        throw Error(Status::device, concat("iWARP needs ", kFirstCredits, " receive buffers, but ",
                                           adapter.port().name(), " gives ", pool_.buffers()));
    }
    adapter.set_control_channel(std::make_unique<NoteChannel>(*this));
    host_.wakers().add(channel_.descriptor());
}

// Requests are refused first: their senders may be closing too, and wait for the answer.
IwarpCarrier::~IwarpCarrier() {
    const os::PipeSignalGuard guard;
    host_.wakers().remove(channel_.descriptor());
    channel_.stop_listening();
    for (Partner& partner : partners_) {
        partner.request = {};
    }
    policy_.destroy_all();
}

std::optional<LinkKind> IwarpCarrier::kind_for(const Address& address) const noexcept {
    return address.links.has(LinkKind::rc) ? std::optional(LinkKind::rc) : std::nullopt;
}

void IwarpCarrier::send(Route& route) noexcept {
    Partner* partner = partner_of(route);
    if (partner == nullptr) {
        return;
    }
    if (partner->connection == nullptr) {
        enqueue(*partner);
    } else if (!partner->connection->has_work) {
        const os::PipeSignalGuard guard;
        post_frames(*partner->connection);  // else a note may be due, and must get the next credit
    }
}

Started IwarpCarrier::start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept {
    Partner* partner = partner_of(route);
    if (partner == nullptr) {
        return Started::unavailable;
    }
    CmConnection* connection = partner->connection;
    partner->wants_transfer = connection == nullptr || !connection->takes_work();
    if (partner->wants_transfer) {
        enqueue(*partner);
        return Started::later;
    }
    policy_.touch(*connection);
    const os::PipeSignalGuard guard;
    return queue_.start(*connection->lane, {route, keys}, transfer);
}

bool IwarpCarrier::has_transfers(const Route& route) const noexcept {
    const Partner* partner = Partner::of(route);
    return partner != nullptr && partner->connection != nullptr && partner->connection->lane->transfers != 0;
}

void IwarpCarrier::withdraw(Route& route) noexcept {
    if (route.in_flight() || has_transfers(route)) {
        end(*Partner::of(route)->connection, "its path is given up");
    }
}

void IwarpCarrier::hurry(Route& route) noexcept {
    const Partner* partner = Partner::of(route);
    CmConnection* connection = partner == nullptr ? nullptr : partner->connection;
    if (connection != nullptr && route.in_flight() && !connection->has_asked && !connection->wants_answer) {
        connection->wants_answer = true;
        give_work(*connection);
    }
}

void IwarpCarrier::relinquish(Route& route) noexcept {
    rail_.listener().doubt(route);
    const Partner* partner = Partner::of(route);
    if (partner != nullptr && partner->connection != nullptr && route.is_silent()) {
        end(*partner->connection, "the far side is silent, and others lack retransmit buffers");
    }
}

void IwarpCarrier::forget(Route& route) noexcept {
    if (Partner* partner = Partner::of(route)) {
        const os::PipeSignalGuard guard;
        partner->request = {};
        partner->controls = std::vector<ShortControl>();
        if (partner->connection != nullptr) {
            give_work(*partner->connection);
        }
    }
}

void IwarpCarrier::hold_peers() noexcept {
    for (const Partner& partner : partners_) {
        if (partner.is_listed() || partner.request) {
            partner.route->peer->hold();
        }
    }
    policy_.for_each_unburied<CmConnection>([](const CmConnection& each) { each.route().peer->hold(); });
}

// Only a question is worth a connection. A peer that misses a goodbye finds that nobody listens any more.
void IwarpCarrier::send_control(Route& route, const network::ControlMessage& control) noexcept {
    Partner* partner = route.lost ? nullptr : partner_of(route);
    if (partner == nullptr) {
        return;
    }
    const bool is_open = partner->connection != nullptr && partner->connection->stage == Stage::open;
    if (control.kind == ControlKind::goodbye) {
        partner->said_goodbye = true;
        if (!is_open) {
            rail_.listener().parted(route);
        }
    }
    if (!is_open && control.kind != ControlKind::keepalive && control.kind != ControlKind::inquiry) {
        return;
    }
    const ShortControl brief = ShortControl::of(control);
    const bool is_wanted =
        partner->controls.size() < kMostControls && std::ranges::count(partner->controls, brief) == 0;
    if (is_wanted && !try_append(partner->controls, brief)) {
        return;
    }
    if (is_open) {
        give_work(*partner->connection);
    } else {
        enqueue(*partner);
    }
}

void IwarpCarrier::CreditedPool::complete(const ibv_wc& completion) noexcept {
    if (completion.status == IBV_WC_SUCCESS) [[likely]] {
        carrier_.arrived(completion.qp_num, contents(completion));
    }
    give_back(completion);
}

void IwarpCarrier::arrived(uint32_t qp_number, Bytes message) noexcept {
    const auto known = connections_.find(qp_number);
    if (known == connections_.end()) {
        ++counters_.strays_dropped;
        return;
    }
    CmConnection& connection = *known->second;
    const std::optional<Note> note = read_prefix<Note>(message);
    const bool is_note = note && note->mark == kAnyRank;
    if (!connection.credits.count_arrival(!is_note) || (is_note && !connection.credits.on_note(*note))) {
        ++counters_.strays_dropped;
        end(connection, "the far side ignores its credits");
        return;
    }
    if (connection.stage == Stage::accepting) {
        open(connection);
    }
    if (is_note) {
        on_note(connection, *note);
    } else {
        policy_.touch(connection);
        ticker_.start();
        rail_.listener().receive(message);
    }
    if (connection.credits.far_side_runs_low()) {
        connection.owes_note = true;
        give_work(connection);
    }
}

// Frames are acknowledged by their count on this connection, not by their sequence. A replayed one may have
// arrived long ago, and yet its slot must stay until the device has read it again.
void IwarpCarrier::on_note(CmConnection& connection, const Note& note) noexcept {
    Route& route = connection.route();
    give_work(connection);
    rail_.listener().answered(route);
    if (std::exchange(connection.frames_acknowledged, note.frames) != note.frames) {
        connection.partner.failures = 0;
        rail_.listener().acknowledge(
            route, network::Sequence{static_cast<uint32_t>(connection.first_frame) + note.frames - 1});
    }
    connection.owes_note = connection.owes_note || (note.flags & Note::kAnswerNow) != 0;
    connection.far_side_leaves = connection.far_side_leaves || (note.flags & Note::kLeaving) != 0;
    connection.far_side_has_backlog = (note.flags & Note::kBacklog) != 0;
    if (const auto control = note.control.in_full(); control && (note.flags & Note::kHasControl) != 0) {
        rail_.listener().on_control(route, *control);
    }
}

void IwarpCarrier::give_work(CmConnection& connection) noexcept {
    if (!std::exchange(connection.has_work, true)) {
        work_.push_back(&connection);
        rail_.defer(*this);
    }
}

void IwarpCarrier::after_poll() noexcept {
    const os::PipeSignalGuard guard;

    if (std::exchange(has_events_, false)) {
        read_events();
    }
    promises_.set_buffers(pool_.buffers() - pool_.most_unposted());
    while (!work_.empty()) {
        CmConnection& connection = *work_.back();
        work_.pop_back();
        connection.has_work = false;
        serve(connection);
    }
    if (std::exchange(queue_has_changed_, false)) {
        serve_queue();
    }
}

void IwarpCarrier::serve(CmConnection& connection) noexcept {
    if (connection.stage == Stage::closing || (connection.stage == Stage::requesting && !connection.ended)) {
        return;
    }
    if (connection.far_side_leaves && !std::exchange(connection.leaving, true)) {
        policy_.restart_clock(connection);
        ticker_.start();
    }
    if (connection.ended || connection.route().lost ||
        (connection.far_side_leaves && connection.is_drained())) {
        stop(connection);
    } else if (connection.stage == Stage::open) {
        post_notes(connection);
        post_frames(connection);
    }
}

void IwarpCarrier::post_notes(CmConnection& connection) noexcept {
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

void IwarpCarrier::post_frames(CmConnection& connection) noexcept {
    Route& route = connection.route();
    while (connection.takes_work() && route.has_frame_for(this) && connection.credits.may_send_frame() &&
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

bool IwarpCarrier::has_slot(const CmConnection& connection) noexcept {
    starved_ = starved_ || queue_.full();
    return queue_.has_room_for_frame(*connection.lane);
}

void IwarpCarrier::lane_moved(srq::Lane& lane) noexcept {
    give_work(*static_cast<CmConnection*>(lane.owner));
    if (std::exchange(starved_, false)) {
        for (const auto& [number, connection] : connections_) {
            give_work(*connection);
        }
    }
}

void IwarpCarrier::lane_failed(srq::Lane& lane, Route* /*culprit*/, const char* cause) noexcept {
    end(*static_cast<CmConnection*>(lane.owner), cause);
}

void IwarpCarrier::end(CmConnection& connection, std::string_view why) noexcept {
    if (!std::exchange(connection.ended, true)) {
        host_.log().debug("the connection with ", connection.route().address(), " ends: ", why);
        give_work(connection);
    }
}

std::string IwarpCarrier::waits_for(const Route& route) const {
    const Partner* partner = Partner::of(route);
    if (partner == nullptr || partner->connection == nullptr) {
        const bool waits = partner != nullptr && partner->queued;
        return waits ? "its turn for a connection (TRUNKLINE_QP_BUDGET, TRUNKLINE_PINNED_BUDGET)" : "";
    }
    if (partner->connection->stage != Stage::open) {
        return "a handshake";
    }
    if (route.unsent != nullptr) {
        return "a receive buffer";
    }
    return route.in_flight() ? "an acknowledgement" : "";
}

}  // namespace tl::iwarp
