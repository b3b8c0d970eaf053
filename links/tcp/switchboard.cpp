// Who gets a connection, who gives one up, and what follows from its end.
#include "links/tcp/switchboard.hpp"

namespace tl::tcp {
namespace {

using network::ConnectionPolicy;
using Stage = TcpConnection::Stage;

constexpr network::ConnectionRules kTcpRules{.tick = Agenda::kTick,
                                             .idle_turn = 4,
                                             .busy_turn = 40,
                                             .idle_go_first = true,
                                             .most_rest_doublings = 6,
                                             .rests_vary = true};

// In ticks.
constexpr uint32_t kLongestHold = 100;     // of a call: the answer is its caller's only sign of life
constexpr uint32_t kTimeToAnswer = 200;    // after which a call may be evicted
constexpr uint32_t kTimeToConnect = 700;   // after which the kernel would repeat its SYN too rarely
constexpr uint32_t kTimeToLeave = 60;      // since the last word from the far side
constexpr uint32_t kWaitOfControls = 100;  // before a control message takes another peer's connection
constexpr uint32_t kTimeOfShortage = 200;

// Calls to silent peers may take one place of the budget in this many.
constexpr size_t kPlacesPerSilentCall = 4;

bool has_traffic(const Party& party) noexcept {
    const Route& route = *party.route;
    return party.wants_transfer || (route.carrier != nullptr && route.has_frame_for(route.carrier));
}

bool needs_connection(const Party& party) noexcept {
    const bool asks = !party.said_goodbye && (has_traffic(party) || !party.controls.empty());
    return party.connection == nullptr && !party.route->lost && (party.call || asks);
}

}  // namespace

std::string tcp_error_text(int error) noexcept {
    switch (error) {
        case ESHUTDOWN:
            return try_concat("the far side has closed it");
        case Duplex::kNonsense:
            return try_concat("the far side has sent nonsense");
        case Duplex::kRefusedPiece:
            return try_concat("a transfer was refused");
        default:
            return error_text(error);
    }
}

Switchboard::Switchboard(LinkHost& host, network::Rail& rail, Agenda& agenda, os::TcpSocket listener,
                         uint64_t secret)
    : host_(host),
      listener_(rail.listener()),
      agenda_(agenda),
      counters_(host.counters()),
      budget_(host.budgets().tcp),
      full_budget_(budget_),
      lobby_(host, std::move(listener), secret,
             [this](os::TcpSocket socket, const CallerHello& hello) { on_call(std::move(socket), hello); }),
      policy_(kTcpRules) {
    if (!sockets_.add(lobby_.descriptor(), nullptr, false)) {
        os::throw_errno("epoll_ctl");
    }
    host_.wakers().add(sockets_.descriptor());
}

Switchboard::~Switchboard() {
    host_.wakers().remove(sockets_.descriptor());
}

void Switchboard::enqueue(Party& party) noexcept {
    if (needs_connection(party) && (!party.queued || party.call)) {
        party.waits_since = party.call ? party.waits_since : policy_.tick();
        policy_.enqueue(party);
        queue_has_changed_ = true;
        agenda_.ask_for_turn();
        agenda_.ticker().start();
    }
}

bool Switchboard::settle() noexcept {
    const bool has_freed = !policy_.take_settled().empty();
    if (has_freed) {
        lobby_.resume();
    }
    if (lobby_.is_paused()) {
        agenda_.ticker().start();
    }
    const bool serves = std::exchange(queue_has_changed_, false) || (has_freed && policy_.anyone_waits());
    if (serves) {
        serve_queue();
    }
    return has_freed || serves;
}

size_t Switchboard::calls_left_for_the_silent() noexcept {
    size_t left = std::max<size_t>(budget_ / kPlacesPerSilentCall, 1);
    policy_.for_each_open<TcpConnection>([&](const TcpConnection& each) {
        left -= left != 0 && each.stage != Stage::open && each.route().is_silent() ? 1 : 0;
    });
    return left;
}

void Switchboard::serve_queue() noexcept {
    size_t needed = 0;
    size_t calls_left = calls_left_for_the_silent();
    policy_.serve([&](network::Applicant& applicant) {
        auto& party = static_cast<Party&>(applicant);
        const uint32_t waited = policy_.tick() - party.waits_since;
        if (party.call && waited >= kLongestHold) {
            turn_away(party, Admittance::busy);
        }
        if (!needs_connection(party) || (party.wait_ticks != 0 && !party.call)) {
            return needs_connection(party);
        }
        const bool is_rationed = party.route->is_silent() && !party.call;
        const bool has_waited = waited >= kWaitOfControls;
        const bool may_evict =
            is_rationed ? has_waited && calls_left != 0 : party.call || has_traffic(party) || has_waited;
        if (counters_.tcp_connections.now < budget_) {
            connect(party);
        } else if (may_evict) {
            ++needed;
        }
        calls_left -= is_rationed && calls_left != 0 ? 1 : 0;
        return needs_connection(party);
    });
    if (needed != 0) {
        make_room(needed);
    }
}

void Switchboard::make_room(size_t needed) noexcept {
    if (policy_.all_await_answers()) {
        policy_.serve([this](network::Applicant& each) {
            turn_away(static_cast<Party&>(each), Admittance::busy);
            return true;
        });
    }
    while (auto* victim = static_cast<TcpConnection*>(policy_.next_to_go(needed))) {
        ++counters_.evictions;
        ++counters_.tcp_budget_hits;
        if (victim->stage != Stage::open || victim->route().is_silent()) {
            end(*victim, TcpConnection::kDismissed);
        } else {
            begin_leaving(*victim);
        }
    }
}

void Switchboard::begin_leaving(TcpConnection& connection) noexcept {
    connection.leaving = true;
    policy_.restart_clock(connection);
    agenda_.give_work(connection);
    agenda_.ticker().start();
}

// `spare` descriptors are to be freed for the lobby.
void Switchboard::on_shortage(size_t spare) noexcept {
    budget_ = std::min(budget_, std::max<uint64_t>(counters_.tcp_connections.now, spare + 1) - spare);
    shortage_ticks_ = kTimeOfShortage;
    agenda_.ticker().start();
    if (!std::exchange(has_warned_of_shortage_, true)) {
        host_.log().warn("this process is out of descriptors or memory for sockets at ",
                         counters_.tcp_connections.now,
                         " TCP connections, so peers take turns; raise `ulimit -n`");
    }
    if (spare != 0) {
        make_room(spare);
    }
}

void Switchboard::end(TcpConnection& connection, int error) noexcept {
    if (connection.error == 0) {
        connection.error = error;
        agenda_.give_work(connection);
    }
}

void Switchboard::close(TcpConnection& connection) noexcept {
    Party& party = connection.party;
    Route& route = connection.route();
    const bool had_traffic = !connection.is_drained();
    sockets_.remove(connection.socket.descriptor());
    if (route.lost && !had_traffic) {
        connection.socket = {};  // its last words are still delivered
    } else {
        connection.socket.reset();
    }
    policy_.close(connection);
    counters_.tcp_connections.subtract();
    party.connection = nullptr;
    if (connection.stage != Stage::open) {
        on_failed_call(party, connection.error);
    } else {
        host_.log().debug("the TCP connection with ", route.address(),
                          " ends: ", tcp_error_text(connection.error));
        party.controls = std::vector<network::ControlMessage>();
        connection.duplex.interrupt_pieces();
        listener_.disconnected(route);
        if (connection.error != TcpConnection::kDismissed && !connection.leaving) {
            on_break(party, connection.error, had_traffic);
        }
    }
    if (party.said_goodbye) {
        listener_.parted(route);
    }
    enqueue(party);
}

// A connection that has only stood still is liveness's to judge: the peer may be stopped.
void Switchboard::on_break(Party& party, int error, bool had_traffic) noexcept {
    party.was_broken = true;
    counters_.strays_dropped += error == Duplex::kNonsense ? 1 : 0;
    if (had_traffic && error != ETIMEDOUT && error != Duplex::kRefusedPiece) {
        count_failure(party, error);
        policy_.rest_after_failure(party);
    }
}

void Switchboard::rest(Party& party) noexcept {
    ConnectionPolicy::count_setback(party);
    policy_.rest_after_setback(party, os::random_word());
    agenda_.ticker().start();
}

void Switchboard::count_failure(Party& party, int error) noexcept {
    if (ConnectionPolicy::count_failure(party)) {
        party.failures = 0;
        party.controls.clear();
        party.wants_transfer = false;
        listener_.lose(*party.route, Status::unreachable,
                       try_concat("cannot be reached over TCP: ", ConnectionPolicy::kMostFailures,
                                  " connections in a row have failed (", tcp_error_text(error),
                                  "). Check TRUNKLINE_TCP_INTERFACES and the firewall"));
    }
}

void Switchboard::hold_peers() noexcept {
    for (const Party& party : parties_) {
        if (party.is_listed() || party.call) {
            party.route->peer->hold();
        }
    }
    policy_.for_each_unburied<TcpConnection>([](const TcpConnection& each) { each.route().peer->hold(); });
}

bool Switchboard::tick() noexcept {
    policy_.advance();
    policy_.run_timers([](const network::Applicant& each, bool /*is_due*/) { return each.wait_ticks != 0; });
    lobby_.resume();
    if (lobby_.is_paused()) {
        on_shortage(1);
    } else if (shortage_ticks_ != 0 && --shortage_ticks_ == 0) {
        budget_ = full_budget_;
    }
    bool goes_on = policy_.anyone_waits() || policy_.has_timers() || shortage_ticks_ != 0;
    policy_.for_each_open<TcpConnection>([&](TcpConnection& each) { goes_on = tick(each) || goes_on; });
    if (policy_.anyone_waits()) {
        queue_has_changed_ = true;
        agenda_.ask_for_turn();
    }
    return goes_on;
}

// Returns whether it needs the next tick too.
bool Switchboard::tick(TcpConnection& connection) noexcept {
    const uint32_t age = policy_.age_of(connection);
    connection.is_overdue = age >= kTimeToAnswer;
    if (connection.stage == Stage::connecting && age >= kTimeToConnect) {
        end(connection, ETIMEDOUT);
    } else if (connection.leaving && age >= kTimeToLeave) {
        end(connection, TcpConnection::kDismissed);
    }
    return connection.stage == Stage::connecting || connection.leaving;
}

}  // namespace tl::tcp
