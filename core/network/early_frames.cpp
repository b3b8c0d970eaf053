#include "core/network/early_frames.hpp"

namespace tl::network {

bool EarlyFrames::hold(Route& route, Sequence sequence, Bytes frame) {
    const bool is_new = frames_.try_emplace({route.peer->rank, sequence}, frame.begin(), frame.end()).second;
    route.holds_early = true;
    return is_new;
}

std::optional<std::vector<std::byte>> EarlyFrames::take_next(Route& route) noexcept {
    auto node = frames_.extract({route.peer->rank, route.next_in});
    if (node.empty()) {
        return std::nullopt;
    }
    const auto [first, end] = range_of(route);
    route.holds_early = first != end;
    return std::move(node.mapped());
}

void EarlyFrames::drop(Route& route) noexcept {
    const auto [first, end] = range_of(route);
    frames_.erase(first, end);
    route.holds_early = false;
}

auto EarlyFrames::range_of(const Route& route) noexcept -> std::pair<Frames::iterator, Frames::iterator> {
    const Rank rank = route.peer->rank;
    return {frames_.lower_bound({rank, Sequence{0}}), frames_.upper_bound({rank, Sequence{UINT32_MAX}})};
}

}  // namespace tl::network
