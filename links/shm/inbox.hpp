// The receiving side: delivers from the rings and the shared queue, each neighbour's frames in their order.
//
// A neighbour is either in the queue or in one ring. A cell says that it has entered a ring, and an end mark
// in the ring that it is back in the queue, so there is one place to look for its next frame.
#pragma once

#include "links/shm/doorbell.hpp"
#include "links/shm/ring.hpp"
#include "links/shm/shared_queue.hpp"
#include "os/mapping.hpp"

namespace tl::shm {

class Inbox {
public:
    Inbox(LinkHost& host, Segment& segment, Doorbell& doorbell);
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;

    bool poll_rings() noexcept {
        for (HeldRing* held = held_end_; held != held_.data();) {
            if (!RingReader::empty((--held)->reader.peek())) {
                return read_rings(held);
            }
            held->reader.look_ahead();
        }
        burst_ = 1;
        return false;
    }

    // The next frame may be the answer, for which the caller will be waiting, and may be answered in turn.
    // `next_line` is where that answer would go, if the frame just sent took one line, and otherwise null.
    void note_sending(const std::byte* next_line) noexcept {
        burst_ = burst_after_send_;
        answer_line_ = next_line;
        has_sent_ = true;
    }

    bool has_sent_since_reading() const noexcept { return has_sent_; }

    void poll_queue() noexcept;
    bool rings_empty() const noexcept;

    void on_timer() noexcept;

    // Its holder is told, and its later frames are dropped.
    void refuse(SenderId seat, Refusal refusal) noexcept;

    // Delivers all that the seat's holder has committed. False if that must wait for memory.
    bool drain(SenderId seat) noexcept;

    // Null until a frame from that seat has been delivered.
    Peer* peer_at(SenderId seat) const noexcept { return origins_[seat].peer; }

    // Takes back a drained seat, with its cells and its ring. Its holder must have left.
    void vacate(SenderId seat) noexcept;

    // Whether, since the last call, a newcomer has come or something has seemed to be held for too long.
    bool take_doubt() noexcept { return std::exchange(has_doubt_, false); }

    SenderId last_seat() const noexcept { return std::min(segment_.last_seat.load(), seats_); }
    size_t rings_in_use() const noexcept { return static_cast<size_t>(held_end_ - held_.data()); }

private:
    // Frames taken from a ring in one poll. After an empty poll or a send it is one: looking for a second
    // would put another cache miss between a lone message and its receiver.
    static constexpr size_t kBurst = 32;

    // A caller that sends between all its polls still finds out this often whether it has fallen behind.
    static constexpr uint8_t kPollsPerBurst = 16;

    // A ring that carried nothing while the queue carried this many frames is recalled.
    static constexpr uint32_t kReviewEvery = 512;

    struct Origin {
        Peer* peer;
        uint16_t cells_received;
    };

    struct HeldRing {
        RingReader reader;
        Peer* from = nullptr;
        uint64_t position_at_review = 0;
        SenderId seat = kNobody;
        uint8_t ring = kNoRing;
    };

    bool read_rings(HeldRing* last) noexcept;
    size_t read(HeldRing& held, size_t most) noexcept;
    bool deliver_cell(CellIndex cell) noexcept;
    bool deliver_pending() noexcept;
    void deliver_spares() noexcept;
    void introduce(SenderId seat) noexcept;
    void count_round(uint32_t steps) noexcept;
    HeldRing* ring_of(SenderId seat) noexcept;
    void close_ring(HeldRing& held) noexcept;
    void review_rings() noexcept;
    void announce_room() noexcept;
    void wake_waiters() noexcept;

    LinkHost& host_;
    Segment& segment_;
    Doorbell& doorbell_;
    size_t burst_ = 1;
    size_t burst_after_send_ = 1;
    const std::byte* answer_line_ = nullptr;  // only prefetched, so it may have been unmapped
    bool has_sent_ = false;
    uint8_t polls_with_frames_ = 0;
    std::array<HeldRing, kRings> held_{};
    HeldRing* held_end_ = held_.data();

    // Ready cells, among them any that was seen before its sender's previous one.
    std::array<CellIndex, kCells> pending_{};
    size_t pending_count_ = 0;
    uint32_t cells_since_review_ = 0;
    uint32_t rounds_ = 0;
    bool has_doubt_ = false;
    bool lacks_memory_ = false;  // to make a peer of a newcomer, whose cells wait

    SenderId seats_;
    os::Mapping origin_table_;  // resident only as far as seats are taken
    Origin* origins_;
};

}  // namespace tl::shm
