// The whole network as one Link: each peer's frames arrive exactly once and in order, whichever carriers
// carry them and however often those break.
//
// A frame is retained until its carrier acknowledges it, and is replayed if that gives up. A cold peer's
// frames go by datagram; a busy one earns a connection, and changes over once nothing is in flight.
#pragma once

#include <memory>

#include "core/base/roster.hpp"
#include "core/network/borrowed_buffers.hpp"
#include "core/network/early_frames.hpp"
#include "core/network/lent_buffers.hpp"
#include "core/network/liveness.hpp"
#include "core/network/parting.hpp"
#include "core/network/retransmit_buffers.hpp"

namespace tl::network {

// A peer asks for a connection after this many frames by datagram.
inline constexpr uint16_t kFramesToEarn = 16;

class Network final : public Link {
public:
    // It lends at most `eager_buffers`, and borrows as many.
    Network(LinkHost& host, std::unique_ptr<RailDevice> fabric, const RetransmitSizes& retransmit,
            uint32_t eager_buffers, const LinkTraits& traits);
    ~Network() override;

    // Either may be null. They are destroyed before the routes and the fabric.
    void attach(std::unique_ptr<Carrier> datagrams, std::unique_ptr<ConnectedCarrier> connections) noexcept;

    // ---- For the carriers and the fabric.

    LinkHost& host() const noexcept { return host_; }
    RailDevice& fabric() const noexcept { return *fabric_; }
    Roster<Route>& routes() noexcept { return routes_; }

    // Made if it is new. Null only when memory is exhausted.
    Route* route_to(Peer& peer) noexcept;

    // The route of a packet's sender, which is thereby heard from. `address` may be empty. Null, and
    // counted as a stray, if the sender is unknown or the token wrong. The route may be a lost one.
    Route* identify(Rank sender, uint32_t token, Bytes address) noexcept;

    // A whole frame, header first, or a notice. It is not used after the call.
    void receive(Bytes frame) noexcept;

    void on_control(Route& from, const ControlMessage& control) noexcept;

    // The taken frames up to and including `last` have arrived. It may call the connected carrier's send.
    void acknowledge(Route& route, Sequence last) noexcept;

    // The carrier that took the route's frames has no more use for them: they are unsent again.
    void rewind(Route& route) noexcept;

    void connected(Route& route) noexcept;
    void disconnected(Route& route) noexcept;  // rewinds what the connection had taken
    bool has_datagrams_to(const Route& route) const noexcept;

    // Asks for Carrier::after_poll.
    void defer(const Carrier& link) noexcept {
        deferred_ |= &link == datagrams_.get() ? kDatagrams : kConnections;
    }

    // Reports the peer lost, naming both ports if it is unreachable.
    void lose(Route& route, Status status, std::string_view why) noexcept;

    ConnectedCarrier* connections() const noexcept { return connections_.get(); }
    void hurry(Route& route) noexcept;

    // ---- Link.

    bool reach(Peer& peer, std::string& why_not) override;
    std::byte* reserve(Peer& peer, size_t length) noexcept override;
    void commit(Peer& peer, size_t length) noexcept override;
    bool send_short(Peer& peer, uint32_t head, uint64_t rest, Bytes payload) noexcept override;
    Started start(Peer& peer, const Transfer& transfer) noexcept override;
    std::optional<Pin> pin(const Peer* peer, std::span<std::byte> memory, PinUse use) noexcept override;
    void unpin(Pin pin) noexcept override;
    bool poll() noexcept override;
    void on_timer(Instant now) noexcept override;
    void on_event() noexcept override;
    bool arm() noexcept override;
    void check(Peer& peer, Instant now) noexcept override;
    void forget(Peer& peer) noexcept override;
    bool close() noexcept override;
    std::string waits_for(const Peer& peer) const override;
    std::string describe() const override;

private:
    static constexpr uint8_t kDatagrams = 1;
    static constexpr uint8_t kConnections = 2;

    std::byte* reserve_slowly(Route& route, size_t size_class) noexcept;
    void retain_and_send(Route& route, Frame& frame, size_t length) noexcept;
    void let_go(Route& route, Frame& frame) noexcept;
    void commit_slowly(Route& route) noexcept;
    void receive_slowly(Bytes frame) noexcept;
    void receive_by_notice(const Notice& notice) noexcept;
    void deliver_early_frames(Route& route) noexcept;
    void run_deferred() noexcept;
    void carry_by(Route& route, Carrier& link) noexcept;
    void drop_unsent(Route& route) noexcept;
    bool has_failed() const noexcept { return !fabric_->failure().empty(); }
    void lose_all_if_failed() noexcept;
    std::string failure_text() const;
    bool can_connect_to(const Address& address) const noexcept;

    LinkHost& host_;
    std::span<Peer* const> peers_;
    std::unique_ptr<RailDevice> fabric_;
    uint8_t deferred_ = 0;
    bool closing_ = false;
    Rank own_rank_{};
    RetransmitBuffers buffers_;
    Roster<Route> routes_;
    EarlyFrames early_;
    BorrowedBuffers borrowed_;
    LentBuffers lent_;
    Liveness liveness_;
    Parting parting_;
    std::unique_ptr<Carrier> datagrams_;
    std::unique_ptr<ConnectedCarrier> connections_;
};

}  // namespace tl::network
