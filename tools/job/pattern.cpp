#include "tools/job/pattern.hpp"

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

}  // namespace

uint64_t seed_of(std::initializer_list<uint64_t> parts) noexcept {
    uint64_t seed = 1;
    for (const uint64_t part : parts) {
        seed = mix(seed + part);
    }
    return seed;
}

void fill_pattern(std::span<std::byte> bytes, uint64_t seed) noexcept {
    size_t offset = 0;
    for (; offset + kWord <= bytes.size(); offset += kWord) {
        const uint64_t word = word_at(seed, offset);
        std::memcpy(&bytes[offset], &word, kWord);
    }
    for (; offset < bytes.size(); ++offset) {
        bytes[offset] = byte_at(seed, offset);
    }
}

void check_pattern(std::span<const std::byte> bytes, uint64_t seed, std::string_view what) {
    size_t offset = 0;
    for (; offset + kWord <= bytes.size(); offset += kWord) {
        const uint64_t word = word_at(seed, offset);
        if (std::memcmp(&bytes[offset], &word, kWord) != 0) {
            break;
        }
    }
    for (; offset < bytes.size(); ++offset) {
        if (bytes[offset] != byte_at(seed, offset)) {
            throw std::runtime_error(fmt::format(
                "wrong data: byte {} of {} of {} bytes is {:#04x}, not {:#04x}", offset, what, bytes.size(),
                std::to_integer<int>(bytes[offset]), std::to_integer<int>(byte_at(seed, offset))));
        }
    }
}

}  // namespace trunkline::tools
