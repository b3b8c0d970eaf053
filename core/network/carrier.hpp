// What the network needs from below: a fabric, and up to two carriers that carry frames over it.
//
// A carrier takes a route's frames in order and tells the network when they have arrived. At the far side
// it hands each whole frame to Network::receive at least once, in any order. It calls receive, lose and the
// host's transfer_ended only from the fabric's poll, after_poll and on_timer; send, hurry, want, start and
// forget can be called from inside those three calls, and so must leave the carrier's loops valid.
#pragma once

#include "core/network/route.hpp"

namespace tl::network {

// As it stands, the connectionless kind, which is ready for any peer at once.
class Carrier {
public:
    Carrier() = default;
    Carrier(const Carrier&) = delete;
    Carrier& operator=(const Carrier&) = delete;
    virtual ~Carrier() = default;

    // The link by which it would carry frames to that endpoint, if any.
    virtual std::optional<LinkKind> kind_for(const Address& address) const noexcept = 0;

    // The route has frames for it. It takes them now or, without being told again, when it has room, for as
    // long as Route::has_frame_for holds.
    virtual void send(Route& route) noexcept = 0;

    // Something waits for the frames that it has taken to be acknowledged, this route's above all.
    virtual void hurry(Route& /*route*/) noexcept {}

    // The peer is lost. The connectionless kind only lets go of its frames, which the network then frees. A
    // connection's stay valid until it acknowledges or rewinds them, when the device has finished with them.
    virtual void forget(Route& route) noexcept = 0;

    // Comes once after Network::defer, at the end of the current poll or in the next.
    virtual void after_poll() noexcept {}

    // As Link::on_timer: it may come early, and LinkHost::wake_at must then be asked again.
    virtual void on_timer(Instant /*now*/) noexcept {}

    // Why the route's frames wait, or empty.
    virtual std::string waits_for(const Route& route) const = 0;
};

// The kind that connects first. Where it is a peer's only carrier, `send` makes it connect. It reports
// Network::connected when the route may use it, and Network::disconnected when that ends.
class ConnectedCarrier : public Carrier {
public:
    // The route has sent enough by datagram to earn a connection. Returns after how many more frames it
    // should be asked again, if the route is then still on datagrams; 0 is never.
    virtual uint16_t want(Route& route) noexcept = 0;

    virtual Started start(Route& route, const Transfer& transfer) noexcept = 0;

    virtual void on_handshake(Route& /*route*/, const ControlMessage& /*control message*/) noexcept {}

    // After the fabric's.
    virtual void on_event() noexcept {}

    // The peer is silent. Sets Route::heard later if its adapter shows that it is still there.
    virtual void probe(Route& /*route*/) noexcept {}
};

struct PinnedBlock {
    std::byte* data = nullptr;
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
};

enum class BlockUse : uint8_t { own, written_by_peer };

// The device, as far as the network itself needs it.
class RailDevice {
public:
    RailDevice() = default;
    RailDevice(const RailDevice&) = delete;
    RailDevice& operator=(const RailDevice&) = delete;
    virtual ~RailDevice() = default;

    // Why the device can do nothing more, or empty.
    virtual std::string_view failure() const noexcept = 0;

    // Whether packets can get there at all.
    virtual bool reaches(const Address& address, std::string& why_not) const = 0;

    // Memory that lasts as long as the fabric, or until it is unpinned. Empty at the pinned budget, or if the
    // device refuses.
    virtual std::optional<PinnedBlock> pin_block(size_t size, BlockUse use) noexcept = 0;
    virtual void unpin_block(const PinnedBlock& block) noexcept = 0;

    // Sends it once, without a guarantee, to the far side's Network::on_control.
    virtual void send_control(Route& route, const ControlMessage& control) noexcept = 0;

    // Whether every control message has left the device.
    virtual bool controls_sent() const noexcept = 0;

    // As in Link.
    virtual std::optional<Pin> pin(std::span<std::byte> memory, PinUse use) noexcept = 0;
    virtual void unpin(Pin pin) noexcept = 0;
    virtual bool poll() noexcept = 0;
    virtual void on_event() noexcept = 0;
    virtual bool arm() noexcept = 0;
    virtual std::string describe() const = 0;

    // The port that an address names, for an error's message: "LID 7", or a GID.
    virtual std::string port_of(const Address& address) const = 0;
};

}  // namespace tl::network
