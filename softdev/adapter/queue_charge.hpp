// What Linux charges to memlock for a work or completion queue: the whole pages of its ring, at mlx5's sizes.
#pragma once

#include "softdev/adapter/context.hpp"

namespace softdev {

uint64_t cq_bytes(const Settings& settings, uint32_t depth);
uint64_t srq_bytes(const Settings& settings, const ibv_srq_attr& size);

// A queue pair that names its operations (`narrow`) has smaller slots. A target has no ring.
uint64_t qp_bytes(const ibv_qp_init_attr_ex& attributes, bool narrow);

// Regions and rings count against the one limit.
bool would_pass_memlock(const Context& home, uint64_t more_bytes);

// If false, errno is set.
bool may_charge(const Context& home, uint64_t bytes, const char* call);

// Counts in Process::queue_bytes for as long as it lives.
class QueueCharge {
public:
    QueueCharge(Process& process, uint64_t bytes) : process_(process), bytes_(bytes) {
        process_.queue_bytes += bytes_;
    }
    ~QueueCharge() { process_.queue_bytes -= bytes_; }
    QueueCharge(const QueueCharge&) = delete;
    QueueCharge& operator=(const QueueCharge&) = delete;

private:
    Process& process_;
    uint64_t bytes_;
};

}  // namespace softdev
