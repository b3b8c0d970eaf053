// Copying straight between this process's memory and a neighbour's.
//
// A process id is used only while the neighbour's incarnation has lately been read through it. An endpoint
// that has closed, or refused a seat, can be sure of the moment from which its memory is left alone, even by
// a writer that is stopped on the threshold of the system call.
#pragma once

#include "links/shm/doorbell.hpp"
#include "links/shm/neighbour.hpp"

namespace tl::shm {

// Returns done or unavailable. A refusal by the system is remembered, and logged once.
Started copy_directly(LinkHost& host, Segment& own, Neighbour& neighbour, const Transfer& transfer) noexcept;

// For an endpoint that has set `closed` or refused the neighbour's seat. Calls off a write to this process
// that has not begun, and returns false while the neighbour is running and may be in the middle of one.
bool shut_out(const Address& own, const Neighbour& neighbour, Doorbell& doorbell) noexcept;

}  // namespace tl::shm
