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

}  // namespace

bool has_free_cell(const Segment& segment, size_t length) noexcept {
    const auto holders = std::span(segment.cell_holders).subspan(first_cell_for(length));
    return std::any_of(holders.begin(), holders.end(),
                       [](const auto& sender_id) { return sender_id.load() == kNobody; });
}

// The lowest free cell, so that a quiet queue touches few pages.
std::optional<CellIndex> take_cell(Segment& segment, SenderId sender_id, size_t length) noexcept {
    for (size_t cell = first_cell_for(length); cell < kCells; ++cell) {
        if (take(segment.cell_holders[cell], sender_id)) {
            return static_cast<CellIndex>(cell);
        }
    }
    return std::nullopt;
}

void publish_cell(Segment& segment, CellIndex cell, const CellHeader& header) noexcept {
    header_of(segment, cell) = header;
    segment.ready.set(cell);
    segment.news.fetch_or(kCellsReady);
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
