#include "srq/receive_pool.hpp"

#include <algorithm>

namespace tl::srq {

static_assert(network::kClassSize.front() >= verbs::mlx5::SrqList::kLeastBuffer);

ReceivePool::ReceivePool(Adapter& adapter, const PoolSize& size, FramePool* frames)
    : adapter_(adapter), frames_(frames), tag_(adapter.add_handler(*this, frames)), size_(size) {
    for (ibv_recv_wr& request : batch_) {
        request.next = &request + 1;
        request.num_sge = 1;
    }
}

int ReceivePool::open(ibv_xrcd* domain) noexcept {
    if (!queue_) {
        ibv_pd* pd = adapter_.port().queue_pd();
        verbs::Srq made = domain == nullptr ? verbs::make_srq(pd, size_.most)
                                            : verbs::make_xrc_srq(pd, domain, adapter_.cq(), size_.most);
        if (!made) {
            return made.error();
        }
        const auto number = domain == nullptr ? 0 : verbs::xrc_srq_number(made.get());
        if (!number) {
            return EOPNOTSUPP;
        }
        try {
            adapter_.open_list(direct_, made.get(), domain != nullptr, tag_, frames_);
        } catch (const std::bad_alloc&) {
            return ENOMEM;
        }
        number_ = *number;
        queue_ = std::move(made);
    }
    return !buffers_.empty() || grow() ? 0 : ENOMEM;
}

bool ReceivePool::grow() noexcept {
    const uint32_t before = buffers();
    const uint32_t more = size_.next_batch(before);
    if (more == 0) {
        return false;
    }
    // The batch points into `buffers_`, which is about to move.
    post_batch();
    try {
        buffers_.reserve(before + more);
    } catch (const std::bad_alloc&) {
        return false;
    }
    const auto block = adapter_.pin_block(size_t{more} * size_.buffer_size, network::BlockUse::own);
    if (!block) {
        return false;
    }
    const uint32_t total = before + more;
    batch_size_ = direct_.is_open() ? 1 : std::clamp(total / 4, 1U, kLargestBatch);
    batch_limit_ = batch_.data() + batch_size_;
    grow_at_ = total - total / 4;
    for (uint32_t index = 0; index < more; ++index) {
        const std::byte* data = block->data + size_t{index} * size_.buffer_size;
        buffers_.push_back({reinterpret_cast<uintptr_t>(data), size_.buffer_size, block->local_key});
        if (direct_.is_open()) {
            direct_.add(buffers_.back());
        } else {
            add_to_batch(tag_ | (before + index));
            post_full_batch();
        }
    }
    post_batch();
    return true;
}

void ReceivePool::grow_under_load() noexcept {
    if (grow()) {
        adapter_.host().log().debug("the pool of ", size_.buffer_size, "-byte buffers has grown to ",
                                    buffers());
    } else {
        ++adapter_.host().counters().pinned_budget_hits;
    }
}

void ReceivePool::post_batch() noexcept {
    if (batch_end_ == batch_.data()) {
        return;
    }
    ibv_recv_wr& last = *(std::exchange(batch_end_, batch_.data()) - 1);
    ibv_recv_wr* refused = nullptr;
    last.next = nullptr;
    // The queue is as deep as there can be buffers, so only a failed device refuses.
    if (const int error = ibv_post_srq_recv(queue_.get(), batch_.data(), &refused); error != 0) {
        adapter_.host().log().warn("the adapter refuses receive buffers: ", error_text(error));
    }
    last.next = &last + 1;
}

void FramePool::complete(const ibv_wc& completion) noexcept {
    if (completion.status == IBV_WC_SUCCESS) [[likely]] {
        listener_.receive(contents(completion));
    }
    give_back(completion);
}

}  // namespace tl::srq
