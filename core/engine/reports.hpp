// What an endpoint tells people about its operations: why one has failed, what is pending, and that nothing
// has moved for a while.
#pragma once

#include "core/protocol/chunker.hpp"

namespace tl {

class Reports {
public:
    Reports(const Operations& operations, const PeerTable& peers, const Chunker& chunker,
            const LinkHost& host, LastError& error)
        : operations_(operations), peers_(peers), chunker_(chunker), host_(host), error_(error) {}

    // Sets the last error.
    void explain(const Operation& failed) noexcept;

    std::string pending() const;

    // Changes whenever an operation or a chunk comes, goes or moves, and is 0 while there is none. The links
    // cannot tell that, since liveness probes keep them busy.
    uint64_t state_of_records() const noexcept;

    // Prints `pending` once for each stall that lasts TRUNKLINE_STALL_REPORT.
    void look_for_stall(Instant now) noexcept;

private:
    std::string waits_for(const Operation& operation) const;

    const Operations& operations_;
    const PeerTable& peers_;
    const Chunker& chunker_;
    const LinkHost& host_;
    LastError& error_;
    uint64_t stall_state_ = 0;
    Instant report_stall_at_ = os::kNever;
};

}  // namespace tl
