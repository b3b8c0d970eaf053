#include "links/shm/inbox.hpp"

#include <algorithm>

#include "links/shm/seats.hpp"

namespace tl::shm {
namespace {

// More frames than a ring can hold, with its end mark.
constexpr size_t kWholeRing = kRingSize / kLine + 1;

constexpr Duration kRetryWithoutMemory = std::chrono::milliseconds(10);

}  // namespace

Inbox::Inbox(LinkHost& host, Segment& segment, Doorbell& doorbell)
    : host_(host),
      segment_(segment),
      doorbell_(doorbell),
      seats_(seats_for(host.own_address(), host.job_size())),
      origin_table_(os::Mapping::anonymous(kSenderIds * sizeof(Origin))),
      origins_(reinterpret_cast<Origin*>(origin_table_.data())) {}

inline void Inbox::announce_room() noexcept {
    // As in Doorbell::wake: the sleeper makes up for the missing fence.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (segment_.room_wanted.load(std::memory_order_relaxed)) [[unlikely]] {
        wake_waiters();
    }
}

[[gnu::noinline]] void Inbox::wake_waiters() noexcept {
    // Cleared first, since a sender sets it after its own bit.
    segment_.room_wanted.store(false);
    segment_.waiting_for_room.take(
        [this](size_t seat) { doorbell_.ring(segment_.seats[seat].holder.load()); });
}

[[gnu::always_inline]] inline size_t Inbox::read(HeldRing& held, size_t most) noexcept {
    size_t count = 0;
    for (; count < most; ++count) {
        const size_t length = held.reader.peek();
        if (length > kMaxRingFrame) {
            if (!RingReader::empty(length)) [[unlikely]] {
                close_ring(held);
            }
            break;
        }
        const Bytes frame = held.reader.take(length);
        if (most > 1) {
            held.reader.fetch_next_stamp();
        }
        host_.deliver(*held.from, frame);
        held.reader.release();
    }
    return count;
}

bool Inbox::read_rings(HeldRing* last) noexcept {
    // Winning the line from the neighbour that polls it takes about as long as delivering this frame and
    // making an answer. Of several lines, the neighbour would have some back before they were written.
    if (std::exchange(has_sent_, false) && answer_line_ != nullptr) {
        prefetch_for_writing(answer_line_, kLine);
    }
    const size_t burst = burst_;
    bool is_behind = false;
    for (HeldRing* held = last + 1; held != held_.data();) {
        is_behind |= read(*--held, burst) > 1;
    }
    burst_after_send_ = is_behind || ++polls_with_frames_ % kPollsPerBurst == 0 ? kBurst : 1;
    burst_ = kBurst;
    announce_room();
    return true;
}

bool Inbox::rings_empty() const noexcept {
    const auto held_rings = std::span(held_).first(rings_in_use());
    return std::all_of(held_rings.begin(), held_rings.end(),
                       [](const HeldRing& held) { return RingReader::empty(held.reader.peek()); });
}

// Release: a sender that sees the round ended also sees the cells that it freed.
void Inbox::count_round(uint32_t steps) noexcept {
    rounds_ += steps;
    segment_.rounds.store(rounds_, std::memory_order_release);
}

void Inbox::poll_queue() noexcept {
    count_round(1);
    lacks_memory_ = false;
    segment_.ready.take([this](size_t cell) {
        if (pending_count_ < kCells) {
            pending_[pending_count_++] = static_cast<CellIndex>(cell);
        }
    });
    // A cell that stays pending waits for one whose bit was set after its word had been read, and that one
    // brings news of its own.
    deliver_spares();
    while (deliver_pending()) {
        deliver_spares();
    }
    count_round(1);
    announce_room();
    if (cells_since_review_ >= kReviewEvery) {
        review_rings();
    }
}

bool Inbox::deliver_pending() noexcept {
    const size_t before = std::exchange(pending_count_, 0);
    for (const CellIndex cell : std::span(pending_).first(before)) {
        if (!deliver_cell(cell)) {
            pending_[pending_count_++] = cell;
        }
    }
    return pending_count_ != before;
}

void Inbox::deliver_spares() noexcept {
    const size_t last = last_seat();
    for (size_t index = 0; index <= last / kWordBits; ++index) {
        for (uint64_t word = segment_.ready_spares.words[index].load(); word != 0; word &= word - 1) {
            const auto seat = static_cast<SenderId>(index * kWordBits + std::countr_zero(word));
            if (seat != kNobody && seat <= last) {
                // The senders that hold all the other cells may be dead.
                has_doubt_ = true;
                deliver_cell(spare_of(seat));
            }
        }
    }
}

