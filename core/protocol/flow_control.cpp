#include "core/protocol/flow_control.hpp"

#include <algorithm>

namespace tl {
namespace {

// A sender's allowance starts small and doubles each time it has spent half.
constexpr uint64_t kFirstGrant = 64 * kKiB;
constexpr uint64_t kLargestGrant = 8 * kMiB;
constexpr uint64_t kLargestShareOfBudget = 8;

// A holder is idle if it spends nothing for this long.
constexpr Duration kIdleTime = std::chrono::milliseconds(100);

}  // namespace

FlowControl::FlowControl(LinkHost& host, Outbox& outbox)
    : used_(host.counters().unexpected_bytes),
      budget_(host.settings().unexpected_budget),
      room_(budget_ - spare_share(budget_)),
      host_(host),
      outbox_(outbox) {
    host.counters().unexpected_budget = budget_;
}

void FlowControl::grant(Peer& peer) noexcept {
    const uint64_t fair_share = budget_ / 2 / (holders_.size() + 1);
    const uint64_t wanted = std::min({std::max(kFirstGrant, uint64_t{2} * peer.grant_size), kLargestGrant,
                                      budget_ / kLargestShareOfBudget, fair_share});
    const uint64_t unpromised = budget_ / 2 - promised_;
    const uint64_t size =
        std::min(wanted, peer.granted + std::min(unpromised, room_ - used_.now - promised_));
    if (size < wanted && unpromised < wanted) {
        reclaim_from_idle();
    }
    // A grant that buys little would only trade one reply per message for another.
    if (size < uint64_t{peer.granted} + std::max<uint64_t>(wanted / 4, charge_for(0))) {
        return;
    }
    if (!peer.holds_grant && !try_append(holders_, peer.rank)) {
        return;
    }
    const auto more = static_cast<uint32_t>(size - peer.granted);
    peer.holds_grant = true;
    peer.grant_size = static_cast<uint32_t>(size);
    peer.granted += more;
    peer.granted_when_seen = 0;
    promised_ += more;
    outbox_.reply(peer, frame::Allowance{.kind = frame::Kind::allow, .bytes = more});
}

void FlowControl::reclaim_from_idle() noexcept {
    const Instant now = host_.now();
    if (now < next_reclaim_) {
        return;
    }
    next_reclaim_ = now + kIdleTime;
    for (const Rank rank : holders_) {
        Peer* holder = host_.find_peer(rank);
        if (std::exchange(holder->granted_when_seen, holder->granted) != holder->granted) {
            continue;
        }
        holder->holds_grant = false;
        holder->grant_size = 0;
        if (holder->granted != 0) {
            outbox_.reply(*holder, frame::Allowance{.kind = frame::Kind::reclaim});
        }
    }
    std::erase_if(holders_, [this](Rank rank) { return !host_.find_peer(rank)->holds_grant; });
}

bool FlowControl::on_frame(Peer& peer, const frame::Allowance& frame) noexcept {
    if (frame.kind == frame::Kind::surrender) {
        return redeem(peer, frame.bytes);
    }
    // Only a peer that this side has sent to has a reason for the other two.
    if (peer.link == nullptr || uint64_t{peer.allowance} + frame.bytes > kLargestGrant) {
        return false;
    }
    if (frame.kind == frame::Kind::allow) {
        peer.allowance += frame.bytes;
    } else {
        const uint32_t unused = std::exchange(peer.allowance, 0);
        outbox_.reply(peer, frame::Allowance{.kind = frame::Kind::surrender, .bytes = unused});
    }
    return true;
}

void FlowControl::forget(Peer& peer) noexcept {
    promised_ -= std::exchange(peer.granted, 0);
    if (peer.holds_grant) {
        peer.holds_grant = false;
        std::erase(holders_, peer.rank);
    }
}

}  // namespace tl
