#include "core/network/wire.hpp"

#include <algorithm>

namespace tl::network {

uint32_t token_between(uint64_t job_key, const Address& one, const Address& other) noexcept {
    const auto [low, high] = std::minmax(one.incarnation, other.incarnation);
    const std::array words{job_key, low, high};
    return static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(words))));
}

std::optional<ControlMessage> decode_control(Bytes bytes) noexcept {
    ControlMessage control;
    if (bytes.size() != sizeof control) {
        return std::nullopt;
    }
    std::memcpy(static_cast<void*>(&control), bytes.data(), sizeof control);
    const bool names_link = control.link == LinkKind::xrc || control.link == LinkKind::rc;
    const bool is_complete = control.kind != ControlKind::request || (names_link && control.own);
    if (control.kind > ControlKind::farewell || control.life > os::Life::unknown || !is_complete) {
        return std::nullopt;
    }
    return control;
}

}  // namespace tl::network
