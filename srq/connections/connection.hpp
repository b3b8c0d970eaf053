// A connection, which is a trunk or an RC pair, and a peer's part in one.
#pragma once

#include "srq/shared_send_queue.hpp"

namespace tl::srq {

using network::QueuePairEnd;

struct Connection;

// What the connected links keep for a peer that has wanted a connection, or asked for one.
struct Member : LinkState {
    static constexpr auto kRole = network::CarrierRole::connections;

    // Of this side's sending.
    enum class Stage : uint8_t {
        idle,
        wanting,  // in the queue for a connection
        asking,   // has one, and waits for the peer's answer
        joined,   // may use it
        resting,  // after a failure, before it wants again
    };

    Route* route = nullptr;
    Connection* connection = nullptr;  // while asking or joined
    Member* next_queued = nullptr;
    Member* next_timed = nullptr;
    Pools pools{};
    uint32_t epoch = 0;      // of this side's latest request or release
    uint32_t far_epoch = 0;  // and of the peer's

    QueuePairEnd petition;  // the peer's end of a pair that it has asked for, until that is answered
    QueuePairEnd released;  // this side's end of a closed connection, until the peer has taken note

    uint16_t setbacks = 0;  // transient refusals by either side's device, since the peer last accepted
    Stage stage = Stage::idle;
    uint8_t wait_ticks = 0;
    uint8_t tries = 0;
    uint8_t release_ticks = 0;
    uint8_t failures = 0;  // since a frame or a transfer last got through
    uint8_t stalls = 0;    // likewise: connections that were broken for not moving
    uint8_t refusals = 0;  // by the peer, since it last accepted
    uint8_t petition_weight = 0;

    bool queued : 1 = false;
    bool timed : 1 = false;
    bool insists : 1 = false;  // datagrams will not do, so it takes its turn at the budget
    bool denied : 1 = false;   // transfers go in frames until it has earned another try
    bool evicted : 1 = false;
    bool cut_off : 1 = false;  // the released connection had requests in flight
    bool broken : 1 = false;   // its next connection is a reconnection

    void got_through() noexcept {
        failures = 0;
        stalls = 0;
    }

    static Member* of(const Route& route) noexcept { return route.states.find<Member>(); }
};
static_assert(sizeof(Member) <= 80);

// First in, first out, through one of Member's own pointers, so that joining cannot fail.
template <Member* Member::*Next>
class MemberList {
public:
    bool empty() const noexcept { return head_ == nullptr; }

    void push(Member& member) noexcept {
        member.*Next = nullptr;
        (empty() ? head_ : tail_->*Next) = &member;
        tail_ = &member;
    }

    // Empties the list and visits those that were in it. `visit` may push any that has been visited.
    template <typename Visit>
    void consume(Visit visit) noexcept {
        for (Member* member = std::exchange(head_, nullptr); member != nullptr;) {
            visit(*std::exchange(member, member->*Next));
        }
    }

private:
    Member* head_ = nullptr;
    Member* tail_ = nullptr;
};

struct Connection {
    // A trunk leads to a node, and a pair to a rank.
    using Key = std::pair<LinkKind, uint64_t>;

    Key key;
    verbs::Qp qp;
    Lane* lane = nullptr;
    Flushed flushed;
    QueuePairEnd own;
    QueuePairEnd far;  // empty until it is connected

    std::vector<Member*> members;  // asking or joined
    size_t next_to_post = 0;
    Member* partner = nullptr;  // a pair's peer, whichever side sends

    uint32_t first_request = 0;  // the lane's tail when it was opened
    uint32_t born = 0;           // in ticks
    uint32_t closed = 0;
    uint32_t head_at_tick = 0;
    uint32_t stalled_ticks = 0;
    uint32_t leave_ticks = 0;  // since the far side of a pair was first asked to leave
    uint32_t swept_uses = 0;

    bool backlogged = false;      // some member has frames for which there was no room
    bool accepted = false;        // the far side of a pair may send
    bool asked_to_leave = false;  // by the far side
    bool draining = false;        // takes no more requests, and closes when it has none
    bool leave_sent = false;      // in this tick
    bool paused = false;          // takes no frames until the next tick, so that an atomic can go alone
    bool turned_away = false;     // a transfer has found another peer's requests in its way

    LinkKind kind() const noexcept { return key.first; }
    bool has_carried() const noexcept { return lane->tail != first_request; }
};

}  // namespace tl::srq
