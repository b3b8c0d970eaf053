// What matching looks at, and the shapes that wildcards give to a receive.
#pragma once

#include "core/base/slab.hpp"

namespace tl {

struct MatchEnvelope {
    Rank peer{};
    uint32_t context = 0;
    uint32_t tag = 0;

    bool operator==(const MatchEnvelope&) const = default;
};

// Which fields of a receive are wildcards: bit 0 for the source, bit 1 for the tag.
using Shape = unsigned;
inline constexpr Shape kShapes = 4;

constexpr Shape shape_of(const MatchEnvelope& pattern) noexcept {
    return (pattern.peer == kAnyRank ? 1U : 0U) | (pattern.tag == kAnyTag ? 2U : 0U);
}

constexpr MatchEnvelope with_wildcards(const MatchEnvelope& message, Shape shape) noexcept {
    return {(shape & 1U) != 0 ? kAnyRank : message.peer, message.context,
            (shape & 2U) != 0 ? kAnyTag : message.tag};
}

constexpr bool matches(const MatchEnvelope& pattern, const MatchEnvelope& message) noexcept {
    return pattern.context == message.context && (pattern.tag == message.tag || pattern.tag == kAnyTag) &&
           (pattern.peer == message.peer || pattern.peer == kAnyRank);
}

// The key of a table that goes by the peer alone.
constexpr MatchEnvelope key_for(Rank peer) noexcept {
    return {.peer = peer};
}

// A record's place in the ring of those that share its key.
struct KeyRing {
    Index older = kNone;
    Index newer = kNone;
};

}  // namespace tl
