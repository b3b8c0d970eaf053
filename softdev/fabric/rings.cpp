#include "softdev/fabric/rings.hpp"

#include <algorithm>

namespace softdev {
namespace {

// At least a grain of positions, which keeps the records behind them aligned.
uint32_t receive_capacity(uint32_t depth) {
    return std::bit_ceil(std::max<uint32_t>(depth, kGrain / sizeof(uint32_t)));
}

uint32_t receive_stride(uint32_t max_sge) {
    return sizeof(Receive) + max_sge * sizeof(ibv_sge);
}

// Whoever finds a position used moves the counter past it, in case its user never does.
void advance_past(std::atomic<uint64_t>& counter, uint64_t position) {
    counter.compare_exchange_strong(position, position + 1);
}

}  // namespace

size_t ReceiveRing::bytes_for(uint32_t depth, uint32_t max_sge) {
    return sizeof(ReceiveRing) + receive_capacity(depth) * sizeof(uint32_t) +
           size_t{depth} * receive_stride(max_sge);
}

void ReceiveRing::initialise(uint32_t depth, uint32_t max_sge) {
    capacity_ = receive_capacity(depth);
    stride_ = receive_stride(max_sge);
}

Receive& ReceiveRing::record(uint32_t index) {
    return *reinterpret_cast<Receive*>(reinterpret_cast<char*>(order() + capacity_) +
                                       size_t{index} * stride_);
}

void ReceiveRing::post(uint32_t index) {
    const uint64_t position = tail_.load(std::memory_order_relaxed);
    record(index).state.store(receive_state(Phase::kPosted, position), std::memory_order_release);
    order()[position & (capacity_ - 1)].store(index, std::memory_order_relaxed);
    tail_.store(position + 1, std::memory_order_release);
}

std::optional<Claim> ReceiveRing::take(uint32_t taker_slot, ClaimNote& note) {
    while (true) {
        const uint64_t position = head_;
        if (position == tail_) {
            return std::nullopt;
        }
        const uint32_t index = order()[position & (capacity_ - 1)];
        note.index = index;
        note.position = position;
        note.valid.store(true, std::memory_order_release);
        uint64_t posted = receive_state(Phase::kPosted, position);
        const uint64_t taken = receive_state(Phase::kTaken, position, taker_slot);
        const bool won = record(index).state.compare_exchange_strong(posted, taken);
        advance_past(head_, position);
        if (won) {
            return Claim{index, position};
        }
    }
}

bool ReceiveRing::check_limit() {
    uint32_t limit = limit_;
    if (limit == 0 || limit == kLimitReached) {
        return limit == kLimitReached;
    }
    const uint64_t head = head_;
    return tail_ - head < limit && limit_.compare_exchange_strong(limit, kLimitReached);
}

size_t CompletionRing::bytes_for(uint32_t depth) {
    return sizeof(CompletionRing) + size_t{std::bit_ceil(depth)} * sizeof(uint64_t);
}

void CompletionRing::initialise(uint32_t depth) {
    depth_ = depth;
    mask_ = std::bit_ceil(depth) - 1;
    shift_ = std::popcount(mask_);
}

bool CompletionRing::push(Ticket ticket) {
    while (!overrun_) {
        const uint64_t position = tail_;
        // Read before the cell: if the cell then proves unused, this was true with the tail at `position`.
        const int64_t waiting = static_cast<int64_t>(position) - vacated_;
        std::atomic<uint64_t>& cell = cells()[position & mask_];
        uint64_t seen = cell;
        const uint16_t lap = std::bit_cast<Ticket>(seen).lap;
        if (static_cast<uint16_t>(lap + 1) != lap_of(position)) {
            advance_past(tail_, position);
            continue;
        }
        if (waiting >= depth_) {
            overrun_ = true;
            break;
        }
        ticket.lap = lap_of(position);
        if (cell.compare_exchange_strong(seen, std::bit_cast<uint64_t>(ticket))) {
            advance_past(tail_, position);
            return true;
        }
    }
    return false;
}

bool CompletionRing::occupy() {
    const int64_t vacated = vacated_.load(std::memory_order_relaxed);
    if (static_cast<int64_t>(tail_.load()) - vacated >= depth_) {
        overrun_ = true;
    }
    vacated_.store(vacated - 1, std::memory_order_release);
    return !overrun_;
}

void CompletionRing::vacate(uint32_t count) {
    vacated_.store(vacated_.load(std::memory_order_relaxed) + count, std::memory_order_release);
}

}  // namespace softdev
