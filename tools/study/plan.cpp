#include "tools/study/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/network/network.hpp"
#include "core/network/striping.hpp"
#include "core/protocol/frame.hpp"
#include "srq/connections/earning.hpp"
#include "tools/study/prediction.hpp"

namespace trunkline::tools::study {
namespace {

using tl::LinkKind;
using tl::network::kClassSize;
using tl::network::kFramesToEarn;

// The bounds that the library keeps.
constexpr uint64_t kBytesPerRank = 16;
constexpr uint64_t kBytesPerContactedPeer = 512;

// A peer's first message is answered with a FIN, and with credit. So may those sent before the credit
// arrives.
constexpr uint64_t kUsualAnswers = 2;

// mlx5's entries. A request has 192 bytes of overhead (XRC: 16 more) and its inline data, in units of 64.
constexpr uint64_t kRequestBytes = 448;
constexpr uint64_t kRequestBookkeeping = kRequestBytes / 4;
constexpr uint64_t kReceiveEntryBytes = 32;
constexpr uint64_t kCompletionBytes = 64;

tl::LinkSet links_of(StudiedLinks link) {
    tl::LinkSet links;
    for (const auto& [choice, kind] : {std::pair(StudiedLinks::rc, LinkKind::rc),
                                       {StudiedLinks::xrc, LinkKind::xrc},
                                       {StudiedLinks::ud, LinkKind::ud}}) {
        if (link == choice || link == StudiedLinks::mix) {
            links.add(kind);
        }
    }
    return links;
}

// Of each rail.
tl::srq::Sizes sizes_of(const Job& job) {
    return tl::srq::sizes_for(links_of(job.link), job.pinned_budget / rails_in_use(job),
                              {.mtu = static_cast<uint32_t>(job.mtu)});
}

// The frames that go each way when two ranks send each other so many messages. Synchronous sends are each
// answered with a FIN.
uint64_t frames_for(const Job& job, uint64_t messages, uint64_t answers) noexcept {
    return job.paced ? 2 * messages : messages + answers;
}

// With few messages, only a peer to which several steps lead earns a connection.
void keep_those_that_earn(const Job& job, uint64_t answers, EndpointLoad& load) {
    uint64_t steps = 1;
    while (frames_for(job, steps * job.messages, answers) < kFramesToEarn) {
        ++steps;
    }
    if (job.link != StudiedLinks::mix || load.has_transfers || steps == 1) {
        return;
    }
    if (const PatternReach busy = job.make_pattern().reach(steps); busy.remote_peers != 0) {
        load.peers = busy.remote_peers;
        load.nodes = busy.remote_nodes;
        load.frames_per_peer = frames_for(job, steps * job.messages, answers);
    }
}

// Their data counts for little, unless timing has it acknowledged early. Most answers stand for that.
bool long_messages_earn(const Job& job, uint64_t answers) noexcept {
    const uint64_t full_frames = job.messages * (job.message_bytes / tl::network::kEagerLimit);
    const bool waits = answers != 0 && job.message_bytes > tl::srq::Earning::kLongestInFrames;
    return full_frames >= tl::srq::Earning::kFullFramesToEarn || waits || answers == kFramesToEarn;
}

// If a rank sends each peer so many `answers` beside its messages. Frames all take the first rail, so
// the others are idle unless they carry `stripes`.
EndpointUse use_of(const Job& job, const PatternReach& reach, uint64_t answers, bool stripes) {
    const bool is_rendezvous = job.message_bytes > tl::network::kEagerLimit;
    // Every sender of an incast has its window open at once. Elsewhere ranks keep step with each other.
    const uint64_t senders = job.pattern == PatternKind::incast ? reach.remote_peers : 1;
    EndpointLoad load{.peers = reach.remote_peers,
                      .nodes = reach.remote_nodes,
                      .frames_per_peer = frames_for(job, job.messages, answers),
                      .frame_length = sizeof(tl::frame::Eager) + (is_rendezvous ? 0 : job.message_bytes),
                      .burst = std::min(kWindow * senders, reach.remote_peers * job.messages),
                      .has_transfers = is_rendezvous && long_messages_earn(job, answers)};
    keep_those_that_earn(job, answers, load);
    const uint64_t rails = rails_in_use(job);
    const tl::Settings share{.qp_budget = job.qp_budget / rails,
                             .incoming_budget = job.incoming_budget / rails};
    const tl::srq::Sizes sizes = sizes_of(job);
    EndpointUse use = predict(share, links_of(job.link), sizes, load);
    const EndpointUse side = stripes ? use : predict(share, links_of(job.link), sizes, {});
    for (const auto figure :
         {&EndpointUse::send_qps, &EndpointUse::incoming, &EndpointUse::least_pinned_bytes,
          &EndpointUse::pinned_bytes, &EndpointUse::most_pinned_bytes}) {
        use.*figure += (rails - 1) * side.*figure;
    }
    return use;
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

uint64_t rails_in_use(const Job& job) noexcept {
    const uint64_t most =
        std::min({job.pinned_budget / tl::srq::kLeastPinned, job.qp_budget, job.incoming_budget});
    return std::clamp<uint64_t>(most, 1, job.rails);
}

JobPlan plan_for(const Job& job) {
    const PatternReach reach = job.make_pattern().reach();
    const tl::srq::Sizes sizes = sizes_of(job);
    const bool stripes = job.message_bytes >= tl::network::Striping::kShortest;
    const EndpointUse use = use_of(job, reach, kUsualAnswers, stripes);
    // Whatever the timing, the messages alone earn some connections, and at most every peer earns one.
    const EndpointUse least = use_of(job, reach, 0, false);
    const EndpointUse most = use_of(job, reach, kFramesToEarn, stripes);
    const uint64_t pinned = job.paced ? least.least_pinned_bytes : use.pinned_bytes;
    const uint64_t unpinned = rails_in_use(job) * shared_queue_bytes(sizes) +
                              use.send_qps * send_queue_bytes(sizes.lane_depth) +
                              job.ranks() * kBytesPerRank + reach.peers * kBytesPerContactedPeer;
    return {.least_send_qps = least.send_qps,
            .send_qps = use.send_qps,
            .most_send_qps = most.send_qps,
            .incoming = use.incoming,
            .least_pinned_bytes = least.least_pinned_bytes,
            .pinned_bytes = pinned,
            .most_pinned_bytes = use.most_pinned_bytes,
            .least_host_bytes = least.least_pinned_bytes + unpinned,
            .host_bytes = pinned + unpinned,
            .most_host_bytes = use.most_pinned_bytes + unpinned + job.unexpected_budget};
}

JobPlan plan_with_private_queues(const Job& job) {
    Job shared = without_connection_budgets(job, StudiedLinks::rc);
    shared.rails = 1;
    const JobPlan connected = plan_for(shared);
    // Alone on its node, a rank makes no pool for connections.
    shared.nodes = 1;
    const uint64_t pinned =
        plan_for(shared).pinned_bytes + connected.send_qps * kPrivateBuffers * kClassSize.back();
    const uint64_t host = pinned + connected.host_bytes - connected.pinned_bytes +
                          connected.send_qps * kPrivateBuffers * kReceiveEntryBytes;
    return {.least_send_qps = connected.send_qps,
            .send_qps = connected.send_qps,
            .most_send_qps = connected.send_qps,
            .incoming = connected.incoming,
            .least_pinned_bytes = pinned,
            .pinned_bytes = pinned,
            .most_pinned_bytes = pinned,
            .least_host_bytes = host,
            .host_bytes = host,
            .most_host_bytes = host + job.unexpected_budget};
}

Job without_connection_budgets(Job job, StudiedLinks link) {
    job.link = link;
    job.qp_budget = kNoBudget;
    job.incoming_budget = kNoBudget;
    return job;
}

std::optional<Job> shrunk_to_fit(Job job, uint64_t bytes_per_rank) {
    constexpr uint64_t kLeastUnexpected = 64 * tl::kKiB;
    for (JobPlan plan = plan_for(job); plan.most_host_bytes > bytes_per_rank; plan = plan_for(job)) {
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
            job.qp_budget = std::min(job.qp_budget, plan.send_qps * rails_in_use(job)) / 2;
        }
    }
    return job;
}

}  // namespace trunkline::tools::study
