// The owner's side of a queue of posted receives, whether a queue pair's own or shared.
#pragma once

#include "softdev/adapter/completion_queue.hpp"
#include "softdev/adapter/memory.hpp"
#include "softdev/adapter/xrc_domain.hpp"
#include "softdev/fabric/records.hpp"

namespace softdev {

struct Srq;

class ReceiveQueue {
public:
    // Takes over a record from allocate_queue(), and announces it.
    ReceiveQueue(Context& home, QueueRecord& record, uint32_t depth, uint32_t max_sge, Srq* srq);
    ~ReceiveQueue();
    ReceiveQueue(const ReceiveQueue&) = delete;
    ReceiveQueue& operator=(const ReceiveQueue&) = delete;

    int post(ibv_recv_wr* request, ibv_recv_wr** rejected);

    // The filled receive that a ticket stands for, good until the next post; null if there is none.
    const Receive* redeem(Ticket ticket);
    void free_slot() { --occupied_; }

    // Takes back every posted receive, and completes it on `cq` if there is one.
    void flush(Cq* cq, uint32_t qp_num);
    void attend();

    uint32_t index() const { return record_.index; }
    uint32_t depth() const { return depth_; }
    uint32_t max_sge() const { return max_sge_; }
    ReceiveRing& ring() { return ring_; }

private:
    void recycle(uint32_t index);

    Context& home_;
    QueueRecord& record_;
    ReceiveRing& ring_;
    Srq* srq_;
    uint32_t depth_;
    uint32_t max_sge_;
    uint32_t occupied_ = 0;  // posted, and not yet polled
    uint32_t records_used_ = 0;
    std::vector<uint16_t> free_records_;
};

struct Srq : Object, ibv_srq {
    Srq(Context& owner, QueueRecord& record, const ibv_srq_init_attr_ex& attributes);

    Use<Pd> protection;
    Use<Xrcd> domain;  // these two are null unless it is an XRC SRQ
    Use<Cq> cq;
    QueueCharge charge;
    ReceiveQueue queue;
};

}  // namespace softdev
