// The queue that all of a receiver's neighbours share: a set of cells, with no head or tail to hold up.
//
// A sender takes a cell by writing its sender id into it, fills it, and sets its ready bit. Stopped or killed
// at any instruction, it keeps that one cell and delays nobody; the sender id says whose it is. Cells have no
// order among themselves, so each sender numbers its own.
//
// Enough stopped senders can keep every cell. Each seat therefore has a spare cell of its own, which is used,
// and so becomes resident, only then.
//
// What senders do here is sequentially consistent. That orders a frame before its ready bit, the bit before
// the news of it, and the receiver's reading before the cell's next use.
#pragma once

#include <optional>

#include "links/shm/segment.hpp"

namespace tl::shm {

using CellIndex = uint16_t;

constexpr CellIndex spare_of(SenderId sender_id) noexcept {
    return static_cast<CellIndex>(kCells + sender_id - 1);
}

inline Cell<kMaxFrame>& large_cell(Segment& segment, CellIndex cell) noexcept {
    return cell < kCells ? segment.large_cells[cell - kSmallCells]
                         : reinterpret_cast<Cell<kMaxFrame>*>(&segment + 1)[cell - kCells];
}

inline CellHeader& header_of(Segment& segment, CellIndex cell) noexcept {
    return cell < kSmallCells ? segment.small_cells[cell].header : large_cell(segment, cell).header;
}

inline std::span<std::byte> room_of(Segment& segment, CellIndex cell) noexcept {
    if (cell < kSmallCells) {
        return segment.small_cells[cell].frame;
    }
    return large_cell(segment, cell).frame;
}

inline SenderId holder_of(const Segment& segment, CellIndex cell) noexcept {
    return cell < kCells ? segment.cell_holders[cell].load() : static_cast<SenderId>(cell - kCells + 1);
}

// If there is none, there will be none until the segment's `rounds` has moved on.
std::optional<CellIndex> take_cell(Segment& segment, SenderId sender_id, size_t length) noexcept;
void publish_cell(Segment& segment, CellIndex cell, const CellHeader& header) noexcept;
void free_cell(Segment& segment, CellIndex cell) noexcept;

// Returns kNoRing if all are held.
uint8_t take_ring(Segment& segment, SenderId sender_id) noexcept;

}  // namespace tl::shm
