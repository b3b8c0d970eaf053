#include "links/shm/inbox.hpp"

#include <algorithm>

#include "links/shm/presence.hpp"
#include "links/shm/wake.hpp"

namespace tl::shm {
namespace {

// More frames than a ring can hold, with its end mark.
constexpr size_t kWholeRing = kRingSize / kLine + 1;

}  // namespace

inline void Inbox::announce_room() noexcept {
    // As in wake(): the sleeper makes up for the missing fence.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (segment_.room_wanted.load(std::memory_order_relaxed)) [[unlikely]] {
        wake_waiters();
    }
}

[[gnu::noinline]] void Inbox::wake_waiters() noexcept {
    // Cleared first, since a sender sets it after its own bit.
    segment_.room_wanted.store(false);
    segment_.waiting_for_room.take([this](size_t sender_id) {
        if (const Neighbour* waiter = neighbours_.at(sender_id); waiter != nullptr && waiter->attached()) {
            wake(*waiter);
        }
    });
}

[[gnu::always_inline]] inline void Inbox::read(HeldRing& held, size_t most) noexcept {
    for (; most > 0; --most) {
        const size_t length = held.reader.peek();
        if (length > kMaxFrame) {
            if (!RingReader::empty(length)) [[unlikely]] {
                close_ring(held);
            }
            break;
        }
        host_.deliver(*held.from, held.reader.take(length));
        held.reader.release();
    }
}

bool Inbox::read_rings(HeldRing* last) noexcept {
    for (HeldRing* held = last + 1; held != held_.data();) {
        read(*--held, burst_);
    }
    burst_ = kBurst;
    announce_room();
    return true;
}

bool Inbox::rings_empty() const noexcept {
    const auto held_rings = std::span(held_).first(rings_in_use());
    return std::all_of(held_rings.begin(), held_rings.end(),
                       [](const HeldRing& held) { return RingReader::empty(held.reader.peek()); });
}

void Inbox::poll_queue() noexcept {
    segment_.ready.take([this](size_t cell) {
        if (pending_count_ < kCells) {
            pending_[pending_count_++] = static_cast<CellIndex>(cell);
        }
    });
    // A cell that stays pending waits for one whose bit was set after its word had been read, and that one
    // brings news of its own.
    for (size_t before = 0; before != pending_count_;) {
        before = pending_count_;
        pending_count_ = 0;
        for (const CellIndex cell : std::span(pending_).first(before)) {
            if (!deliver_cell(cell)) {
                pending_[pending_count_++] = cell;
            }
        }
    }
    announce_room();
    if (cells_since_review_ >= kReviewEvery) {
        review_rings();
    }
}

bool Inbox::deliver_cell(CellIndex cell) noexcept {
    const CellHeader header = header_of(segment_, cell);
    const Bytes room = room_of(segment_, cell);
    Neighbour* from = neighbours_.at(segment_.cell_holders[cell].load());
    if (from == nullptr || header.length > room.size()) {
        ++host_.counters().strays_dropped;
        segment_.cell_holders[cell].store(kNobody);
        return true;
    }
    if (header.sequence != from->cells_received) {
        return false;
    }
    // It wrote the end mark before this cell, so the rest of its ring is there to be read.
    if (HeldRing* held = ring_of(*from)) {
        read(*held, kWholeRing);
    }
    ++from->cells_received;
    ++cells_since_review_;
    host_.deliver(*from->peer, room.first(header.length));
    segment_.cell_holders[cell].store(kNobody);
    if (header.then_ring < kRings && rings_in_use() < kRings) {
        *held_end_++ = {.reader = RingReader(segment_.rings[header.then_ring]),
                        .from = from->peer,
                        .position_at_review = UINT64_MAX,
                        .ring = header.then_ring};
    }
    return true;
}

Inbox::HeldRing* Inbox::ring_of(const Neighbour& neighbour) noexcept {
    for (HeldRing& held : std::span(held_).first(rings_in_use())) {
        if (held.from == neighbour.peer) {
            return &held;
        }
    }
    return nullptr;
}

// Moves the last ring into this one's place, which is why loops over the rings run backwards.
void Inbox::close_ring(HeldRing& held) noexcept {
    segment_.rings[held.ring].leave.store(false);
    segment_.ring_holders[held.ring].store(kNobody);
    held = *--held_end_;
}

// Only its writer can leave a ring safely, so an idle one is asked to. A stopped one keeps its ring.
void Inbox::review_rings() noexcept {
    cells_since_review_ = 0;
    for (size_t index = rings_in_use(); index-- > 0;) {
        HeldRing& held = held_[index];
        if (std::exchange(held.position_at_review, held.reader.position()) != held.reader.position()) {
            continue;
        }
        Neighbour& holder = *neighbour_of(*held.from);
        if (!segment_.rings[held.ring].leave.exchange(true)) {
            if (holder.attached()) {
                tell(holder, kRingRecalled);
            }
        } else if (has_left(holder)) {
            // This may move any ring, so the others wait for the next review.
            drain(holder);
            return;
        }
    }
}

bool Inbox::has_left(const Neighbour& neighbour) const noexcept {
    return !departure_of(host_.own_address(), *neighbour.peer).empty();
}

void Inbox::drain(Neighbour& departed) noexcept {
    poll_queue();
    if (HeldRing* held = ring_of(departed)) {
        read(*held, kWholeRing);
    }
    if (HeldRing* held = ring_of(departed)) {
        close_ring(*held);
    }
    const auto free_its = [&departed](std::span<std::atomic<SenderId>> holders) {
        for (std::atomic<SenderId>& holder : holders) {
            if (holder.load() == departed.sender_id) {
                holder.store(kNobody);
            }
        }
    };
    free_its(segment_.ring_holders);
    free_its(segment_.cell_holders);
    announce_room();
}

void Inbox::reclaim_cells() noexcept {
    poll_queue();
    for (size_t cell = 0; cell < kCells; ++cell) {
        Neighbour* holder = neighbours_.at(segment_.cell_holders[cell].load());
        if (holder != nullptr && !segment_.ready.has(cell) && has_left(*holder)) {
            drain(*holder);
        }
    }
}

}  // namespace tl::shm
