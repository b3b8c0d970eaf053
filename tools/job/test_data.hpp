// Test data. Every word depends on the seed and on its place, so that stale, shifted or foreign data shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace trunkline::tools {

uint64_t seed_of(std::initializer_list<uint64_t> parts) noexcept;

void fill_test_data(std::span<std::byte> bytes, uint64_t seed) noexcept;

bool is_test_data(std::span<const std::byte> bytes, uint64_t seed) noexcept;

// Throws, naming `what` and the first wrong byte.
void check_test_data(std::span<const std::byte> bytes, uint64_t seed, std::string_view what);

}  // namespace trunkline::tools
