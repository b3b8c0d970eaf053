// The `rc` link on iWARP, which has no datagrams and no receive retries, and whose send completions do not
// say that anything has arrived. docs/devices.md describes it.
//
// Calls from the host and completions only post, or take note. Notes are written, and connections made and
// closed, after the poll, when every buffer that was lent is back in the pool.
//
// A software device writes to its TCP socket in the caller's thread, and raises SIGPIPE there if the far side
// has gone. So whatever can post, or answer a request, runs under a PipeSignalGuard.
#pragma once

#include "links/iwarp/cm_switchboard.hpp"

namespace tl::iwarp {

class IwarpCarrier final : public network::ConnectedCarrier {
public:
    // Becomes the adapter's carrier of control messages. Throws Error.
    IwarpCarrier(srq::Adapter& adapter, network::Rail& rail);

    uint16_t service() const noexcept { return switchboard_.service(); }

    std::optional<LinkKind> kind_for(const Address& address) const noexcept override;
    void send(Route& route) noexcept override;
    void hurry(Route& route) noexcept override;
    void relinquish(Route& route) noexcept override;
    void forget(Route& route) noexcept override;
    void hold_peers() noexcept override { switchboard_.hold_peers(); }
    void drop_peers() noexcept override { switchboard_.drop_peers(); }
    void after_poll() noexcept override;
    void on_timer(Instant now) noexcept override { switchboard_.on_timer(now); }
    std::string waits_for(const Route& route) const override;
    uint16_t want(Route& /*route*/) noexcept override { return 0; }
    Started start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept override;
    bool has_transfers(const Route& route) const noexcept override;
    void withdraw(Route& route) noexcept override;

private:
    using Stage = CmConnection::Stage;

    class NoteChannel;

    class CreditedPool final : public srq::ReceivePool {
    public:
        CreditedPool(srq::Adapter& adapter, IwarpCarrier& carrier)
            : ReceivePool(adapter, adapter.sizes().rc_pool), carrier_(carrier) {}
        void complete(const ibv_wc& completion) noexcept override;

    private:
        IwarpCarrier& carrier_;
    };

    void send_control(Route& route, const network::ControlMessage& control) noexcept;
    void arrived(uint32_t qp_number, Bytes message) noexcept;
    void on_note(CmConnection& connection, const Note& note) noexcept;
    void serve(CmConnection& connection) noexcept;

    network::Rail& rail_;
    Counters& counters_;
    network::ConnectionPolicy policy_;
    CreditPoster poster_;
    CreditedPool pool_;
    CmSwitchboard switchboard_;  // goes first, and takes the connections with it
    bool has_events_ = false;
};

}  // namespace tl::iwarp
