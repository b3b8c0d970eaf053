#include "links/shm/shared_queue.hpp"

#include <algorithm>

namespace tl::shm {
namespace {

size_t first_cell_for(size_t length) noexcept {
    return length <= kSmallFrame ? 0 : kSmallCells;
}

bool take(std::atomic<SenderId>& holder, SenderId sender_id) noexcept {
    SenderId nobody = kNobody;
    return holder.load() == kNobody && holder.compare_exchange_strong(nobody, sender_id);
}

// Of cells that are all held: whether the receiver has any of them to read, and so to free.
bool any_comes_free(const Segment& segment, size_t first_cell) noexcept {
    static_assert(kSmallCells % kWordBits == 0);
    const auto words = std::span(segment.ready.words).subspan(first_cell / kWordBits);
    return std::ranges::any_of(words, [](const auto& word) { return word.load() != 0; }) ||
           segment.rounds.load() % 2 != 0;
}

}  // namespace

// The lowest free cell, so that a quiet queue touches few pages.
std::optional<CellIndex> take_cell(Segment& segment, SenderId sender_id, size_t length) noexcept {
    for (size_t cell = first_cell_for(length); cell < kCells; ++cell) {
        if (take(segment.cell_holders[cell], sender_id)) {
            return static_cast<CellIndex>(cell);
        }
    }
    if (any_comes_free(segment, first_cell_for(length)) || segment.ready_spares.has(sender_id)) {
        return std::nullopt;
    }
    return spare_of(sender_id);
}

void publish_cell(Segment& segment, CellIndex cell, const CellHeader& header) noexcept {
    header_of(segment, cell) = header;
    if (cell < kCells) {
        segment.ready.set(cell);
    } else {
        segment.ready_spares.set(holder_of(segment, cell));
    }
    segment.news.store(1);
}

void free_cell(Segment& segment, CellIndex cell) noexcept {
    if (cell < kCells) {
        segment.cell_holders[cell].store(kNobody);
    } else {
        segment.ready_spares.clear(holder_of(segment, cell));
    }
}

uint8_t take_ring(Segment& segment, SenderId sender_id) noexcept {
    for (size_t ring = 0; ring < kRings; ++ring) {
        if (take(segment.ring_holders[ring], sender_id)) {
            return static_cast<uint8_t>(ring);
        }
    }
    return kNoRing;
}

}  // namespace tl::shm
