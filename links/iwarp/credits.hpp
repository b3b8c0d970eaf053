// Flow control for a fabric without receiver-not-ready retries, where a message that finds no buffer is lost.
//
// Every message on a connection spends a credit, and every credit stands for a posted buffer of the far
// side's pool. Credits come in notes, which are messages too. So the last credit is kept for a note that
// grants some: its receiver can then always answer.
#pragma once

#include <algorithm>

#include "links/iwarp/wire.hpp"

namespace tl::iwarp {

// Each side of a new connection has this many without being told. With fewer, notes would beget notes.
inline constexpr uint32_t kFirstCredits = 3;
inline constexpr uint32_t kMostCredits = 48;

// The buffers of the one pool, and how many of them are promised.
class Promises {
public:
    // Those that are sure to be posted. It never falls.
    void set_buffers(uint32_t buffers) noexcept { buffers_ = buffers; }

    uint32_t promised() const noexcept { return promised_; }
    uint32_t unpromised() const noexcept { return buffers_ - promised_; }
    bool admits_another() const noexcept { return unpromised() >= kFirstCredits; }

    // A credit cannot be taken back, so those beyond the first come out of one half of the pool.
    uint32_t fair_share() const noexcept {
        return std::clamp(buffers_ / 2 / std::max(connections_, 1U), kFirstCredits, kMostCredits);
    }

private:
    friend class Credits;

    uint32_t buffers_ = 0;
    uint32_t promised_ = 0;
    uint32_t connections_ = 0;
};

// One connection's. It must last until the last of the connection's arrivals has been handled.
class Credits {
public:
    // Only if Promises::admits_another.
    explicit Credits(Promises& promises) noexcept : promises_(promises) {
        promises_.promised_ += share_;
        ++promises_.connections_;
    }
    Credits(const Credits&) = delete;
    Credits& operator=(const Credits&) = delete;
    ~Credits() {
        promises_.promised_ -= share_;
        --promises_.connections_;
    }

    bool may_send_frame() const noexcept { return limit_ - sent_ > 1; }
    bool may_send_note() const noexcept { return may_send_frame() || (limit_ != sent_ && would_grant()); }
    void spend() noexcept { ++sent_; }

    // False if the far side has sent more than it was granted.
    bool count_arrival(bool is_frame) noexcept {
        if (granted_ == arrived_) {
            return false;
        }
        ++arrived_;
        frames_ += is_frame ? 1 : 0;
        return true;
    }

    // False if the note cannot be true.
    bool on_note(const Note& note) noexcept {
        if (note.limit - sent_ > kMostCredits) {
            return false;
        }
        limit_ = note.limit;
        return true;
    }

    bool far_side_runs_low() const noexcept { return granted_ - arrived_ <= share_ / 2; }
    bool owes_acknowledgement() const noexcept { return frames_ != frames_told_; }

    // Grants what it can. Every buffer that has been counted as an arrival must be back in the pool.
    Note write_note() noexcept {
        const uint32_t share = next_share();
        promises_.promised_ += share - share_;
        share_ = share;
        granted_ = arrived_ + share;
        frames_told_ = frames_;
        return {.limit = granted_, .frames = frames_};
    }

private:
    uint32_t next_share() const noexcept {
        const uint32_t wanted = std::min(promises_.fair_share(), share_ + promises_.unpromised());
        return std::max(wanted, granted_ - arrived_);
    }
    bool would_grant() const noexcept { return next_share() > granted_ - arrived_; }

    Promises& promises_;
    uint32_t sent_ = 0;
    uint32_t limit_ = kFirstCredits;

    uint32_t share_ = kFirstCredits;
    uint32_t granted_ = kFirstCredits;
    uint32_t arrived_ = 0;
    uint32_t frames_ = 0;
    uint32_t frames_told_ = 0;
};

}  // namespace tl::iwarp
