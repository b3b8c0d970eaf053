// The hysteresis of eviction, for peers that can use datagrams meanwhile. Eager buffers use it likewise.
//
// Only traffic that was denied a connection earns a sweep, and a sweep evicts at most one connection that has
// been unused since the sweep before. When an evicted one is wanted again, sweeps become half as frequent. So
// a pattern that does not fit the budget settles, and one that has moved on is followed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tl::network {

class Hysteresis {
public:
    // In units of kFramesToEarn denied frames.
    static constexpr uint32_t kLeast = 8;
    static constexpr uint32_t kMost = 1024;

    // What a denied request for an eager buffer counts as. It stands for more frames, but a buffer is cheap
    // to do without.
    static constexpr uint32_t kEagerBufferWeight = 4;

    // Whether it is time for a sweep.
    bool deny(uint32_t weight) noexcept {
        denied_ += weight;
        if (denied_ < hysteresis_) {
            return false;
        }
        denied_ = 0;
        return true;
    }

    void regret() noexcept { hysteresis_ = std::min(2 * hysteresis_, kMost); }

    // Returns the first of `all` that has been idle, or the end. `mark` gives each one's stored count of
    // uses, and `uses` its present one.
    template <typename Range, typename Mark, typename Uses>
    static auto sweep(Range& all, Mark mark, Uses uses) noexcept {
        auto idle = all.end();
        for (auto each = all.begin(); each != all.end(); ++each) {
            const uint32_t now = uses(*each);
            if (std::exchange(mark(*each), now) == now && idle == all.end()) {
                idle = each;
            }
        }
        return idle;
    }

private:
    uint32_t denied_ = 0;
    uint32_t hysteresis_ = kLeast;
};

}  // namespace tl::network
