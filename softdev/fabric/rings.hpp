// The two rings that senders share with a receiver: posted receives, and the completions of those.
//
// A sender takes a receive with one swap, writes the outcome into that same record, and hands it back
// with one more swap, which puts a one-word ticket in the completion ring. Nothing is ever reserved but
// unfilled, so a stopped sender holds one buffer and holds up nobody.
#pragma once

#include <optional>
#include <span>

#include "softdev/fabric/layout.hpp"

namespace softdev {

struct Arrival {
    // A status which tells the owner to post the buffer again, and to say nothing.
    static constexpr uint8_t kUnused = UINT8_MAX;

    uint32_t byte_len;
    uint32_t imm_data;
    uint32_t qp_num;
    uint32_t src_qp;
    uint16_t slid;
    uint8_t status;
    uint8_t opcode;
    uint8_t wc_flags;
    uint8_t sl;
    uint8_t pkey_index;
    bool solicited;
};

enum class Phase : uint8_t { kFree, kPosted, kTaken, kFilled };

// Followed in memory by its scatter list.
struct Receive {
    std::atomic<uint64_t> state;
    uint64_t wr_id;
    Arrival arrival;
    uint32_t sge_count;

    std::span<ibv_sge> sges() { return {reinterpret_cast<ibv_sge*>(this + 1), sge_count}; }
};

struct ReceiveState {
    uint64_t phase : 2;
    uint64_t taker_slot : 10;
    uint64_t position : 52;
};

inline uint64_t receive_state(Phase phase, uint64_t position, uint32_t taker_slot = 0) {
    return std::bit_cast<uint64_t>(ReceiveState{static_cast<uint64_t>(phase), taker_slot, position});
}

struct Ticket {
    static constexpr uint64_t kPositionMask = (1U << 14) - 1;
    uint64_t queue : 18;
    uint64_t index : 16;
    uint64_t position : 14;  // tells a ticket that was handed in twice from the record's next use
    uint64_t lap : 16;       // the completion ring's own
};

struct Claim {
    uint32_t index;
    uint64_t position;
};

// Followed in memory by the order of posting, and then by the records.
class alignas(kGrain) ReceiveRing {
public:
    static constexpr uint32_t kLimitReached = UINT32_MAX;

    static size_t bytes_for(uint32_t depth, uint32_t max_sge);
    void initialise(uint32_t depth, uint32_t max_sge);

    Receive& record(uint32_t index);

    // For the owner: offers a record that it has filled in.
    void post(uint32_t index);

    // For anyone. `note` always describes the receive that the caller may hold.
    std::optional<Claim> take(uint32_t taker_slot, ClaimNote& note);

    // Whether the owner is due an SRQ limit event.
    bool check_limit();

    // 0 when not armed.
    std::atomic<uint32_t>& limit() { return limit_; }

private:
    std::atomic<uint32_t>* order() { return reinterpret_cast<std::atomic<uint32_t>*>(this + 1); }

    uint32_t capacity_;
    uint32_t stride_;
    std::atomic<uint32_t> limit_;
    std::atomic<uint64_t> tail_;
    alignas(kGrain) std::atomic<uint64_t> head_;
};

// Followed in memory by its cells.
class alignas(kGrain) CompletionRing {
public:
    static size_t bytes_for(uint32_t depth);
    void initialise(uint32_t depth);

    // For anyone. False if the queue has overrun, now or earlier.
    bool push(Ticket ticket);

    // The rest is for the owner, who keeps the position of the next ticket.
    std::optional<Ticket> peek(uint64_t position) const {
        const auto cell = std::bit_cast<Ticket>(cells()[position & mask_].load());
        return cell.lap == lap_of(position) ? std::optional(cell) : std::nullopt;
    }

    // Counts a completion that bypasses the ring against the depth. False as for push.
    bool occupy();
    void vacate(uint32_t count);

    bool overrun() const { return overrun_; }
    void set_overrun() { overrun_ = true; }
    std::atomic<bool>& armed() { return armed_; }

private:
    uint16_t lap_of(uint64_t position) const { return static_cast<uint16_t>((position >> shift_) + 1); }

    std::atomic<uint64_t>* cells() const {
        return reinterpret_cast<std::atomic<uint64_t>*>(const_cast<CompletionRing*>(this) + 1);
    }

    uint32_t depth_;
    uint32_t mask_;
    uint32_t shift_;
    std::atomic<bool> overrun_;
    std::atomic<bool> armed_;
    alignas(kGrain) std::atomic<uint64_t> tail_;
    std::atomic<int64_t> vacated_;  // tail_ - vacated_ completions wait to be polled
};

static_assert(sizeof(Receive) + sizeof(ibv_sge) == kGrain);
static_assert(kMaxProcesses <= 1U << 10 && kRecordsPerTable <= 1U << 18);

}  // namespace softdev
