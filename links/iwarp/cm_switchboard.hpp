// Makes and ends the connections through rdma_cm, as the connection policy decides.
//
// There are never more than the budget allows, or than the pool has first credits for; other peers wait
// their turn. Closing one loses nothing, since frames are replayed until the peer has acknowledged them.
#pragma once

#include <unordered_map>

#include "core/network/ticker.hpp"
#include "links/iwarp/credit_poster.hpp"
#include "srq/device_budget.hpp"
#include "srq/receive_pool.hpp"

namespace tl::iwarp {

class CmSwitchboard {
public:
    static constexpr network::ConnectionRules kRules{.tick = std::chrono::milliseconds(5),
                                                     .idle_turn = 4,
                                                     .busy_turn = 40,
                                                     .most_rest_doublings = 6,
                                                     .rests_vary = true};

    // Opens the pool. The policy, whose rules are kRules, is emptied at the end. Throws Error.
    CmSwitchboard(srq::Adapter& adapter, network::Rail& rail, const network::Carrier& carrier,
                  network::ConnectionPolicy& policy, CreditPoster& poster, srq::ReceivePool& pool);
    CmSwitchboard(const CmSwitchboard&) = delete;
    CmSwitchboard& operator=(const CmSwitchboard&) = delete;
    ~CmSwitchboard();

    uint16_t service() const noexcept { return channel_.service(); }
    network::Ticker& ticker() noexcept { return ticker_; }

    // Made if it is new. Null if memory is exhausted.
    Partner* partner_of(Route& route) noexcept { return network::state_for(route, partners_); }

    // Null once it has been buried.
    CmConnection* find(uint32_t qp_number) const noexcept;

    // Finds it a connection in time, if it needs one.
    void enqueue(Partner& partner) noexcept;

    // Its handshake has ended: by an event, or on the accepting side by its first message.
    void open(CmConnection& connection) noexcept;

    // ---- After the poll, when every buffer that was lent is back in the pool.

    void read_events() noexcept;
    void count_buffers() noexcept { promises_.set_buffers(pool_.buffers() - pool_.most_unposted()); }
    void stop(CmConnection& connection) noexcept;
    void serve_queue() noexcept;

    // ---- As in Link.

    void hold_peers() noexcept;
    void drop_peers() noexcept { policy_.drop_peers(partners_); }
    void on_timer(Instant now) noexcept;

private:
    using Stage = CmConnection::Stage;

    // handshake.cpp
    void on_request(verbs::CmEvent& event) noexcept;
    void on_step(CmConnection& connection, const verbs::CmEvent& event) noexcept;
    void connect(CmConnection& connection) noexcept;
    void request(CmConnection& connection) noexcept;
    void accept(CmConnection& connection) noexcept;
    void turn_away(Partner& partner) noexcept;
    void on_failed_request(CmConnection& connection, int error) noexcept;

    // cm_switchboard.cpp
    bool needs_connection(const Partner& partner) const noexcept;
    size_t calls_left_for_the_silent() noexcept;
    bool has_room() noexcept;
    void make_connection(Partner& partner) noexcept;
    bool add_connection(Partner& partner, verbs::Qp qp) noexcept;
    void make_room(size_t needed) noexcept;
    void bury() noexcept;
    void rest(Partner& partner) noexcept;
    void count_failure(Partner& partner, std::string_view what) noexcept;
    bool tick() noexcept;
    bool tick(CmConnection& connection) noexcept;

    srq::Adapter& adapter_;
    network::Rail& rail_;
    const network::Carrier& carrier_;
    network::ConnectionPolicy& policy_;
    CreditPoster& poster_;
    srq::ReceivePool& pool_;
    LinkHost& host_;
    Counters& counters_;
    srq::DeviceBudget budget_;
    Promises promises_;
    verbs::CmChannel channel_;
    Roster<Partner> partners_;
    network::Ticker ticker_;
    std::unordered_map<uint32_t, CmConnection*> connections_;  // by queue pair, until they are buried
    bool queue_has_changed_ = false;
};

}  // namespace tl::iwarp
