// The `rc` link on iWARP, which has no datagrams and no receive retries, and whose send completions do not
// say that anything has arrived. docs/devices.md describes it.
//
// There are never more connections than the budget allows, or than the pool has first credits for; the rest
// wait their turn, as the connection policy decides. Closing one loses nothing, since frames are replayed
// until the peer has acknowledged them.
//
// Calls from the host and completions only post, or take note. Notes are written, and connections made and
// closed, after the poll, when every buffer that was lent is back in the pool.
//
// A software device writes to its TCP socket in the caller's thread, and raises SIGPIPE there if the far side
// has gone. So whatever can post, or answer a request, runs under a PipeSignalGuard.
#pragma once

#include <unordered_map>

#include "core/base/roster.hpp"
#include "core/network/ticker.hpp"
#include "links/iwarp/connection.hpp"
#include "links/iwarp/note_slots.hpp"
#include "srq/device_budget.hpp"
#include "srq/receive_pool.hpp"

namespace tl::iwarp {

class IwarpCarrier final : public network::ConnectedCarrier, private srq::LaneListener {
public:
    // Becomes the adapter's carrier of control messages. Throws Error.
    IwarpCarrier(srq::Adapter& adapter, network::Rail& rail);
    ~IwarpCarrier() override;

    uint16_t service() const noexcept { return channel_.service(); }

    std::optional<LinkKind> kind_for(const Address& address) const noexcept override;
    void send(Route& route) noexcept override;
    void hurry(Route& route) noexcept override;
    void relinquish(Route& route) noexcept override;
    void forget(Route& route) noexcept override;
    void hold_peers() noexcept override;
    void drop_peers() noexcept override { policy_.drop_peers(partners_); }
    void after_poll() noexcept override;
    void on_timer(Instant now) noexcept override;
    std::string waits_for(const Route& route) const override;
    uint16_t want(Route& /*route*/) noexcept override { return 0; }
    Started start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept override;
    bool has_transfers(const Route& route) const noexcept override;
    void withdraw(Route& route) noexcept override;

private:
    using Stage = CmConnection::Stage;

    static constexpr network::ConnectionRules kRules{.tick = std::chrono::milliseconds(5),
                                                     .idle_turn = 4,
                                                     .busy_turn = 40,
                                                     .most_rest_doublings = 6,
                                                     .rests_vary = true};

    class NoteChannel;

    class CreditedPool final : public srq::ReceivePool {
    public:
        CreditedPool(srq::Adapter& adapter, IwarpCarrier& carrier)
            : ReceivePool(adapter, adapter.sizes().rc_pool), carrier_(carrier) {}
        void complete(const ibv_wc& completion) noexcept override;

    private:
        IwarpCarrier& carrier_;
    };

    // iwarp_carrier.cpp: traffic on connections that exist.
    Partner* partner_of(Route& route) noexcept { return network::applicant_for(route, partners_); }
    void send_control(Route& route, const network::ControlMessage& control) noexcept;
    void arrived(uint32_t qp_number, Bytes message) noexcept;
    void on_note(CmConnection& connection, const Note& note) noexcept;
    void give_work(CmConnection& connection) noexcept;
    void serve(CmConnection& connection) noexcept;
    void post_notes(CmConnection& connection) noexcept;
    void post_frames(CmConnection& connection) noexcept;
    bool has_slot(const CmConnection& connection) noexcept;
    void end(CmConnection& connection, std::string_view why) noexcept;
    void frames_sent(Route& /*route*/, network::Sequence /*last*/) noexcept override {}
    void heard_from(Route& route) noexcept override { rail_.listener().heard_from(route); }
    void lane_moved(srq::Lane& lane) noexcept override;
    void lane_failed(srq::Lane& lane, Route* culprit, const char* cause) noexcept override;

    // handshake.cpp: rdma_cm's events.
    void read_events() noexcept;
    void on_request(verbs::CmEvent& event) noexcept;
    void on_step(CmConnection& connection, const verbs::CmEvent& event) noexcept;
    void connect(CmConnection& connection) noexcept;
    void request(CmConnection& connection) noexcept;
    void accept(CmConnection& connection) noexcept;
    void turn_away(Partner& partner) noexcept;
    void on_failed_request(CmConnection& connection, int error) noexcept;
    void open(CmConnection& connection) noexcept;

    // upkeep.cpp: doing what the connection policy decides, and the tick.
    void enqueue(Partner& partner) noexcept;
    bool needs_connection(const Partner& partner) const noexcept;
    size_t calls_left_for_the_silent() noexcept;
    void serve_queue() noexcept;
    bool has_room() noexcept;
    void make_connection(Partner& partner) noexcept;
    bool add_connection(Partner& partner, verbs::Qp qp) noexcept;
    void make_room(size_t needed) noexcept;
    void stop(CmConnection& connection) noexcept;
    void bury() noexcept;
    void rest(Partner& partner) noexcept;
    void count_failure(Partner& partner, std::string_view what) noexcept;
    bool tick() noexcept;
    bool tick(CmConnection& connection) noexcept;

    srq::Adapter& adapter_;
    network::Rail& rail_;
    LinkHost& host_;
    Counters& counters_;
    srq::DeviceBudget budget_;
    srq::SharedSendQueue queue_;
    CreditedPool pool_;
    std::optional<NoteSlots> note_slots_;  // unless notes go inline
    Promises promises_;
    verbs::CmChannel channel_;
    Roster<Partner> partners_;
    network::Ticker ticker_;
    network::ConnectionPolicy policy_;
    std::unordered_map<uint32_t, CmConnection*> connections_;  // by queue pair, until they are buried
    std::vector<CmConnection*> work_;                          // has room for all, so that adding cannot fail

    bool has_events_ = false;
    bool queue_has_changed_ = false;
    bool starved_ = false;  // some connection waits for the shared queue's slots
};

}  // namespace tl::iwarp
