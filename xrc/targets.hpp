// The receiving side of trunks: this endpoint's pools in the node's domain, and its handles on the targets.
//
// A trunk's first receiver makes its target, and each further one opens it before anything is sent to it, so
// the target outlives whichever of them goes first. A handle is closed only after its sender has released it
// or is lost, and after the completion queue has been emptied. Handles count against the incoming budget.
#pragma once

#include <map>

#include "srq/connections/connected_link.hpp"
#include "verbs/xrc_target.hpp"

namespace tl::xrc {

class Targets final : public srq::TrunkReceiver {
public:
    // `domain_file` names the node's domain, and must stay open. Throws Error.
    Targets(srq::Adapter& adapter, network::Rail& rail, int domain_file);
    ~Targets() override;

    void on_request(network::Route& from, const network::ControlMessage& request) noexcept override;
    void on_release(network::Route& from, bool cut_off) noexcept override;
    bool work() noexcept override;
    bool on_tick() noexcept override;
    void shrink() noexcept override;

private:
    struct Target {
        network::Route* sender = nullptr;
        verbs::XrcTarget handle;
        network::QueuePairEnd own;
        network::QueuePairEnd trunk;
        uint32_t swept_uses = 0;
        uint32_t ticks_left = 0;  // once closed, before it may be destroyed
    };
    struct Request {
        network::Route* sender = nullptr;
        network::ControlMessage control;
    };
    enum class Served : uint8_t { answered, waits, refused };

    bool finds_room() noexcept { return budget_.admits_after_recovery(open_.size() + closed_.size()); }
    Served serve(const Request& request) noexcept;
    Served serve_after_refusal(const Request& request, int error) noexcept;
    Served serve_at_budget(const Request& request) noexcept;
    verbs::XrcTarget hold_target(const Request& request) noexcept;
    int open(const Request& request) noexcept;
    void answer(const Request& request, network::ControlKind kind,
                const network::QueuePairEnd& own = {}) noexcept;
    void close(Rank sender, bool cut_off) noexcept;
    void destroy_closed() noexcept;
    void ask_next_to_leave() noexcept;
    void ask_to_leave(const Target& target) noexcept;

    srq::Adapter& adapter_;
    Counters& counters_;
    srq::DeviceBudget budget_;
    srq::NeighbourBackOff neighbours_;
    int domain_file_;
    verbs::XrcDomain domain_;
    std::deque<srq::FramePool> pools_;
    std::map<Rank, Target> open_;
    std::multimap<Rank, Target> closed_;
    std::vector<Request> requests_;  // at most one for each sender, the oldest first
    network::Hysteresis hysteresis_;
    Rank last_asked_ = kAnyRank;
    Rank last_evicted_ = kAnyRank;
    bool awaits_leaver_ = false;
};

}  // namespace tl::xrc
