// The sweep after lost peers. It drives an engine directly, since a real link takes its time over each
// verdict.
#pragma once

#include <cstdint>

namespace tl {

// Spreads the operations over a peer for each 100, loses those one by one, and returns how many failed.
uint32_t lose_peers_in_turn(uint32_t operations);

}  // namespace tl
