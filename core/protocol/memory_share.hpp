// The most memory that a rank takes unasked: its part of a quarter of what the job may use on its host.
#pragma once

#include "core/peers/peer_table.hpp"

namespace tl {

class MemoryShare {
public:
    // `ranks_on_host` is 0 where no launcher has said.
    MemoryShare(const PeerTable& peers, const Address& own, uint32_t ranks_on_host)
        : ranks_on_host_(ranks_on_host), peers_(peers), own_(own) {}

    // It reads files, and is 0 when memory is exhausted.
    uint64_t bytes() const noexcept;

private:
    uint64_t ranks_on_host() const noexcept;

    uint32_t ranks_on_host_;
    const PeerTable& peers_;
    const Address& own_;
};

}  // namespace tl
