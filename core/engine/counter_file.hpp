// An endpoint's counters as JSON, and the file in TRUNKLINE_STATS that holds them.
#pragma once

#include "core/peers/peer_table.hpp"

namespace tl {

class CounterFile {
public:
    CounterFile(LinkHost& host, const PeerTable& peers, Instant now);

    // Both are empty without a network link.
    void set_place(std::string node, std::string port);

    std::string contents() const;

    // Does nothing without TRUNKLINE_STATS, and only warns of a failure.
    void write() const noexcept;

    Instant deadline() const noexcept { return next_write_; }
    void on_timer(Instant now) noexcept;

private:
    LinkHost& host_;
    const PeerTable& peers_;
    CounterFileHeading heading_;
    std::string name_;
    Instant next_write_ = os::kNever;
};

}  // namespace tl
