// Copying straight between this process's memory and a neighbour's.
//
// The process id comes from the kernel, never from the peer, and is used only while the neighbour's
// incarnation has lately been read through it. Nothing is written to an endpoint whose close has returned.
#pragma once

#include "links/shm/neighbour.hpp"

namespace tl::shm {

// Returns done or unavailable. A refusal by the system is remembered, and logged once.
Started copy_directly(LinkHost& host, Segment& own, Neighbour& neighbour, const Transfer& transfer) noexcept;

// For an endpoint that has set `closed`: whether the neighbour may still be writing to its memory.
bool is_writing_to(const Segment& own, const Neighbour& neighbour) noexcept;

}  // namespace tl::shm
