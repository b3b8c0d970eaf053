// One port with all that belongs to it: its device, which holds its registrations and knows of its failure,
// and up to two carriers.
//
// A rail knows nothing of the network above it but RailListener. It reads routes, takes their frames and
// attaches its own state to them. Every other change to a route is the listener's to make.
#pragma once

#include <memory>

#include "core/base/reentrancy.hpp"
#include "core/network/carrier.hpp"
#include "core/network/rail_device.hpp"

namespace tl::network {

class RailListener {
public:
    // The route of a packet's sender, which is thereby heard from. `address` may be empty. Null, and
    // counted as a stray, if the sender is unknown or the token wrong. The route may be a lost one.
    virtual Route* identify(Rank sender, uint32_t token, Bytes address) noexcept = 0;

    // The sender of a packet that was not identified, if that is a second process under a rank that is known.
    // It should be told so.
    virtual std::optional<Address> find_restarted(uint32_t token, Bytes address) noexcept = 0;

    // A whole frame, header first, or a notice. It is not used after the call.
    virtual void receive(Bytes frame) noexcept = 0;
    virtual void on_control(Route& from, const ControlMessage& control) noexcept = 0;

    // The taken frames up to and including `last` have arrived. It may call the connected carrier's send.
    virtual void acknowledge(Route& route, Sequence last) noexcept = 0;

    // Any other sign that the peer, or its adapter, is there.
    virtual void heard_from(Route& route) noexcept = 0;

    // A sign from its process that did not pass through `identify`.
    virtual void answered(Route& route) noexcept = 0;

    // Asks for such a sign. ConnectedCarrier::resume follows it, and until then the route may become silent.
    virtual void doubt(Route& route) noexcept = 0;

    // The datagram carrier has let go of the frames that it had taken, and will take them again.
    virtual void rewind(Route& route) noexcept = 0;

    virtual void connected(Route& route) noexcept = 0;

    // The frames that the connection had taken are unsent again.
    virtual void disconnected(Route& route) noexcept = 0;

    // ConnectedCarrier::want is due after this many more frames by datagram; 0 is never.
    virtual void want_after(Route& route, uint16_t frames) noexcept = 0;

    // The peer will learn of this endpoint's end without a goodbye.
    virtual void parted(Route& route) noexcept = 0;

    // Reports the peer lost, naming both ports if it is unreachable.
    virtual void lose(Route& route, Status status, std::string_view why) noexcept = 0;

protected:
    ~RailListener() = default;
};

class Rail {
public:
    explicit Rail(std::unique_ptr<RailDevice> device) noexcept : device_(std::move(device)) {}

    // ---- Assembly, in this order.

    void report_to(RailListener& listener) noexcept { listener_ = &listener; }

    // Either may be null.
    void attach(std::unique_ptr<Carrier> datagrams, std::unique_ptr<ConnectedCarrier> connections) noexcept;

    // ---- For the carriers.

    RailListener& listener() const noexcept { return *listener_; }

    // Asks for Carrier::after_poll.
    void defer(const Carrier& carrier) noexcept {
        deferred_ |= &carrier == datagrams_.get() ? kDatagrams : kConnections;
    }

    bool has_datagrams_to(const Address& address) const noexcept;

    // ---- For the network.

    RailDevice& device() const noexcept { return *device_; }
    Carrier* datagrams() const noexcept { return datagrams_.get(); }
    ConnectedCarrier* connections() const noexcept { return connections_.get(); }

    bool can_connect_to(const Address& address) const noexcept;
    bool has_failed() const noexcept { return !device_->failure().empty(); }

    // It follows a peer's name in messages.
    std::string failure_text() const noexcept;

    // As in Link.
    bool poll() noexcept {
        const bool worked = device_->poll();
        return deferred_ == 0 ? worked : run_deferred();
    }
    void on_timer(Instant now) noexcept;
    void on_event() noexcept;
    bool arm() noexcept { return deferred_ == 0 && device_->arm(); }

private:
    static constexpr uint8_t kDatagrams = 1;
    static constexpr uint8_t kConnections = 2;

    // Returns true, as a poll that has worked.
    bool run_deferred() noexcept;

    std::unique_ptr<RailDevice> device_;  // outlives the carriers
    uint8_t deferred_ = 0;
    Phase<> in_upkeep_;
    RailListener* listener_ = nullptr;
    std::unique_ptr<Carrier> datagrams_;
    std::unique_ptr<ConnectedCarrier> connections_;
};

}  // namespace tl::network
