// Where the worker's figures come from: an endpoint's counters, the kernel and the clock.
#pragma once

#include "os/clock.hpp"
#include "tools/study/measurement.hpp"
#include "trunkline/trunkline.hpp"

namespace trunkline::tools::study {

// The fields that are the library's counters. The others are zero.
Measurement counted_by(const Endpoint& endpoint);

// The adapter's port, as the endpoint's counter file names it.
std::string port_of(const Endpoint& endpoint);

// This process's private resident memory.
uint64_t private_bytes();

// How far that has grown beyond `before` and the `pinned` bytes that it includes.
uint64_t unpinned_since(uint64_t before, uint64_t pinned);

uint64_t microseconds_since(tl::os::Instant start);

// A call of softdev/control.h, or null where the software adapter is not loaded.
void* find_softdev_call(const char* name);

}  // namespace trunkline::tools::study
