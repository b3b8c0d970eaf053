// A shared receive queue with buffers of one size, for all peers at once.
//
// The queue is made at full depth and starts with few buffers. It doubles them when one burst of arrivals
// takes most, and never shrinks: a posted buffer cannot be taken back. A buffer is lent only for the length
// of one call, and goes back to the device with its batch.
#pragma once

#include "core/network/rail.hpp"
#include "srq/adapter.hpp"

namespace tl::srq {

// Says nothing of what its buffers hold: each kind of pool handles its own completions.
class ReceivePool : public CompletionHandler {
public:
    ReceivePool(Adapter& adapter, const PoolSize& size);
    ReceivePool(const ReceivePool&) = delete;
    ReceivePool& operator=(const ReceivePool&) = delete;

    // Makes the queue, in `domain` if that is not null, and posts the first buffers. Returns 0, also if that
    // was done before, or errno; it may then be tried again.
    int open(ibv_xrcd* domain = nullptr) noexcept;

    ibv_srq* queue() const noexcept { return queue_.get(); }
    uint32_t number() const noexcept { return number_; }  // in its domain
    uint32_t buffers() const noexcept { return static_cast<uint32_t>(buffers_.size()); }

    // Of those, how many may be waiting for their batch instead of being posted.
    uint32_t most_unposted() const noexcept { return batch_size_ - 1; }

    // Doubles the buffers, as far as its size and the budget allow. Returns whether there are more.
    bool grow() noexcept;

protected:
    ~ReceivePool() = default;

    Bytes contents(const ibv_wc& completion) const noexcept {
        const ibv_sge& buffer = buffers_[static_cast<uint32_t>(completion.wr_id)];
        return {reinterpret_cast<const std::byte*>(buffer.addr), completion.byte_len};
    }

    // Once for every completion, failed ones included.
    void give_back(const ibv_wc& completion) noexcept {
        add_to_batch(completion.wr_id);
        if (burst_ != adapter_.burst()) {
            burst_ = adapter_.burst();
            taken_in_burst_ = 0;
        }
        if (++taken_in_burst_ == grow_at_) [[unlikely]] {
            grow_under_load();
        }
    }

private:
    static constexpr uint32_t kLargestBatch = 16;

    void add_to_batch(uint64_t id) noexcept {
        ibv_recv_wr& request = batch_[batched_];
        request.wr_id = id;
        request.sg_list = &buffers_[static_cast<uint32_t>(id)];
        if (++batched_ == batch_size_) [[unlikely]] {
            post_batch();
        }
    }
    void post_batch() noexcept;
    void grow_under_load() noexcept;

    Adapter& adapter_;
    std::vector<ibv_sge> buffers_;
    uint32_t batched_ = 0;
    uint32_t batch_size_ = 1;
    uint32_t burst_ = 0;
    uint32_t taken_in_burst_ = 0;
    uint32_t grow_at_ = 0;
    uint32_t number_ = 0;
    uint64_t tag_;
    PoolSize size_;
    verbs::Srq queue_;
    std::array<ibv_recv_wr, kLargestBatch> batch_{};  // chained once and for all
};

// A pool whose buffers hold whole frames.
class FramePool final : public ReceivePool {
public:
    FramePool(Adapter& adapter, network::Rail& rail, const PoolSize& size)
        : ReceivePool(adapter, size), listener_(rail.listener()) {}

    void complete(const ibv_wc& completion) noexcept override;

private:
    network::RailListener& listener_;
};

}  // namespace tl::srq
