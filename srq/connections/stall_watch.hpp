// Finds connections that must be broken because they do not move.
//
// A stopped receiver blocks its connection for as long as it likes, which harms only those who share with it.
// At first it looks like a slow fabric. But it does not answer the next handshake, so if the next connection
// stalls too, waiting longer is what helps.
#pragma once

#include "srq/connections/context.hpp"

namespace tl::srq {

class StallWatch {
public:
    StallWatch(const network::Carrier& carrier, SharedSendQueue& queue) : carrier_(carrier), queue_(queue) {}

    // Once for each tick. It also retires what a quiet connection has in flight. If it returns true, the
    // connection must be closed.
    bool has_stalled(Connection& connection) noexcept;

private:
    bool holds_others_up(const Connection& connection) const noexcept;
    void count_stall(Connection& connection) noexcept;

    const network::Carrier& carrier_;
    SharedSendQueue& queue_;

    // How often in a row a stall has interrupted transfers. Each time doubles the wait.
    uint32_t bulk_stalls_ = 0;
    uint64_t transfers_done_at_stall_ = 0;
};

}  // namespace tl::srq
