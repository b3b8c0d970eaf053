// A peer's way from wanting a connection to asking for it: its turn at the budget, and what follows a denial
// or a failure. A peer that can use datagrams never waits; one that insists does. Only one that has just
// answered may evict a connection.
#pragma once

#include "srq/connections/connection_table.hpp"
#include "srq/connections/handshaker.hpp"

namespace tl::srq {

class Admission {
public:
    Admission(ConnectionContext& context, ConnectionTable& table, Handshaker& handshaker)
        : context_(context), table_(table), handshaker_(handshaker) {}

    void start_wanting(Member& member) noexcept;

    // Serves those that wait, and evicts a connection for them if it must.
    void serve_queue() noexcept;

    // It stays on datagrams until it has earned another try.
    void deny(Member& member) noexcept;

    // By either side's device.
    void count_refusal(Member& member, bool transient) noexcept;

    // At once, after a rest, by datagram, or never.
    void retry_after_failure(Member& member) noexcept;

    // Its request has been answered with `busy` or `unable`.
    void on_refusal(Member& member, const ControlMessage& answer) noexcept;

private:
    void serve_want(Member& member) noexcept;
    void start_resting(Member& member) noexcept;
    void give_up(Member& member) noexcept;

    ConnectionContext& context_;
    ConnectionTable& table_;
    Handshaker& handshaker_;
};

}  // namespace tl::srq
