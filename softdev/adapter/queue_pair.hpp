// A queue pair, or one handle on an XRC target. Its state and attributes are in the fabric, where a
// sender or another holder may fail it; attend() then does here what the adapter would have done.
#pragma once

#include "softdev/adapter/receive_queue.hpp"
#include "softdev/adapter/send_queue.hpp"

namespace softdev {

inline constexpr int kMaxReadsInFlight = 16;

inline uint32_t mtu_bytes(ibv_mtu mtu) {
    return 128U << mtu;
}

// Requests gathered between ibv_wr_start and ibv_wr_complete.
struct Batch {
    struct Entry {
        ibv_send_wr request;
        std::vector<ibv_sge> sges;
        std::vector<char> inline_data;
    };

    std::vector<Entry> entries;
};

struct Qp : Object, ibv_qp_ex {
    // Objects that the type does not use are null in `attributes`.
    Qp(Context& owner, softdev_object kind, QpRecord& shared, const ibv_qp_init_attr_ex& attributes);
    ~Qp() override;

    uint32_t number() const { return qp_base.qp_num; }
    ibv_qp_type type() const { return qp_base.qp_type; }
    bool has_failed() const { return failed_; }

    void attend();
    void fail(Cause cause);

    // From RTS to SQE, where it goes on receiving and flushes its sends.
    void halt_sends();

    // After the record has gone back to RESET.
    void forget_traffic();

    Use<Pd> protection;
    Use<Xrcd> domain;
    Use<Cq> send_cq;
    Use<Cq> receive_cq;
    Use<Srq> srq;
    QpRecord& record;
    std::optional<SendQueue> sends;
    std::unique_ptr<ReceiveQueue> receives;
    std::unique_ptr<Batch> batch;  // only if it was made with send_ops_flags
    std::optional<QueueCharge> charge;
    bool signals_all;
    bool halt_is_known = false;  // a query has shown SQE to the driver, which otherwise believes in RTS

private:
    void raise(ibv_event_type type);
    void wait_for_senders();

    bool opened_;
    bool failed_;
    bool contact_reported_;
};

inline Qp& qp_of(ibv_qp* qp) {
    return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp));
}

softdev_object kind_of(ibv_qp_type type);

// Gives a queue pair the ibv_wr_* interface.
void install_batch_verbs(Qp& qp);

}  // namespace softdev
