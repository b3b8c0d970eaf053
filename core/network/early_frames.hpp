// Copies of frames that have overtaken earlier ones, as those of different size classes may. A sender has no
// more in flight than its share of its retransmit buffers, and the gap closes with the next frames or their
// replay.
#pragma once

#include <map>
#include <vector>

#include "core/network/route.hpp"

namespace tl::network {

class EarlyFrames {
public:
    // No sender can be further ahead: that is more than Route::held can count.
    static constexpr int32_t kMostAhead = kSizeClasses << 16;

    // False if it is held already. Throws std::bad_alloc.
    bool hold(Route& route, Sequence sequence, Bytes frame);

    // The route's next frame, if it is here.
    std::optional<std::vector<std::byte>> take_next(Route& route) noexcept;

    void drop(Route& route) noexcept;

private:
    using Key = std::pair<Rank, Sequence>;
    using Frames = std::map<Key, std::vector<std::byte>>;

    std::pair<Frames::iterator, Frames::iterator> range_of(const Route& route) noexcept;

    Frames frames_;
};

}  // namespace tl::network