bool Inbox::deliver_cell(CellIndex cell) noexcept {
    const CellHeader header = header_of(segment_, cell);
    const Bytes room = room_of(segment_, cell);
    const SenderId seat = holder_of(segment_, cell);
    if (seat == kNobody || seat > seats_ || header.length > room.size()) {
        ++host_.counters().strays_dropped;
        free_cell(segment_, cell);
        return true;
    }
    Origin& from = origins_[seat];
    if (from.peer == nullptr) {
        introduce(seat);
    }
    if (from.peer == nullptr && segment_.seats[seat].refusal.load() != Refusal::none) {
        free_cell(segment_, cell);
        return true;
    }
    if (from.peer == nullptr || header.sequence != from.cells_received) {
        return false;
    }
    // It wrote the end mark before this cell, so the rest of its ring is there to be read.
    if (HeldRing* held = ring_of(seat)) {
        read(*held, kWholeRing);
    }
    ++from.cells_received;
    ++cells_since_review_;
    host_.deliver(*from.peer, room.first(header.length));
    free_cell(segment_, cell);
    if (header.then_ring < kRings && rings_in_use() < kRings) {
        *held_end_++ = {.reader = RingReader(segment_.rings[header.then_ring]),
                        .from = from.peer,
                        .position_at_review = UINT64_MAX,
                        .seat = seat,
                        .ring = header.then_ring};
    }
    return true;
}

// Finds the seat's peer, refuses the seat, or does neither for lack of memory.
void Inbox::introduce(SenderId seat) noexcept {
    if (segment_.seats[seat].refusal.load() != Refusal::none) {
        return;
    }
    has_doubt_ = true;
    const PackedAddress packed = segment_.seats[seat].address;
    const std::optional<AddressHead> address = head_of(packed.bytes());
    if (!address || address->incarnation != segment_.seats[seat].holder.load() ||
        !is_admitted(*address, host_.own_address(), host_.job_size())) {
        ++host_.counters().strays_dropped;
        refuse(seat, Refusal::stranger);
        return;
    }
    Peer* peer = host_.introduce(packed.bytes());
    const bool is_guest = !host_.own_address().shares_job_with(*address);
    if (peer == nullptr &&
        (is_guest ? host_.has_freed(*address) : host_.find_peer(address->rank) != nullptr)) {
        refuse(seat, is_guest ? Refusal::given_up : Refusal::restarted);
    } else if (peer == nullptr) {
        lacks_memory_ = true;
        host_.wake_at(host_.now() + kRetryWithoutMemory);
    } else if (peer->failure != Status::ok) {
        refuse(seat, Refusal::given_up);
    } else {
        origins_[seat].peer = peer;
    }
}

void Inbox::on_timer() noexcept {
    if (lacks_memory_) {
        poll_queue();
    }
}

void Inbox::refuse(SenderId seat, Refusal refusal) noexcept {
    segment_.seats[seat].refusal.store(refusal);
    doorbell_.notify(segment_.seats[seat].holder.load());
}

Inbox::HeldRing* Inbox::ring_of(SenderId seat) noexcept {
    for (HeldRing& held : std::span(held_).first(rings_in_use())) {
        if (held.seat == seat) {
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
        if (segment_.rings[held.ring].leave.exchange(true)) {
            has_doubt_ = true;
        } else {
            doorbell_.notify(held.from->address.incarnation);
        }
    }
}

bool Inbox::drain(SenderId seat) noexcept {
    poll_queue();
    if (HeldRing* held = ring_of(seat)) {
        read(*held, kWholeRing);
    }
    return !lacks_memory_ || peer_at(seat) != nullptr;
}

void Inbox::vacate(SenderId seat) noexcept {
    if (HeldRing* held = ring_of(seat)) {
        close_ring(*held);
    }
    const auto is_its = [&](CellIndex cell) { return holder_of(segment_, cell) == seat; };
    const auto pending = std::span(pending_).first(pending_count_);
    pending_count_ =
        static_cast<size_t>(std::remove_if(pending.begin(), pending.end(), is_its) - pending.begin());
    const auto free_its = [seat](std::span<std::atomic<SenderId>> holders) {
        for (std::atomic<SenderId>& holder : holders) {
            if (holder.load() == seat) {
                holder.store(kNobody);
            }
        }
    };
    free_its(segment_.ring_holders);
    free_its(segment_.cell_holders);
    segment_.ready_spares.clear(seat);
    origins_[seat] = {};
    free_seat(segment_.seats[seat]);
    count_round(2);
    announce_room();
}

}  // namespace tl::shm
