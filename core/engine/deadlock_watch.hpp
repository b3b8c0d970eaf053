// Ends, or else reports, the deadlock of a program that counts on more buffering than the unexpected budget.
//
// A stall is a time in which the caller is blocked, the budget holds a sender back, and nothing moves. Whom
// the caller waits for does not matter, since that rank may in turn be waiting for the sender. A caller that
// computes or polls may yet receive, and so is never stalled.
#pragma once

#include "core/engine/reports.hpp"
#include "core/protocol/memory_share.hpp"
#include "core/protocol/receiver.hpp"

namespace tl {

class DeadlockWatch {
public:
    DeadlockWatch(FlowControl& flow, Receiver& receiver, const Reports& reports, const MemoryShare& share,
                  LinkHost& host)
        : flow_(flow), receiver_(receiver), reports_(reports), share_(share), host_(host) {}

    // It must be said again before each look.
    void note_blocked(Instant since) noexcept;

    // A few times a second, while the caller is present.
    void look(Instant now) noexcept;

private:
    uint64_t activity() const noexcept;
    bool grow(Rank held) noexcept;
    void warn_of_stall(Rank held) const noexcept;

    bool said_blocked_ = false;
    bool has_grown_ = false;
    bool stall_reported_ = false;
    uint64_t activity_ = 0;
    Instant blocked_since_ = os::kNever;
    Instant still_since_ = os::kNever;
    FlowControl& flow_;
    Receiver& receiver_;
    const Reports& reports_;
    const MemoryShare& share_;
    LinkHost& host_;
};

}  // namespace tl
