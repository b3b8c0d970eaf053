// One iWARP connection, which carries both directions, and what is kept for a peer between connections.
#pragma once

#include <memory>
#include <vector>

#include "core/network/connection_policy.hpp"
#include "links/iwarp/credits.hpp"
#include "srq/shared_send_queue.hpp"
#include "verbs/cm_channel.hpp"

namespace tl::iwarp {

using network::Route;

struct CmConnection;

struct Partner : network::Applicant {
    CmConnection* connection = nullptr;
    verbs::CmId request;                 // its own, which waits for room
    std::vector<ShortControl> controls;  // still to be sent
    uint32_t requested_at = 0;           // in ticks
    uint8_t refusals = 0;                // this side's requests in a row that found no listener
    bool owed_a_call = false;            // its request was turned away, and it keeps its place
    bool wants_transfer = false;
    bool was_broken = false;
    bool said_goodbye = false;

    static Partner* of(const Route& route) noexcept { return route.states.find<Partner>(); }
};

// Its clock in the policy restarts when it reaches a stage, and when it begins to leave.
struct CmConnection final : network::Tenure {
    enum class Stage : uint8_t {
        resolving,
        requesting,  // it cannot be abandoned now: see CmChannel
        accepting,   // nothing may be posted until the first note, the ready-to-receive message, has come
        open,
        closing,  // stopped; the device may still hand back a receive buffer
    };

    CmConnection(Partner& with, Promises& promises) noexcept : partner(with), credits(promises) {}

    Route& route() const noexcept { return *partner.route; }
    bool takes_work() const noexcept { return stage == Stage::open && !leaving && !ended; }
    bool is_drained() const noexcept { return !route().in_flight() && lane->bulk == 0; }
    bool is_busy() const noexcept {
        return route().oldest != nullptr || lane->bulk != 0 || far_side_has_backlog;
    }

    Standing standing() const noexcept override {
        return {.is_leaving = leaving || ended,
                .can_leave = takes_work(),
                .in_handshake = stage <= Stage::requesting,
                .is_idle = !is_busy(),
                .is_silent = route().is_silent()};
    }
    uint32_t uses() const noexcept override { return lane->tail; }
    bool is_flushed() const noexcept override { return false; }

    Partner& partner;
    Credits credits;
    verbs::Qp qp;
    verbs::CmId id;
    srq::Lane* lane = nullptr;

    Stage stage = Stage::resolving;
    network::Sequence first_frame{};  // were all its frames in a row: some may have taken another path
    uint32_t frames_acknowledged = 0;

    bool accepted = false;
    bool ended = false;  // by an error or by the far side; to be stopped
    bool leaving = false;
    bool told_of_leaving = false;
    bool far_side_leaves = false;
    bool told_of_backlog = false;
    bool far_side_has_backlog = false;
    bool owes_note = false;
    bool wants_answer = false;
    bool has_asked = false;  // for an answer, since its last frame
    bool has_work = false;   // in the poster's list
};

}  // namespace tl::iwarp
