// The receiving side: delivers from the rings and the shared queue, each neighbour's frames in their order.
//
// A neighbour is either in the queue or in one ring. A cell says that it has entered a ring, and an end mark
// in the ring that it is back in the queue, so there is one place to look for its next frame.
#pragma once

#include "links/shm/neighbour.hpp"
#include "links/shm/shared_queue.hpp"

namespace tl::shm {

class Inbox {
public:
    Inbox(LinkHost& host, Segment& segment, const Neighbours& neighbours)
        : host_(host), segment_(segment), neighbours_(neighbours) {}
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;

    bool poll_rings() noexcept {
        for (HeldRing* held = held_end_; held != held_.data();) {
            if (!RingReader::empty((--held)->reader.peek())) {
                return read_rings(held);
            }
        }
        burst_ = 1;
        return false;
    }

    void poll_queue() noexcept;
    bool rings_empty() const noexcept;

    // Delivers all that the neighbour has committed, and takes back what it holds. It must have left.
    void drain(Neighbour& departed) noexcept;

    // Takes back the cells of senders that died while filling them.
    void reclaim_cells() noexcept;

    size_t rings_in_use() const noexcept { return static_cast<size_t>(held_end_ - held_.data()); }

private:
    // Frames taken from a ring in one poll. After an empty poll it is one: looking for a second would put
    // another cache miss between a lone message and its receiver.
    static constexpr size_t kBurst = 32;

    // A ring that carried nothing while the queue carried this many frames is recalled.
    static constexpr uint32_t kReviewEvery = 512;

    struct HeldRing {
        RingReader reader;
        Peer* from = nullptr;
        uint64_t position_at_review = 0;
        uint8_t ring = kNoRing;
    };

    bool read_rings(HeldRing* last) noexcept;
    void read(HeldRing& held, size_t most) noexcept;
    bool deliver_cell(CellIndex cell) noexcept;
    HeldRing* ring_of(const Neighbour& neighbour) noexcept;
    void close_ring(HeldRing& held) noexcept;
    void review_rings() noexcept;
    void announce_room() noexcept;
    void wake_waiters() noexcept;
    bool has_left(const Neighbour& neighbour) const noexcept;

    LinkHost& host_;
    Segment& segment_;
    const Neighbours& neighbours_;
    size_t burst_ = 1;
    std::array<HeldRing, kRings> held_{};
    HeldRing* held_end_ = held_.data();

    // Ready cells, among them any that was seen before its sender's previous one.
    std::array<CellIndex, kCells> pending_{};
    size_t pending_count_ = 0;
    uint32_t cells_since_review_ = 0;
};

}  // namespace tl::shm
