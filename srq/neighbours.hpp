// The far ports for which a call has lately failed.
//
// On RoCE, making an address handle or connecting a queue pair blocks for a second if the neighbour does not
// answer. The port is then refused at once for as long again, and for twice as long after each further
// failure. Several ports rest longer by their number. So one lost packet costs little, and hosts that are
// down take a small share of the endpoint's time together.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <unordered_map>

#include "verbs/port.hpp"

namespace tl::srq {

struct PortHash {
    size_t operator()(const verbs::PortAddress& address) const noexcept {
        // Ports of one fabric differ in the GID's second half, or in their LID.
        uint64_t interface = 0;
        std::memcpy(&interface, address.gid.data() + sizeof interface, sizeof interface);
        return interface ^ address.lid;
    }
};

class NeighbourBackOff {
public:
    using Clock = std::function<Instant()>;

    explicit NeighbourBackOff(Clock clock) noexcept : clock_(std::move(clock)) {}

    // `call` returns 0 or errno, and so does this.
    template <typename Call>
    int attempt(const verbs::PortAddress& far, Call call) noexcept {
        const Instant start = clock_();
        std::erase_if(refusals_, [&](const auto& entry) { return entry.second.until + kMemory <= start; });
        if (const auto known = refusals_.find(far); known != refusals_.end() && start < known->second.until) {
            return known->second.error;
        }
        const int error = call();
        if (error == 0) {
            refusals_.erase(far);
        } else {
            remember(far, error, start);
        }
        return error;
    }

private:
    static constexpr int kMostRestPerTimeSpent = 32;
    static constexpr Duration kMemory = std::chrono::minutes(1);

    struct Refusal {
        int error = 0;
        int rest_per_time_spent = 0;
        Instant until;
    };

    void remember(const verbs::PortAddress& far, int error, Instant start) noexcept {
        try {
            Refusal& refusal = refusals_[far];
            const Instant end = clock_();
            refusal.error = error;
            refusal.rest_per_time_spent =
                std::clamp(2 * refusal.rest_per_time_spent, 1, kMostRestPerTimeSpent);
            const auto ports = static_cast<int64_t>(refusals_.size());
            refusal.until = end + ports * refusal.rest_per_time_spent * (end - start);
        } catch (const std::bad_alloc&) {
            return;  // it is tried again sooner
        }
    }

    Clock clock_;
    std::unordered_map<verbs::PortAddress, Refusal, PortHash> refusals_;
};

}  // namespace tl::srq
