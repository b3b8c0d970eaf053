// How the pinned budget and the device's limits are divided among the retransmit buffers, the pools and the
// queues, and what an endpoint will use for a given traffic. Pure functions: the links size themselves by
// them, and `trunkline plan` predicts by them.
#pragma once

#include "core/network/retransmit_buffers.hpp"

namespace tl::srq {

inline constexpr uint64_t kLeastPinned = 512 * kKiB;

// The adapter writes this much routing header before every datagram.
inline constexpr uint32_t kRoutingHeaderSize = 40;

// Holds a datagram's headers, the sender's address, and a control message or a short body.
inline constexpr uint32_t kDatagramSlotSize = 320;

// The adapter's atomics that can be in flight. Their results fill a page, which is pinned for the first.
inline constexpr uint32_t kAtomicResults = 512;

// A lane control messages one request in this many.
inline constexpr uint32_t kSignalOneIn = 16;

// The defaults are those of a typical adapter.
struct DeviceLimits {
    uint32_t mtu = 4096;
    uint32_t qp_depth = 1 << 15;
    uint32_t srq_depth = (1 << 15) - 1;
    uint32_t cq_depth = (1 << 22) - 1;
    bool takes_notices = true;  // it has datagrams for the control messages of eager buffers
};

// A pool starts with `first` buffers and doubles, up to `most`. One that is never made has none.
struct PoolSize {
    uint32_t buffer_size = 0;
    uint32_t first = 0;
    uint32_t most = 0;

    uint32_t next_batch(uint32_t posted) const noexcept {
        return posted == 0 ? first : std::min(posted, most - posted);
    }

    // Once it has grown to `buffers`, or as far as it can.
    uint64_t pinned_with(uint64_t buffers) const noexcept;
};

struct Sizes {
    network::RetransmitSizes retransmit;
    std::array<PoolSize, network::kSizeClasses> xrc_pools;
    PoolSize rc_pool;
    PoolSize datagram_pool;
    uint32_t eager_buffers = 0;   // to lend, and as many to borrow
    uint32_t datagram_depth = 0;  // of the datagram port's send queue
    uint32_t lane_depth = 0;      // of each connection's
    uint32_t requests = 0;        // in flight on all connections together
    uint32_t cq_depth = 0;        // the sum of everything above that can complete
};

// `links` are the network links in use. `pinned_budget` is at least kLeastPinned.
Sizes sizes_for(LinkSet links, uint64_t pinned_budget, const DeviceLimits& device = {}) noexcept;

// What a block of this size counts as.
uint64_t whole_pages(uint64_t bytes) noexcept;

// One endpoint's traffic over the network, the same in both directions.
struct Traffic {
    uint64_t peers = 0;
    uint64_t nodes = 0;               // on which those peers are
    uint64_t frames_per_peer = 1;     // in all
    uint64_t frame_length = 0;        // the protocol's header and the payload
    uint64_t burst = 0;               // the most frames that are unacknowledged, or unpolled, at one time
    uint64_t senders = UINT64_MAX;    // the most peers that send at one time
    uint64_t unretired = UINT64_MAX;  // the most frames sent before a tick retires an idle connection's
    bool has_transfers = false;       // which ask for a connection at once
};

struct Prediction {
    uint64_t send_qps = 0;
    uint64_t incoming = 0;
    uint64_t pinned_bytes = 0;
    uint64_t most_pinned_bytes = 0;  // under any load
};

// For a job whose endpoints all have `links` and these settings.
Prediction predict(const Settings& settings, LinkSet links, const Sizes& sizes,
                   const Traffic& traffic) noexcept;

}  // namespace tl::srq
