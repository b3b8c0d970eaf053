// The sending side of the handshakes of trunks and RC pairs. A request is repeated until it is answered, and
// the receiver acts only on a peer's latest epoch, so any control message may be lost, doubled or late.
#pragma once

#include "srq/connections/context.hpp"
#include "srq/neighbours.hpp"

namespace tl::srq {

class Handshaker {
public:
    explicit Handshaker(ConnectionContext& context)
        : context_(context), neighbours_([&context] { return context.host.now(); }) {}

    // Makes it a member of the connection. Without memory for that, it goes on wanting.
    void start_asking(Member& member, Connection& connection) noexcept;

    // Its request has had no answer within the RTO.
    void ask_again(Member& member) noexcept;

    // False if the device refuses.
    bool connect(Connection& connection, const Member& member, const QueuePairEnd& far) noexcept;

    // Returns false if the connection is of no use: the device refuses the path, or it leads elsewhere.
    bool on_accept(Member& member, const ControlMessage& accept) noexcept;

    // Tells the peer that this side's `end` is gone. repeat_release is due each tick while `released` is set.
    void release(Member& member, const QueuePairEnd& end, bool cut_off = false) noexcept;
    void repeat_release(Member& member) noexcept;

    // `connection` is the one that leads to the peer now, if any.
    void on_leave(Member& member, Connection* connection, const ControlMessage& leave) noexcept;

private:
    void ask(Member& member) noexcept;
    void ask_anew(Member& member) noexcept;
    void wait(Member& member, uint32_t ticks) noexcept;

    ConnectionContext& context_;
    NeighbourBackOff neighbours_;
};

}  // namespace tl::srq
