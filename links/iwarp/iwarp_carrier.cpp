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
    : rail_(rail),
      counters_(adapter.host().counters()),
      policy_(CmSwitchboard::kRules),
      poster_(adapter, rail, *this, policy_),
      pool_(adapter, *this),
      switchboard_(adapter, rail, *this, policy_, poster_, pool_) {
    adapter.set_control_channel(std::make_unique<NoteChannel>(*this));
}

std::optional<LinkKind> IwarpCarrier::kind_for(const Address& address) const noexcept {
    return address.links.has(LinkKind::rc) ? std::optional(LinkKind::rc) : std::nullopt;
}

void IwarpCarrier::send(Route& route) noexcept {
    Partner* partner = switchboard_.partner_of(route);
    if (partner == nullptr) {
        return;
    }
    if (partner->connection == nullptr) {
        switchboard_.enqueue(*partner);
    } else if (!partner->connection->has_work) {
        const os::PipeSignalGuard guard;
        poster_.post_frames(*partner->connection);  // else a note may be due, and must get the next credit
    }
}

Started IwarpCarrier::start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept {
    Partner* partner = switchboard_.partner_of(route);
    if (partner == nullptr) {
        return Started::unavailable;
    }
    CmConnection* connection = partner->connection;
    partner->wants_transfer = connection == nullptr || !connection->takes_work();
    if (partner->wants_transfer) {
        switchboard_.enqueue(*partner);
        return Started::later;
    }
    policy_.touch(*connection);
    const os::PipeSignalGuard guard;
    return poster_.queue().start(*connection->lane, {route, keys}, transfer);
}

bool IwarpCarrier::has_transfers(const Route& route) const noexcept {
    const Partner* partner = Partner::of(route);
    return partner != nullptr && partner->connection != nullptr && partner->connection->lane->transfers != 0;
}

void IwarpCarrier::withdraw(Route& route) noexcept {
    if (route.in_flight() || has_transfers(route)) {
        poster_.end(*Partner::of(route)->connection, "its path is given up");
    }
}

void IwarpCarrier::hurry(Route& route) noexcept {
    const Partner* partner = Partner::of(route);
    CmConnection* connection = partner == nullptr ? nullptr : partner->connection;
    if (connection != nullptr && route.in_flight() && !connection->has_asked && !connection->wants_answer) {
        connection->wants_answer = true;
        poster_.give_work(*connection);
    }
}

void IwarpCarrier::relinquish(Route& route) noexcept {
    rail_.listener().doubt(route);
    const Partner* partner = Partner::of(route);
    if (partner != nullptr && partner->connection != nullptr && route.is_silent()) {
        poster_.end(*partner->connection, "the far side is silent, and others lack retransmit buffers");
    }
}

void IwarpCarrier::forget(Route& route) noexcept {
    if (Partner* partner = Partner::of(route)) {
        const os::PipeSignalGuard guard;
        partner->request = {};
        partner->controls = std::vector<ShortControl>();
        if (partner->connection != nullptr) {
            poster_.give_work(*partner->connection);
        }
    }
}

// Only a question is worth a connection. A peer that misses a goodbye finds that nobody listens any more.
void IwarpCarrier::send_control(Route& route, const network::ControlMessage& control) noexcept {
    Partner* partner = route.lost ? nullptr : switchboard_.partner_of(route);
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
        poster_.give_work(*partner->connection);
    } else {
        switchboard_.enqueue(*partner);
    }
}

void IwarpCarrier::CreditedPool::complete(const ibv_wc& completion) noexcept {
    if (completion.status == IBV_WC_SUCCESS) [[likely]] {
        carrier_.arrived(completion.qp_num, contents(completion));
    }
    give_back(completion);
}

void IwarpCarrier::arrived(uint32_t qp_number, Bytes message) noexcept {
    CmConnection* const known = switchboard_.find(qp_number);
    if (known == nullptr) {
        ++counters_.strays_dropped;
        return;
    }
    CmConnection& connection = *known;
    const std::optional<Note> note = read_prefix<Note>(message);
    const bool is_note = note && note->mark == kAnyRank;
    if (!connection.credits.count_arrival(!is_note) || (is_note && !connection.credits.on_note(*note))) {
        ++counters_.strays_dropped;
        poster_.end(connection, "the far side ignores its credits");
        return;
    }
    if (connection.stage == Stage::accepting) {
        switchboard_.open(connection);
    }
    if (is_note) {
        on_note(connection, *note);
    } else {
        policy_.touch(connection);
        switchboard_.ticker().start();
        rail_.listener().receive(message);
    }
    if (connection.credits.far_side_runs_low()) {
        connection.owes_note = true;
        poster_.give_work(connection);
    }
}

// Frames are acknowledged by their count on this connection, not by their sequence. A replayed one may have
// arrived long ago, and yet its slot must stay until the device has read it again.
void IwarpCarrier::on_note(CmConnection& connection, const Note& note) noexcept {
    Route& route = connection.route();
    poster_.give_work(connection);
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

void IwarpCarrier::after_poll() noexcept {
    const os::PipeSignalGuard guard;

    if (std::exchange(has_events_, false)) {
        switchboard_.read_events();
    }
    switchboard_.count_buffers();
    while (CmConnection* connection = poster_.take_work()) {
        serve(*connection);
    }
    switchboard_.serve_queue();
}

void IwarpCarrier::serve(CmConnection& connection) noexcept {
    if (connection.stage == Stage::closing || (connection.stage == Stage::requesting && !connection.ended)) {
        return;
    }
    if (connection.far_side_leaves && !std::exchange(connection.leaving, true)) {
        policy_.restart_clock(connection);
        switchboard_.ticker().start();
    }
    if (connection.ended || connection.route().lost ||
        (connection.far_side_leaves && connection.is_drained())) {
        switchboard_.stop(connection);
    } else if (connection.stage == Stage::open) {
        poster_.post_notes(connection);
        poster_.post_frames(connection);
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
