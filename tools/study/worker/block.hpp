// One process's part of a job on pretend nodes: a block of endpoints that one thread visits in turn.
//
// The blocks meet on a board in shared memory, so that nothing but the pattern's messages crosses the fabric.
// They wait for each other after every sweep of visits. So a block that loses its processor holds the others
// still, instead of finding its pools full of their repeats.
#pragma once

#include <pthread.h>

#include <atomic>

#include "tools/study/measurement.hpp"
#include "trunkline/trunkline.hpp"

namespace trunkline::tools::study {

// A process maps the segment of each endpoint's every neighbour, and may have only 65,530 mappings.
inline constexpr uint64_t kEndpointsPerBlock = 64;

struct PostedAddress {
    size_t length;
    std::array<std::byte, TL_ADDRESS_MAX> bytes;
};

struct BlockReport {
    using Line = std::array<char, 1024>;

    Measurement measured;
    Line port;
    Line error;
};

struct Sweeps {
    pthread_barrier_t barrier;
    // The last even and the last odd sweep that left a step unfinished. With two, no block writes the one
    // that a slower block has yet to read.
    std::array<std::atomic<uint64_t>, 2> last_unfinished;
};

struct Board {
    uint64_t job_key;
    std::span<PostedAddress> addresses;
    std::span<BlockReport> reports;
    Sweeps& sweeps;
};

// Fills in the block's report, and ends the process with its status.
[[noreturn]] void run_block(const Job& job, const Board& board, uint64_t index);

}  // namespace trunkline::tools::study
