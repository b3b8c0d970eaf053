// The whole network as one Link: each peer's frames arrive exactly once and in order, whichever carriers
// carry them and however often those break.
//
// A frame is retained until its carrier acknowledges it, and is replayed if that gives up. A cold peer's
// frames go by datagram; a busy one earns a connection, and changes over once nothing is in flight. Short
// frames that find a backlog are bundled.
//
// The network keeps what does not depend on a port: sequence numbers, retained frames, pins and liveness. All
// else is a rail's.
#pragma once

#include <memory>

#include "core/network/borrowed_buffers.hpp"
#include "core/network/early_frames.hpp"
#include "core/network/failover.hpp"
#include "core/network/lent_buffers.hpp"
#include "core/network/liveness.hpp"
#include "core/network/parting.hpp"
#include "core/network/rail_keeper.hpp"
#include "core/network/router.hpp"
#include "core/network/sender_check.hpp"
#include "core/network/spill.hpp"
#include "core/network/striping.hpp"

namespace tl::network {

struct NetworkPlan {
    RetransmitSizes retransmit;
    LinkTraits traits;

    // The most that it lends, and as many to borrow. With any, it may have one port, and no peer changes its
    // path.
    uint32_t eager_buffers = 0;

    RailOpener reopen;  // may be empty
};

class Network final : public Link, public RailListener {
public:
    // It keeps the ports in `own` true from then on. Throws Error.
    Network(LinkHost& host, Address& own, NetworkPlan plan);
    ~Network() override;

    // With its carriers attached. There must be one before any other call. Throws Error.
    void add_rail(std::unique_ptr<Rail> rail);

    // ---- For its parts.

    LinkHost& host() const noexcept { return host_; }
    Roster<Route>& routes() noexcept { return routes_.all(); }
    RouteTable& route_table() noexcept { return routes_; }
    Rails& rails() noexcept { return rails_; }
    Rail& rail_of(const Route& route) const noexcept { return rails_.of(route); }
    Router& router() noexcept { return router_; }
    Pins& pins() noexcept { return pins_; }
    Liveness& liveness() noexcept { return liveness_; }
    Failover& failover() noexcept { return failover_; }
    const RailKeeper& keeper() const noexcept { return keeper_; }

    void send_control(Route& route, ControlMessage control) const noexcept;
    bool controls_sent() const noexcept;

    // Frees the frames of a lost route that no carrier has taken.
    void drop_unsent(Route& route) noexcept;

    // Reports the peer lost, naming both ports if it is unreachable.
    void lose_peer(Route& main, Status status, std::string_view why) noexcept;

    // ---- RailListener.

    Route* identify(const Origin& origin) noexcept override { return senders_.identify(origin); }
    std::byte* locate(const Route& from, uint32_t key, uint64_t address, uint64_t length,
                      bool writes) noexcept override {
        return pins_.locate(*from.peer, key, address, length, writes);
    }
    void on_dormancy() noexcept override { rails_.chain(); }
    std::optional<Refused> find_refused(uint32_t token, Bytes address) noexcept override {
        return senders_.find_refused(token, address);
    }
    void receive(Bytes frame) noexcept override;
    void on_control(Route& from, const ControlMessage& control) noexcept override;
    void acknowledge(Route& route, Sequence last) noexcept override;
    void heard_from(Route& route) noexcept override { route.carries = true; }
    void answered(Route& route) noexcept override;
    void doubt(Route& route) noexcept override { liveness_.doubt(route); }
    void rewind(Route& route) noexcept override;
    void connected(Route& route) noexcept override { router_.connected(route); }
    void disconnected(Route& route) noexcept override { router_.disconnected(route); }
    void want_after(Route& route, uint16_t frames) noexcept override { route.cold_frames = frames; }
    void parted(Route& route) noexcept override { route.main().parted = true; }
    void lose(Route& route, Status status, std::string_view why) noexcept override;

    // ---- Link.

    bool reach(Peer& peer, std::string& why_not) override;
    std::byte* reserve(Peer& peer, size_t length) noexcept override;
    void commit(Peer& peer, size_t length) noexcept override;
    bool send_short(Peer& peer, uint32_t head, uint64_t rest, Bytes payload) noexcept override;
    Started start(Peer& peer, Transfer& transfer) noexcept override;
    void retract(Peer& peer, Bytes frame) noexcept override;
    PinOutlook outlook(Bytes memory, PinUse use) noexcept override;
    std::optional<Pin> pin(const Peer* peer, std::span<std::byte> memory, PinUse use) noexcept override;
    void unpin(Pin pin) noexcept override { pins_.close(pins_.at(pin)); }
    bool runs_atomics_on(const RemoteKeys& keys) const noexcept override;
    bool poll() noexcept override { return rails_.poll(); }
    void on_timer(Instant now) noexcept override;
    void on_event() noexcept override;
    bool arm() noexcept override;
    void check(Peer& peer, Instant now) noexcept override;
    bool sets_aside(Peer& peer) noexcept override;
    void forget(Peer& peer) noexcept override;
    void hold_peers() noexcept override;
    void drop_peers() noexcept override;
    bool close() noexcept override;
    std::string waits_for(const Peer& peer) const override;
    std::string describe() const override;

private:
    void resume(Route& route) noexcept;
    std::byte* reserve_slowly(Route& route, size_t size_class) noexcept;
    std::byte* reserve_in_bundle(Route& route, size_t length, size_t size_class) noexcept;
    void commit_to_bundle(Route& route, size_t length) noexcept;
    void retain(Route& route, Frame& frame, size_t length) noexcept;
    void retain_and_send(Route& route, Frame& frame, size_t length) noexcept;
    void let_go(Route& route, Frame& frame) noexcept;
    void commit_slowly(Route& route) noexcept;
    void receive_slowly(Bytes frame) noexcept;
    void receive_by_notice(const Notice& notice) noexcept;
    void deliver_early_frames(Route& route) noexcept;

    LinkHost& host_;
    std::span<Peer* const> peers_;
    RouteTable routes_;
    FrameMemory memory_;
    Rails rails_;  // destroyed before those two
    bool closing_ = false;
    Frame* reserved_bundle_ = nullptr;  // between reserve and commit
    RetransmitBuffers buffers_;
    Spill spill_;
    EarlyFrames early_;
    BorrowedBuffers borrowed_;
    LentBuffers lent_;
    Liveness liveness_;
    Parting parting_;
    Pins pins_;
    Striping striping_;
    Failover failover_;
    RailKeeper keeper_;
    Router router_;
    SenderCheck senders_;
};

}  // namespace tl::network
