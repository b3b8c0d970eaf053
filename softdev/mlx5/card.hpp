// One context's queues as a ConnectX sees them: each of the adapter's queues, with its twin in the program's
// memory. It turns the adapter's completions into CQEs. Everything needs the adapter's lock.
#pragma once

#include "softdev/mlx5/cqes.hpp"
#include "softdev/mlx5/receive_wqes.hpp"
#include "softdev/mlx5/send_wqes.hpp"

namespace softdev::mlx5 {

class Card;

struct CardCq final : CompletionWriter {
    CardCq(Card& owner, Cq& adapters, std::byte* ring, uint32_t entries, uint32_t entry_bytes,
           __be32* doorbell);

    void write(const Completion& completion) override;

    Card& card;
    Cq& cq;
    Cqes cqes;
};

struct CardSrq {
    Srq& srq;
    uint32_t user_index;  // names an XRC SRQ in CQEs
    ReceiveWqes wqes;
};

struct CardQp {
    // Each returns whether anything had been posted.
    bool fetch_receives();
    bool fetch_sends() { return is_live && sends.fetch(); }

    // After a command has tried to change the state.
    void follow_state();

    Qp& qp;
    uint32_t user_index;  // names it in CQEs
    bool scatters_to_cqe;
    SendWqes sends;
    std::optional<ReceiveWqes> receives;

    // False from the start of a reset until the queue pair leaves RESET, while the driver rewinds the rings,
    // and during its destruction.
    bool is_live = false;

    // The driver takes a ring's completions to be in the order of posting, but senders finish in any order.
    std::map<uint16_t, Completion> early_receives;
    uint16_t next_receive = 0;
};

class Card {
public:
    // Looks at every doorbell record and writes every CQE that is due. Returns whether a doorbell had rung.
    bool scan();

    void write(CardCq& cq, const Completion& completion);

    // By the number or the record of the adapter's queue.
    std::unordered_map<uint32_t, CardQp> qps;
    std::unordered_map<const ReceiveQueue*, CardSrq> srqs;
    std::unordered_map<const Cq*, CardCq> cqs;

private:
    void write_receive(CardCq& cq, const Completion& completion, CardQp* qp, CardSrq* srq);
};

}  // namespace softdev::mlx5
