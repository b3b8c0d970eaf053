#include "core/network/wire.hpp"

#include <algorithm>

namespace tl::network {

uint32_t token_between(uint64_t job_key, const Address& one, const Address& other) noexcept {
    const auto [low, high] = std::minmax(one.incarnation, other.incarnation);
    const std::array words{job_key, low, high};
    return static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(words))));
}

std::optional<Signal> decode_signal(Bytes bytes) noexcept {
    Signal signal;
    if (bytes.size() != sizeof signal) {
        return std::nullopt;
    }
    std::memcpy(static_cast<void*>(&signal), bytes.data(), sizeof signal);
    const bool names_link = signal.link == LinkKind::xrc || signal.link == LinkKind::rc;
    const bool is_complete = signal.kind != SignalKind::request || (names_link && signal.own);
    if (signal.kind > SignalKind::farewell || signal.life > os::Life::unknown || !is_complete) {
        return std::nullopt;
    }
    return signal;
}

}  // namespace tl::network
