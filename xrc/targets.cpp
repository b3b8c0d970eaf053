#include "xrc/targets.hpp"

#include <algorithm>

#include "core/network/connection_policy.hpp"

namespace tl::xrc {

namespace {

// A sender that polls rarely is silent too. It keeps its target this long, unless it has used it.
constexpr Duration kTimeToUseTarget = std::chrono::seconds(3);

}  // namespace

using network::ControlKind;
using network::Route;

Targets::Targets(srq::Adapter& adapter, network::Rail& rail, srq::SharedSendQueue& queue, int domain_file)
    : adapter_(adapter),
      rail_(rail),
      queue_(queue),
      counters_(adapter.host().counters()),
      budget_(adapter.host(), adapter.host().budgets().incoming, adapter.share().incoming),
      neighbours_([&adapter] { return adapter.host().now(); }),
      domain_file_(domain_file),
      domain_(
          verbs::or_throw(verbs::open_xrc_domain(adapter.port().context(), domain_file), "an XRC domain")) {
    for (const srq::PoolSize& size : adapter.sizes().xrc_pools) {
        pools_.emplace_back(adapter, rail, size);
    }
}

Targets::~Targets() {
    counters_.incoming.subtract(open_.size() + closed_.size());
}

void Targets::on_request(Route& from, const network::ControlMessage& request) noexcept {
    const auto waiting = std::ranges::find(requests_, &from, &TargetRequest::sender);
    if (waiting != requests_.end()) {
        waiting->control = request;
    } else if (!try_append(requests_, TargetRequest{&from, request})) {
        return;  // it will be repeated
    }
    const auto held = open_.find(from.id());
    if (held != open_.end() &&
        (held->second.trunk != request.own || (request.other && request.other != held->second.own))) {
        close(from.id(), true);
    }
}

void Targets::on_release(Route& from, bool cut_off) noexcept {
    std::erase_if(requests_, [&](const TargetRequest& each) { return each.sender == &from; });
    close(from.id(), cut_off);
}

// A target keeps the buffer of half a frame until it fails, and no event is promised for when it has.
void Targets::close(SenderKey sender, bool cut_off) noexcept {
    auto target = open_.extract(sender);
    if (target && cut_off) {
        target.mapped().handle.move_to_error();
        target.mapped().ticks_left = network::ConnectionPolicy::kLingerTicks;
    }
    closed_.insert(std::move(target));
}

void Targets::destroy_closed() noexcept {
    const auto is_settled = [](const auto& entry) { return entry.second.ticks_left == 0; };
    // Draining can close more, and the completions of those need not have been reached.
    while (const auto settled = std::ranges::count_if(closed_, is_settled)) {
        const size_t before = closed_.size();
        adapter_.drain();
        if (closed_.size() == before) {
            std::erase_if(closed_, is_settled);
            counters_.incoming.subtract(settled);
            awaits_leaver_ = false;
        }
    }
}

bool Targets::work() noexcept {
    destroy_closed();
    bool has_only_target = true;
    std::erase_if(requests_, [&](const TargetRequest& request) {
        const Served served = serve(request);
        has_only_target = has_only_target && served != Served::refused;
        return served != Served::waits;
    });
    return has_only_target;
}

Targets::Served Targets::serve(const TargetRequest& request) noexcept {
    const SenderKey sender = request.sender->id();
    if (!open_.contains(sender)) {
        if (!finds_room()) {
            return serve_at_budget(request);
        }
        if (const int error = srq::shedding_if_refused(adapter_, [&] { return open(request); }); error != 0) {
            return serve_after_refusal(request, error);
        }
    }
    answer(request, ControlKind::accept, open_.find(sender)->second.own);
    return Served::answered;
}

Targets::Served Targets::serve_after_refusal(const TargetRequest& request, int error) noexcept {
    if (error == EINVAL && request.control.other) {
        answer(request, ControlKind::stale);
        return Served::answered;
    }
    adapter_.host().log().info("the adapter refuses an XRC target or its pools: ", error_text(error));
    if (srq::is_exhaustion(error) && !open_.empty()) {
        budget_.lower_to(open_.size());
        return serve_at_budget(request);
    }
    adapter_.send_control(*request.sender, {.kind = ControlKind::unable,
                                            .weight = static_cast<uint8_t>(srq::is_transient(error)),
                                            .epoch = request.control.epoch});
    return srq::is_exhaustion(error) ? Served::refused : Served::answered;
}

Targets::Served Targets::serve_at_budget(const TargetRequest& request) noexcept {
    if (request.control.weight == 0 || !closed_.empty()) {
        if (!awaits_leaver_ && closed_.empty()) {
            ++counters_.incoming_budget_hits;
            if (!cut_off_a_silent_sender()) {
                ask_next_to_leave();
            }
        }
        return Served::waits;
    }
    ++counters_.incoming_budget_hits;
    if (last_evicted_ == request.sender->id()) {
        last_evicted_ = kNobody;
        hysteresis_.regret();
    }
    if (hysteresis_.deny(request.control.weight)) {
        const auto idle = network::Hysteresis::sweep(
            open_, [](auto& entry) -> uint32_t& { return entry.second.swept_uses; },
            [](const auto& entry) { return static_cast<uint32_t>(entry.second.sender->main().next_in); });
        if (idle != open_.end()) {
            last_evicted_ = idle->first;
            ask_to_leave(idle->second);
        }
    }
    answer(request, ControlKind::busy);
    return Served::answered;
}

// Opens the trunk's target, or makes it if the sender knows of none.
verbs::XrcTarget Targets::hold_target(const TargetRequest& request) noexcept {
    const auto failure = [](int error) { return verbs::XrcTarget(verbs::Qp::failure(error)); };
    const verbs::Port& port = adapter_.port();
    const network::QueuePairEnd& trunk = request.control.own;
    const verbs::FarEnd far{srq::NetworkAddress::of(*request.sender).port, trunk.number, trunk.first_packet};
    if (const network::QueuePairEnd& existing = request.control.other) {
        verbs::XrcTarget opened = verbs::XrcTarget::open(domain_.get(), domain_file_, existing.number);
        // If so, the target has gone, and another trunk's has its number.
        return opened && opened.leads_elsewhere(port, far) ? failure(EINVAL) : std::move(opened);
    }
    verbs::Qp made = verbs::make_xrc_target(port, domain_.get());
    const auto connect = [&] { return verbs::connect(port, made.get(), far, 0); };
    const int error = made ? neighbours_.attempt(far.port, connect) : made.error();
    return error != 0 ? failure(error) : verbs::XrcTarget(std::move(made));
}

// Returns 0 or errno.
int Targets::open(const TargetRequest& request) noexcept {
    for (srq::FramePool& pool : pools_) {
        if (const int error = pool.open(domain_.get()); error != 0) {
            return error == EINVAL ? EOPNOTSUPP : error;
        }
    }
    verbs::XrcTarget handle = hold_target(request);
    if (!handle) {
        return handle.error();
    }
    const network::QueuePairEnd own{handle.number(), 0};
    const auto unswept = static_cast<uint32_t>(request.sender->main().next_in) - 1;
    try {
        open_.emplace(request.sender->id(),
                      HeldTarget{request.sender, std::move(handle), own, request.control.own,
                                 adapter_.host().now(), request.sender->main().next_in, unswept});
    } catch (const std::bad_alloc&) {
        return ENOMEM;
    }
    counters_.incoming.add();
    return 0;
}

void Targets::answer(const TargetRequest& request, ControlKind kind,
                     const network::QueuePairEnd& own) noexcept {
    network::ControlMessage control{.kind = kind, .epoch = request.control.epoch, .own = own};
    std::ranges::transform(pools_, control.pools.begin(), &srq::FramePool::number);
    control.remote_key = kind == ControlKind::accept ? queue_.flush_key() : 0;
    adapter_.send_control(*request.sender, control);
}

// Its trunk breaks, and is replayed when it runs again.
bool Targets::cut_off_a_silent_sender() noexcept {
    const Instant now = adapter_.host().now();
    const auto silent = std::ranges::find_if(open_, [&](const auto& entry) {
        const HeldTarget& target = entry.second;
        return target.sender->is_silent() && (target.sender->main().next_in != target.first_frame ||
                                              now - target.opened >= kTimeToUseTarget);
    });
    if (silent == open_.end()) {
        return false;
    }
    ask_to_leave(silent->second);
    close(silent->first, true);
    return true;
}

// In turn, since one that is stopped never answers.
void Targets::ask_next_to_leave() noexcept {
    auto next = open_.upper_bound(last_asked_);
    next = next == open_.end() ? open_.begin() : next;
    if (next != open_.end()) {
        last_asked_ = next->first;
        awaits_leaver_ = true;
        ask_to_leave(next->second);
    }
}

void Targets::ask_to_leave(const HeldTarget& target) noexcept {
    adapter_.send_control(*target.sender, {.kind = ControlKind::leave, .other = target.trunk});
    rail_.listener().doubt(*target.sender);
}

bool Targets::on_tick() noexcept {
    for (auto& [sender, target] : closed_) {
        target.ticks_left -= target.ticks_left != 0 ? 1 : 0;
    }
    awaits_leaver_ = false;
    return !requests_.empty() || !closed_.empty();
}

void Targets::hold_peers() const noexcept {
    const auto hold_all = [](const auto& targets) {
        for (const auto& [key, target] : targets) {
            target.sender->peer->hold();
        }
    };
    hold_all(open_);
    hold_all(closed_);
    for (const TargetRequest& request : requests_) {
        request.sender->peer->hold();
    }
}

void Targets::shut_down() noexcept {
    requests_.clear();
    while (!open_.empty()) {
        close(open_.begin()->first, true);
    }
}

void Targets::shrink() noexcept {
    if (open_.size() > 1) {
        budget_.lower_to(open_.size() - 1);
    }
    ask_next_to_leave();
}

}  // namespace tl::xrc
