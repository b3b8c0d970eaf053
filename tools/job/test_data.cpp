#include "tools/job/test_data.hpp"

#include <fmt/core.h>

#include <climits>
#include <cstring>
#include <stdexcept>

namespace trunkline::tools {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

constexpr uint64_t mix(uint64_t value) noexcept {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    value *= kGoldenRatio;
    return value ^ (value >> 32);
}

constexpr uint64_t word_at(uint64_t seed, size_t offset) noexcept {
    return mix(seed + offset / kWord);
}

constexpr std::byte byte_at(uint64_t seed, size_t offset) noexcept {
    return static_cast<std::byte>(word_at(seed, offset) >> (offset % kWord * CHAR_BIT));
}

// How many come before the first that is wrong.
size_t right_bytes(std::span<const std::byte> bytes, uint64_t seed) noexcept {
    size_t offset = 0;
    for (; offset + kWord <= bytes.size(); offset += kWord) {
        const uint64_t word = word_at(seed, offset);
        if (std::memcmp(&bytes[offset], &word, kWord) != 0) {
            break;
        }
    }
    while (offset < bytes.size() && bytes[offset] == byte_at(seed, offset)) {
        ++offset;
    }
    return offset;
}

}  // namespace

uint64_t seed_of(std::initializer_list<uint64_t> parts) noexcept {
    uint64_t seed = 1;
    for (const uint64_t part : parts) {
        seed = mix(seed + part);
    }
    return seed;
}

void fill_test_data(std::span<std::byte> bytes, uint64_t seed) noexcept {
    size_t offset = 0;
    for (; offset + kWord <= bytes.size(); offset += kWord) {
        const uint64_t word = word_at(seed, offset);
        std::memcpy(&bytes[offset], &word, kWord);
    }
    for (; offset < bytes.size(); ++offset) {
        bytes[offset] = byte_at(seed, offset);
    }
}

bool is_test_data(std::span<const std::byte> bytes, uint64_t seed) noexcept {
    return right_bytes(bytes, seed) == bytes.size();
}

void check_test_data(std::span<const std::byte> bytes, uint64_t seed, std::string_view what) {
    if (const size_t offset = right_bytes(bytes, seed); offset != bytes.size()) {
        throw std::runtime_error(fmt::format("wrong data: byte {} of {} of {} bytes is {:#04x}, not {:#04x}",
                                             offset, what, bytes.size(), std::to_integer<int>(bytes[offset]),
                                             std::to_integer<int>(byte_at(seed, offset))));
    }
}

}  // namespace trunkline::tools
