// The `xrc` and `rc` links, which differ only in how a peer maps to a queue pair and a pool.
//
// Each direction has its own handshake: a request that may be repeated, and an answer. The two directions of
// an RC pair meet in one queue pair on each side, so both may start at once. Whatever ends a connection, its
// members' frames are rewound, and each member must be answered again before any is replayed.
//
// Calls from the host only post, or take note. Connections are made and closed from after_poll, the tick and
// handshakes, none of which can be inside another's loop.
#pragma once

#include "core/base/roster.hpp"
#include "srq/connections/connection_table.hpp"
#include "srq/neighbours.hpp"

namespace tl::srq {

// The receiving side of trunks.
class TrunkReceiver {
public:
    virtual ~TrunkReceiver() = default;

    // The peer's latest request, perhaps repeated. It is answered from `work`.
    virtual void on_request(Route& from, const network::ControlMessage& request) noexcept = 0;

    // The peer no longer uses its trunk for this endpoint. If `cut_off`, the trunk may have ended in the
    // middle of a frame, or may not have ended at all.
    virtual void on_release(Route& from, bool cut_off) noexcept = 0;

    // Outside any completion handler. Returns false if the device lacked the resources for the only target.
    virtual bool work() noexcept = 0;

    // Returns whether it needs another tick.
    virtual bool on_tick() noexcept = 0;

    // The device lacked the resources for the only trunk: gives up one target of the budget.
    virtual void shrink() noexcept = 0;
};

class ConnectedLink final : public network::ConnectedCarrier, private LaneListener {
public:
    static constexpr Duration kTick = std::chrono::milliseconds(10);

    // `trunks` is null without XRC.
    ConnectedLink(Adapter& adapter, network::Rail& rail, std::unique_ptr<TrunkReceiver> trunks);

    std::optional<LinkKind> kind_for(const Address& address) const noexcept override;
    void send(Route& route) noexcept override;
    void hurry(Route& route) noexcept override;
    void forget(Route& route) noexcept override;
    void after_poll() noexcept override;
    void on_timer(Instant now) noexcept override;
    void on_event() noexcept override;
    std::string waits_for(const Route& route) const override;
    uint16_t want(Route& route) noexcept override;
    Started start(Route& route, const Transfer& transfer) noexcept override;
    void on_handshake(Route& route, const network::ControlMessage& control) noexcept override;
    void probe(Route& route) noexcept override;

private:
    using Stage = Member::Stage;
    using ControlMessage = network::ControlMessage;
    using ControlKind = network::ControlKind;

    enum class Ending : uint8_t { unused, evicted, broken, released };

    // connected_link.cpp: posting.
    void frames_sent(Route& route, network::Sequence last) noexcept override;
    void transfer_done(Route& route) noexcept override;
    void heard_from(Route& route) noexcept override { rail_.listener().heard_from(route); }
    void lane_moved(Lane& lane) noexcept override;
    void lane_failed(Lane& lane, Route* culprit, const char* cause) noexcept override;
    void send_slowly(Route& route) noexcept;
    bool can_post(const Connection& connection) const noexcept;
    void post_backlog(Connection& connection) noexcept;
    Started start_on(Connection& connection, Member& member, const Transfer& transfer) noexcept;
    Member* member_for(Route& route) noexcept;
    Connection::Key key_of(const Member& member) const noexcept;

    // connection_upkeep.cpp: the queue for connections, eviction, closing and the tick.
    void request_work() noexcept;
    void request_review() noexcept;
    void start_ticking() noexcept;
    void enqueue(Member& member) noexcept;
    void add_timer(Member& member) noexcept;
    void start_wanting(Member& member) noexcept;
    void serve_queue() noexcept;
    void serve_want(Member& member) noexcept;
    Connection* make_connection(Member& member) noexcept;
    void make_room_politely(uint32_t weight) noexcept;
    void deny(Member& member) noexcept;
    void count_refusal(Member& member, bool transient) noexcept;
    void rest(Member& member, uint32_t ticks) noexcept;
    void retry_after_failure(Member& member) noexcept;
    void evict(Connection* connection) noexcept;
    void review(Connection& connection) noexcept;
    void close(Connection& connection, Ending ending) noexcept;
    void tick(Connection& connection) noexcept;
    void tick(Member& member) noexcept;
    void break_stalled(Connection& connection) noexcept;
    bool holds_others_up(const Connection& connection) const noexcept;

    // handshake.cpp
    void start_asking(Member& member, Connection& connection) noexcept;
    void ask(Member& member) noexcept;
    void ask_anew(Member& member) noexcept;
    void release(Member& member, const QueuePairEnd& end, bool cut_off = false) noexcept;
    void repeat_release(Member& member) noexcept;
    bool connect(Connection& connection, const Member& member, const QueuePairEnd& far) noexcept;
    void on_accept(Member& member, const ControlMessage& control) noexcept;
    void on_refusal(Member& member, const ControlMessage& control) noexcept;
    void on_request(Member& member, const ControlMessage& control) noexcept;
    void on_pair_request(Member& member, const ControlMessage& control) noexcept;
    void serve_petition(Member& member) noexcept;
    void answer_petition(Member& member, ControlKind kind, const QueuePairEnd& own = {}) noexcept;
    void refuse_petition(Member& member) noexcept;
    void on_release(Member& member, const ControlMessage& control) noexcept;
    void on_leave(Member& member, const ControlMessage& control) noexcept;

    Adapter& adapter_;
    network::Rail& rail_;
    LinkHost& host_;
    SharedSendQueue queue_;
    bool ticking_ = false;
    bool starved_ = false;  // some connection waits for the shared queue's slots, not its lane's
    bool needs_review_ = false;
    uint32_t tick_ = 0;
    Instant next_tick_ = os::kNever;

    // How often in a row a stall has interrupted transfers. Each time doubles their patience.
    uint32_t bulk_stalls_ = 0;
    uint64_t transfers_done_at_stall_ = 0;

    std::string last_failure_;
    int last_error_ = 0;  // the errno with which this rank's device last refused
    NeighbourBackOff neighbours_;
    Roster<Member> members_;
    MemberList<&Member::next_queued> queued_;
    MemberList<&Member::next_timed> timed_;
    std::unique_ptr<TrunkReceiver> trunks_;
    ConnectionTable table_;
};

// A member gives up after this many failures in a row, which takes a few seconds.
inline constexpr uint8_t kMostFailures = 20;

}  // namespace tl::srq
