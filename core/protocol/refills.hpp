// Fetches the payloads of starved messages as room returns, so that their senders can go on.
//
// Asking reserves nothing, so a silent sender holds nothing: a payload that again finds no room is dropped
// again. To make that rare, no more is asked for than would fit. Senders stand in line, and leave it when
// they are asked; each answer puts them back. If silent ones use up what may be asked for, everybody in the
// line is asked at once, after which only the living stand in it.
#pragma once

#include <deque>

#include "core/protocol/unexpected_store.hpp"

namespace tl {

class Refills {
public:
    Refills(UnexpectedStore& store, FlowControl& flow, PeerTable& peers, Outbox& outbox, LinkHost& host)
        : store_(store), flow_(flow), peers_(peers), outbox_(outbox), host_(host) {}

    bool any_in_line() const noexcept { return !line_.empty(); }

    // A rank whose send only the budget keeps open, if there is one.
    std::optional<Rank> held_sender() const noexcept;

    // For a sender with a starved message.
    void line_up(Peer& sender) noexcept;

    // Whenever room has returned, or a starved message has gone.
    void fetch() noexcept;

    // The message is null if it has been matched meanwhile.
    void on_refill(Peer& sender, Message* message, Bytes payload) noexcept;

    void on_timer(Instant now) noexcept;

private:
    Peer& leave_line() noexcept;
    bool fits(const Message* message) const noexcept;
    void ask_for(Peer& sender, Message& message) noexcept;
    bool keep(Peer& sender, Message& message, Bytes payload) noexcept;

    std::deque<Rank> line_;
    uint64_t expected_ = 0;  // the charge of what has been asked for
    Instant stop_expecting_at_ = os::kNever;
    UnexpectedStore& store_;
    FlowControl& flow_;
    PeerTable& peers_;
    Outbox& outbox_;
    LinkHost& host_;
};

}  // namespace tl
