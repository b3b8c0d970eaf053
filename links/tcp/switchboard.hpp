// Makes and ends the connections, as the connection policy decides.
//
// There are never more than the budget allows; other peers wait their turn. A call that finds no room is held
// for a while, and then told to come again. When two calls cross, that of the endpoint which precedes the
// other wins. Ending a connection loses nothing, since frames are replayed until the peer has acknowledged
// them.
#pragma once

#include "core/base/roster.hpp"
#include "links/tcp/agenda.hpp"
#include "links/tcp/lobby.hpp"

namespace tl::tcp {

class Switchboard {
public:
    // Throws std::system_error.
    Switchboard(LinkHost& host, network::Rail& rail, Agenda& agenda, os::TcpSocket listener, uint64_t secret);
    Switchboard(const Switchboard&) = delete;
    Switchboard& operator=(const Switchboard&) = delete;
    ~Switchboard();

    // Its members are the connections, and with a null cookie the lobby.
    const os::SocketSet& sockets() const noexcept { return sockets_; }
    Lobby& lobby() noexcept { return lobby_; }
    const Lobby& lobby() const noexcept { return lobby_; }
    network::ConnectionPolicy& policy() noexcept { return policy_; }

    // Made if it is new. Null if memory is exhausted.
    Party* party_of(Route& route) noexcept { return network::state_for(route, parties_); }

    // Finds it a connection in time, if it needs one.
    void enqueue(Party& party) noexcept;

    // The socket of a connection that is not open yet is ready.
    void advance_call(TcpConnection& connection) noexcept;

    void turn_away(Party& party, Admittance admittance) noexcept;
    void begin_leaving(TcpConnection& connection) noexcept;

    // The first only takes note, and gives the connection work. The second gives back its frames and pieces.
    void end(TcpConnection& connection, int error) noexcept;
    void close(TcpConnection& connection) noexcept;

    // Destroys the closed connections, which must have no work, and gives their places to those who wait.
    // Returns whether it has done anything.
    bool settle() noexcept;

    // As in Link.
    void hold_peers() noexcept;
    void drop_peers() noexcept { policy_.drop_peers(parties_); }

    // Returns whether it needs the next one too.
    bool tick() noexcept;

private:
    // handshake.cpp
    void on_call(os::TcpSocket socket, const CallerHello& hello) noexcept;
    void connect(Party& party) noexcept;
    TcpConnection* add_connection(Party& party, os::TcpSocket socket, bool is_own_call) noexcept;
    void send_hello(TcpConnection& connection) noexcept;
    void read_answer(TcpConnection& connection) noexcept;
    void open(TcpConnection& connection) noexcept;
    void on_failed_call(Party& party, int error) noexcept;

    // switchboard.cpp
    void serve_queue() noexcept;
    size_t calls_left_for_the_silent() noexcept;
    void make_room(size_t needed) noexcept;
    void on_shortage(size_t spare) noexcept;
    void on_break(Party& party, int error, bool had_traffic) noexcept;
    void rest(Party& party) noexcept;
    void count_failure(Party& party, int error) noexcept;
    bool tick(TcpConnection& connection) noexcept;

    LinkHost& host_;
    network::RailListener& listener_;
    Agenda& agenda_;
    Counters& counters_;
    uint64_t& budget_;  // lower than `full_budget_` for a while after descriptors have run out
    uint64_t full_budget_;
    uint32_t shortage_ticks_ = 0;
    size_t held_calls_ = 0;
    bool queue_has_changed_ = false;
    bool has_warned_of_shortage_ = false;
    os::SocketSet sockets_;
    Lobby lobby_;
    Roster<Party> parties_;
    network::ConnectionPolicy policy_;
};

std::string tcp_error_text(int error) noexcept;

}  // namespace tl::tcp
