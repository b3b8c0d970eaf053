#include "tools/study/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/network/network.hpp"
#include "tools/study/pace.hpp"
#include "tools/study/prediction.hpp"

namespace trunkline::tools::study {
namespace {

using tl::LinkKind;
using tl::network::kClassSize;
using tl::network::kFramesToEarn;

// The bounds that the library keeps.
constexpr uint64_t kBytesPerRank = 16;
constexpr uint64_t kBytesPerContactedPeer = 512;

// mlx5's entries. A request has 192 bytes of overhead (XRC: 16 more) and its inline data, in units of 64.
constexpr uint64_t kRequestBytes = 320;
constexpr uint64_t kRequestBookkeeping = kRequestBytes / 4;
constexpr uint64_t kReceiveEntryBytes = 32;
constexpr uint64_t kCompletionBytes = 64;

tl::LinkSet links_of(LinkChoice link) {
    tl::LinkSet links;
    for (const auto& [choice, kind] : {std::pair(LinkChoice::rc, LinkKind::rc),
                                       {LinkChoice::xrc, LinkKind::xrc},
                                       {LinkChoice::ud, LinkKind::ud}}) {
        if (link == choice || link == LinkChoice::mix) {
            links.add(kind);
        }
    }
    return links;
}

tl::srq::Sizes sizes_of(const Job& job) {
    return tl::srq::sizes_for(links_of(job.link), job.pinned_budget, {.mtu = static_cast<uint32_t>(job.mtu)});
}

EndpointLoad traffic_of(const Job& job, const PatternReach& reach) {
    EndpointLoad traffic{.peers = reach.remote_peers,
                         .nodes = reach.remote_nodes,
                         .frames_per_peer = frames_for(job, job.messages),
                         .frame_length = frame_length(job),
                         .has_transfers = uses_rendezvous(job)};
    if (job.paced) {
        traffic.burst = kStepsPerWave;
        traffic.senders = kStepsPerWave;
        traffic.unretired = unretired_messages(job);
    } else {
        // Every sender of an incast has its window open at once. Elsewhere ranks keep step with each other.
        traffic.burst = kWindow * (job.pattern == PatternKind::incast ? reach.remote_peers : 1);
    }
    traffic.burst = std::min(traffic.burst, reach.remote_peers * job.messages);
    return traffic;
}

// With few messages, only a peer to which several steps lead earns a connection.
void keep_those_that_earn(const Job& job, EndpointLoad& traffic) {
    uint64_t steps = 1;
    while (frames_for(job, steps * job.messages) < kFramesToEarn) {
        ++steps;
    }
    if (job.link != LinkChoice::mix || traffic.has_transfers || steps == 1) {
        return;
    }
    if (const PatternReach busy = job.make_pattern().reach(steps); busy.remote_peers != 0) {
        traffic.peers = busy.remote_peers;
        traffic.nodes = busy.remote_nodes;
        traffic.frames_per_peer = frames_for(job, steps * job.messages);
    }
}

uint64_t send_queue_bytes(uint32_t depth) {
    return std::bit_ceil(depth) * (kRequestBytes + kRequestBookkeeping);
}

uint64_t shared_queue_bytes(const tl::srq::Sizes& sizes) {
    uint64_t receives = std::bit_ceil(sizes.rc_pool.most) + std::bit_ceil(sizes.datagram_pool.most);
    for (const tl::srq::PoolSize& pool : sizes.xrc_pools) {
        receives += std::bit_ceil(pool.most);
    }
    return receives * kReceiveEntryBytes + std::bit_ceil(sizes.cq_depth) * kCompletionBytes +
           send_queue_bytes(sizes.datagram_depth);
}

}  // namespace

Plan plan_for(const Job& job) {
    const PatternReach reach = job.make_pattern().reach();
    const tl::srq::Sizes sizes = sizes_of(job);
    const tl::Settings settings{.qp_budget = job.qp_budget, .incoming_budget = job.incoming_budget};
    EndpointLoad traffic = traffic_of(job, reach);
    keep_those_that_earn(job, traffic);
    const EndpointUse prediction = predict(settings, links_of(job.link), sizes, traffic);
    const uint64_t unpinned = shared_queue_bytes(sizes) +
                              prediction.send_qps * send_queue_bytes(sizes.lane_depth) +
                              job.ranks() * kBytesPerRank + reach.peers * kBytesPerContactedPeer;
    return {.send_qps = prediction.send_qps,
            .incoming = prediction.incoming,
            .pinned_bytes = prediction.pinned_bytes,
            .most_pinned_bytes = prediction.most_pinned_bytes,
            .host_bytes = prediction.pinned_bytes + unpinned,
            .most_host_bytes = prediction.most_pinned_bytes + unpinned + job.unexpected_budget};
}

Plan plan_with_private_queues(const Job& job) {
    Job shared = without_connection_budgets(job, LinkChoice::rc);
    const Plan connected = plan_for(shared);
    // Alone on its node, a rank makes no pool for connections.
    shared.nodes = 1;
    const uint64_t pinned =
        plan_for(shared).pinned_bytes + connected.send_qps * kPrivateBuffers * kClassSize.back();
    const uint64_t host = pinned + connected.host_bytes - connected.pinned_bytes +
                          connected.send_qps * kPrivateBuffers * kReceiveEntryBytes;
    return {connected.send_qps, connected.incoming, pinned, pinned, host, host + job.unexpected_budget};
}

Job without_connection_budgets(Job job, LinkChoice link) {
    job.link = link;
    job.qp_budget = kNoBudget;
    job.incoming_budget = kNoBudget;
    return job;
}

std::optional<Job> shrunk_to_fit(Job job, uint64_t bytes_per_rank) {
    constexpr uint64_t kLeastUnexpected = 64 * tl::kKiB;
    for (Plan plan = plan_for(job); plan.most_host_bytes > bytes_per_rank; plan = plan_for(job)) {
        const uint64_t lanes =
            plan.send_qps > 1 ? plan.send_qps * send_queue_bytes(sizes_of(job).lane_depth) : 0;
        const uint64_t pinned = job.pinned_budget > tl::srq::kLeastPinned ? job.pinned_budget : 0;
        const uint64_t unexpected = job.unexpected_budget > kLeastUnexpected ? job.unexpected_budget : 0;
        const uint64_t largest = std::max({lanes, pinned, unexpected});
        if (largest == 0) {
            return std::nullopt;
        }
        if (largest == unexpected) {
            job.unexpected_budget = std::max(unexpected / 2, kLeastUnexpected);
        } else if (largest == pinned) {
            job.pinned_budget = std::max(pinned / 2, tl::srq::kLeastPinned);
        } else {
            job.qp_budget = plan.send_qps / 2;
        }
    }
    return job;
}

}  // namespace trunkline::tools::study
