// From a call, this side's or the peer's, to an open connection or to what its failure proves.
#include "links/tcp/switchboard.hpp"

namespace tl::tcp {
namespace {

constexpr size_t kMostHeldCalls = 64;

// What a short frame can wait behind in the kernel, beside the bytes that are on their way.
constexpr size_t kMostUnsent = size_t{2} * kLongestPiece;

// After an outage, a new connection works long before the kernel would retransmit on the old one.
constexpr Duration kPatience = std::chrono::seconds(15);

// Errors of a call that the peer has answered, and of one that something else has.
constexpr int kBusyCallee = EBUSY;
constexpr int kWrongCallee = EBADMSG;

bool is_shortage(int error) noexcept {
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS || error == ENOSPC;
}

bool has_no_way(int error) noexcept {
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EAFNOSUPPORT || error == EADDRNOTAVAIL ||
           error == EACCES || error == EPERM || error == EINVAL;
}

}  // namespace

void Switchboard::on_call(os::TcpSocket socket, const CallerHello& hello) noexcept {
    if (socket.has_hung_up()) {
        return;  // an abandoned call must not displace a later connection
    }
    Route* route =
        listener_.identify({hello.sender, hello.token, {kTcpRail, kTcpRail}, 0, 0, hello.address_bytes()});
    if (route == nullptr) {
        if (const auto refused = listener_.find_refused(hello.token, hello.address_bytes())) {
            answer(socket, admittance_for(refused->why), hello.token);
        }
        return;
    }
    Party* party = route->lost ? nullptr : party_of(*route);
    TcpConnection* own = party == nullptr ? nullptr : party->connection;
    const bool own_call_wins = own != nullptr && own->stage == TcpConnection::Stage::calling &&
                               own->error == 0 && host_.own_address().precedes(route->address());
    if (party == nullptr || own_call_wins || (held_calls_ == kMostHeldCalls && !party->call)) {
        answer(socket, route->lost ? Admittance::forsaken : Admittance::busy, hello.token);
        return;
    }
    held_calls_ += party->call ? 0 : 1;
    party->call = std::move(socket);
    party->waits_since = policy_.tick();
    if (own != nullptr) {
        end(*own, TcpConnection::kDismissed);
    }
    enqueue(*party);
}

void Switchboard::turn_away(Party& party, Admittance admittance) noexcept {
    if (party.call) {
        answer(std::exchange(party.call, {}), admittance, party.route->token);
        --held_calls_;
    }
}

void Switchboard::connect(Party& party) noexcept {
    const Route& route = *party.route;
    const bool is_own_call = !party.call;
    held_calls_ -= is_own_call ? 0 : 1;
    os::TcpSocket socket = is_own_call
                               ? os::TcpSocket::connect(route.address().site->ip, route.address().tcp_port)
                               : std::move(party.call);
    TcpConnection* connection = socket ? add_connection(party, std::move(socket), is_own_call) : nullptr;
    if (connection == nullptr) {
        on_failed_call(party, errno);
    } else if (is_own_call) {
        send_hello(*connection);
    } else if (!connection->socket.has_hung_up() &&
               answer(connection->socket, Admittance::welcome, route.token)) {
        open(*connection);
    } else {
        end(*connection, ECONNRESET);
    }
}

// Null, with errno, if there is no memory for it.
TcpConnection* Switchboard::add_connection(Party& party, os::TcpSocket socket, bool is_own_call) noexcept {
    try {
        auto made = std::make_unique<TcpConnection>(party, host_, listener_);
        TcpConnection* connection = made.get();
        policy_.open(std::move(made));
        if (!sockets_.add(socket.descriptor(), connection, is_own_call)) {
            policy_.close(*connection);
            return nullptr;
        }
        socket.tune(kMostUnsent, kPatience);
        connection->socket = std::move(socket);
        party.connection = connection;
        counters_.tcp_connections.add();
        return connection;
    } catch (const std::bad_alloc&) {
        errno = ENOMEM;
        return nullptr;
    }
}

void Switchboard::advance_call(TcpConnection& connection) noexcept {
    if (connection.stage == TcpConnection::Stage::connecting) {
        send_hello(connection);
    } else {
        read_answer(connection);
    }
}

// The socket takes nothing while it connects, and then gives the reason if that has failed.
void Switchboard::send_hello(TcpConnection& connection) noexcept {
    const Route& route = connection.route();
    const PackedAddress own = pack(host_.own_address());
    CallerHello hello{.address_length = own.length,
                      .secret = route.address().tcp_secret,
                      .sender = route.own_name,
                      .token = route.token};
    std::ranges::copy(own.bytes(), hello.address.begin());
    const os::Moved moved = connection.socket.send(bytes_of(hello));
    if (moved.bytes == sizeof hello) {
        connection.stage = TcpConnection::Stage::calling;
        sockets_.change(connection.socket.descriptor(), &connection, false);
    } else if (moved.bytes != 0 || moved.error != 0) {
        end(connection, moved.error != 0 ? moved.error : ENOBUFS);
    }
}

void Switchboard::read_answer(TcpConnection& connection) noexcept {
    Route& route = connection.route();
    const os::Moved moved = connection.socket.receive(connection.answer.missing());
    connection.answer.add(moved.bytes);
    const CalleeAnswer* whole = connection.answer.whole();
    if (connection.answer.is_junk() ||
        (whole != nullptr && (whole->token != route.token || whole->admittance >= Admittance::stranger))) {
        end(connection, kWrongCallee);
    } else if (whole == nullptr) {
        if (moved.error != 0) {
            end(connection, moved.error);
        }
    } else if (whole->admittance == Admittance::welcome) {
        open(connection);
    } else {
        end(connection, kBusyCallee);
        listener_.answered(route);
        if (whole->admittance != Admittance::busy) {
            const auto why = static_cast<uint8_t>(static_cast<uint32_t>(whole->admittance) -
                                                  static_cast<uint32_t>(Admittance::forsaken));
            listener_.on_control(route, {.kind = network::ControlKind::forsaken, .weight = why});
        }
    }
}

void Switchboard::open(TcpConnection& connection) noexcept {
    Party& party = connection.party;
    Route& route = connection.route();
    connection.stage = TcpConnection::Stage::open;
    policy_.restart_clock(connection);
    policy_.touch(connection);
    party.setbacks = 0;
    party.wait_ticks = 0;
    ++counters_.connections;
    counters_.reconnects += std::exchange(party.was_broken, false) ? 1 : 0;
    host_.log().debug("connected to ", route.address(), " over TCP");
    agenda_.give_work(connection);
    listener_.answered(route);
    listener_.connected(route);
    if (std::exchange(party.wants_transfer, false)) {
        host_.try_again(*route.peer);
    }
}

// A host refuses a connection only if nobody listens: with a full backlog it is silent, or resets one that it
// has accepted. Silence, and a hello that was dropped, are tried again for as long as liveness allows.
void Switchboard::on_failed_call(Party& party, int error) noexcept {
    Route& route = *party.route;
    host_.log().debug("a call to ", route.address(), " over TCP has failed: ", tcp_error_text(error));
    rest(party);
    if (is_shortage(error)) {
        on_shortage(0);
    } else if (has_no_way(error) && !route.knows_us) {
        count_failure(party, error);
    } else if (error == ECONNREFUSED || error == kWrongCallee) {
        party.controls.clear();
        party.wants_transfer = false;
        const Route& main = route.main();
        if (network::reports_end_of(main, host_.own_address())) {
            listener_.lose(
                route, Status::peer_gone,
                try_concat("has closed or died: ", error == ECONNREFUSED ? "nobody" : "somebody else",
                           " listens on its TCP port ", route.address().tcp_port,
                           main.knows_us ? "" : " (unless a firewall stands in the way)"));
        }
    }
}

}  // namespace tl::tcp
