// The queue that all of a receiver's neighbours share: a set of cells, with no head or tail to hold up.
//
// A sender takes a cell by writing its sender id into it, fills it, and sets its ready bit. Stopped or killed
// at any instruction, it keeps that one cell and delays nobody; the sender id says whose it is. Cells have no
// order among themselves, so each sender numbers its own.
//
// Every atomic here is sequentially consistent. That orders a frame before its ready bit, the bit before the
// news of it, and the receiver's reading before the cell's next use.
#pragma once

#include <optional>

#include "links/shm/segment.hpp"

namespace tl::shm {

using CellIndex = uint16_t;

inline CellHeader& header_of(Segment& segment, CellIndex cell) noexcept {
    return cell < kSmallCells ? segment.small_cells[cell].header
                              : segment.large_cells[cell - kSmallCells].header;
}

inline std::span<std::byte> room_of(Segment& segment, CellIndex cell) noexcept {
    if (cell < kSmallCells) {
        return segment.small_cells[cell].frame;
    }
    return segment.large_cells[cell - kSmallCells].frame;
}

bool has_free_cell(const Segment& segment, size_t length) noexcept;
std::optional<CellIndex> take_cell(Segment& segment, SenderId sender_id, size_t length) noexcept;
void publish_cell(Segment& segment, CellIndex cell, const CellHeader& header) noexcept;

// Returns kNoRing if all are held.
uint8_t take_ring(Segment& segment, SenderId sender_id) noexcept;

}  // namespace tl::shm
