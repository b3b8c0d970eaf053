// The carrier of the `xrc` and `rc` links, which differ only in their transport service. It hands each call
// and each control message to the part that acts on it.
//
// Each direction has its own handshake: a request that may be repeated, and an answer. Calls from the host
// only post, or take note. Connections are made and closed from after_poll, the tick and handshakes, none of
// which can be inside another's loop.
#pragma once

#include "core/base/roster.hpp"
#include "os/process.hpp"
#include "srq/connections/upkeep.hpp"

namespace tl::srq {

// Each uses only those before it.
struct ConnectionParts {
    ConnectionParts(Adapter& adapter, network::Rail& rail, const network::Carrier& carrier)
        : context(adapter, rail, carrier),
          poster(context),
          table(context, poster.queue()),
          handshaker(context),
          admission(context, table, handshaker),
          upkeep(context, poster, table, handshaker, admission) {}

    ConnectionContext context;
    Poster poster;
    ConnectionTable table;
    Handshaker handshaker;
    Admission admission;
    Upkeep upkeep;
};

class ConnectionCarrier final : public network::ConnectedCarrier {
public:
    ConnectionCarrier(Adapter& adapter, network::Rail& rail) : parts_(adapter, rail, *this) {
        parts_.context.policy.vary_timers(os::random_word());
    }

    // Makes a transport service from the parts and `arguments`. The first is preferred.
    template <typename Service, typename... Arguments>
    void add_service(const Arguments&... arguments) {
        parts_.context.services.push_back(std::make_unique<Service>(parts_, arguments...));
    }

    std::optional<LinkKind> kind_for(const Address& address) const noexcept override;
    void send(Route& route) noexcept override;
    void send_short(Route& route, network::Frame& frame) noexcept override;
    void hurry(Route& route) noexcept override;
    void forget(Route& route) noexcept override;
    void hold_peers() noexcept override;
    void drop_peers() noexcept override { parts_.context.policy.drop_peers(members_); }
    void after_poll() noexcept override { parts_.upkeep.after_poll(); }
    void on_timer(Instant now) noexcept override;
    void on_event() noexcept override;
    std::string waits_for(const Route& route) const override;
    uint16_t want(Route& route) noexcept override;
    Started start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept override;
    bool has_transfers(const Route& route) const noexcept override;
    std::optional<network::ConnectionLoad> load(const Route& route) const noexcept override;
    void connect_for_stripes(Route& route) noexcept override;
    void withdraw(Route& route) noexcept override;
    void shut_down() noexcept override;
    void on_handshake(Route& route, const ControlMessage& control) noexcept override;
    void relinquish(Route& route) noexcept override;
    void resume(Route& route) noexcept override;
    void probe(Route& route) noexcept override;

private:
    Member* member_for(Route& route) noexcept { return network::state_for(route, members_); }
    bool may_connect(Member& member) noexcept;
    bool goes_in_frames(Member& member, const Transfer& transfer) noexcept;
    bool can_post_at_once(const Member* member) const noexcept;
    void begin_routine(Route& route, network::Frame& frame) noexcept;
    void send_slowly(Route& route) noexcept;
    void on_request(Member& member, const ControlMessage& request) noexcept;
    void on_release(Member& member, const ControlMessage& release) noexcept;
    void on_answer(Member& member, const ControlMessage& answer) noexcept;

    Roster<Member> members_;
    ConnectionParts parts_;
    Instant no_tick_before_{};
};

}  // namespace tl::srq
