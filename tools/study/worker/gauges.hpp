// Where the worker's figures come from: an endpoint's counters, the kernel and the clock.
#pragma once

#include "os/clock.hpp"
#include "tools/study/measurement.hpp"
#include "trunkline/trunkline.hpp"

namespace trunkline::tools::study {

// The fields that are the library's counters. The others are zero.
Measurement counted_by(const Endpoint& endpoint);

// This process's private resident memory.
uint64_t private_bytes();

// How far that has grown beyond `before` and the `pinned` bytes that it includes.
uint64_t unpinned_since(uint64_t before, uint64_t pinned);

uint64_t microseconds_since(tl::os::Instant start);

}  // namespace trunkline::tools::study
