// What every connected carrier decides alike, without a device: who waits for a connection, how long a peer
// backs off, which connection is evicted, and when a closed one may be destroyed.
//
// Time is counted in ticks, which the carrier passes in, and which stop when the endpoint does. A closed
// connection counts against the budget until it has been buried.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "core/network/hysteresis.hpp"
#include "core/network/jitter.hpp"
#include "core/network/route.hpp"

namespace tl::network {

// A peer that has wanted a connection, or asked for one.
struct Applicant : LinkState {
    static constexpr auto kRole = CarrierRole::connections;

    Route* route = nullptr;
    Applicant* next_queued = nullptr;
    Applicant* next_timed = nullptr;
    uint16_t setbacks = 0;   // refusals that may pass, since it last got a connection
    uint8_t failures = 0;    // breaks and lasting refusals, since its traffic last got through
    uint8_t wait_ticks = 0;  // until its timer is due
    bool queued : 1 = false;
    bool timed : 1 = false;
    bool is_counted : 1 = false;  // its first frames are, in `earned`
    uint16_t earned : 10 = 0;     // towards its first connection, where it has datagrams

    bool is_listed() const noexcept { return queued || timed; }
};

// A connection, as the policy sees it.
class Tenure {
public:
    struct Standing {
        bool is_leaving = false;  // its place will be free without an eviction
        bool can_leave = true;
        bool in_handshake = false;  // this side's request awaits its answer
        bool has_carried = false;
        bool is_wanted_here = false;  // so that, until it has carried something, it has been of no use
        bool is_idle = false;
        bool is_silent = false;  // so is every peer that it serves
    };

    Tenure() = default;
    Tenure(const Tenure&) = delete;
    Tenure& operator=(const Tenure&) = delete;
    virtual ~Tenure() = default;

    virtual Standing standing() const noexcept = 0;

    // Changes whenever it is used.
    virtual uint32_t uses() const noexcept = 0;

    // Once closed: whether the device is known to hold no receive buffer for it.
    virtual bool is_flushed() const noexcept = 0;

private:
    friend class ConnectionPolicy;

    std::list<std::unique_ptr<Tenure>>::iterator place_;
    uint64_t stamp_ = 0;  // among equals, the lowest is evicted
    uint32_t since_ = 0;
    uint32_t swept_uses_ = 0;
};

struct ConnectionRules {
    Duration tick{};

    // The ticks for which a connection that has been of use is safe from eviction.
    uint32_t idle_turn = 0;
    uint32_t busy_turn = 0;

    // Of those that have had their turn, an idle one goes before any that is busy.
    bool idle_go_first = false;

    uint16_t most_rest_doublings = 0;  // at most 7

    // Rests are of a random length, so that two who have turned each other away do not meet again.
    bool rests_vary = false;
};

class ConnectionPolicy {
public:
    using Tenures = std::list<std::unique_ptr<Tenure>>;

    // A peer is given up after this many failures in a row, which takes a few seconds.
    static constexpr uint8_t kMostFailures = 20;
    static constexpr uint8_t kFailuresWithoutRest = 2;

    // A failed queue pair has given its buffers back after this many ticks, if no event says so sooner.
    static constexpr uint32_t kLingerTicks = 2;

    explicit ConnectionPolicy(const ConnectionRules& rules) noexcept : rules_(rules) {}

    void advance() noexcept { ++tick_; }
    uint32_t tick() const noexcept { return tick_; }

    // ---- Who waits. First come, first served.

    void enqueue(Applicant& applicant) noexcept;
    bool anyone_waits() const noexcept { return !queued_.empty(); }

    // Gives each a turn. `still_waits` may enqueue others, who get theirs in the next call.
    template <typename StillWaits>
    void serve(StillWaits still_waits) noexcept {
        Line<&Applicant::next_queued> staying;
        queued_.consume([&](Applicant& each) {
            if (still_waits(each)) {
                staying.push(each);
            } else {
                each.queued = false;
            }
        });
        queued_.consume([&](Applicant& newcomer) { staying.push(newcomer); });
        queued_ = staying;
    }

    // Removes the applicants of the peers that are going.
    template <typename Applicants>
    void drop_peers(Applicants& applicants) noexcept {
        std::erase_if(bans_, [](const auto& ban) { return ban.first->route->is_going(); });
        applicants.remove_if([](const Applicant& each) { return each.route->is_going(); });
    }

    // ---- Back-off.

    // Returns whether this failure is the one that gives the peer up.
    static bool count_failure(Applicant& applicant) noexcept;
    static bool is_given_up(const Applicant& applicant) noexcept {
        return applicant.failures >= kMostFailures;
    }

    // For a peer that is given up but has another link: whether it may have one more try. It must wait a
    // second for that, and twice as long each time that it is soon given up again.
    bool pardon(Applicant& applicant, Instant now) noexcept;

    static void count_setback(Applicant& applicant) noexcept;

    // Gives the peer up if its longest rests add up to `limit`.
    void limit_setbacks(Applicant& applicant, Duration limit) const noexcept;

    // Both set its timer, for twice as long each time. The first few failures need no rest: it returns false.
    void rest_after_setback(Applicant& applicant, uint64_t random) noexcept;
    bool rest_after_failure(Applicant& applicant) noexcept;

    void set_timer(Applicant& applicant, uint32_t ticks) noexcept;

    // From now on each timer is up to a quarter shorter or longer, so that thousands do not repeat in step.
    void vary_timers(uint64_t seed) noexcept { jitter_.emplace(seed); }

    // After each tick: how much later than usual the next should come. Endpoints that began together also
    // tick together, so each shifts its ticks once when its timers start.
    Duration take_shift() noexcept;

    // Has run_timers visit it, and leaves its timer as it is.
    void keep_visiting(Applicant& applicant) noexcept;
    bool has_timers() const noexcept { return !timed_.empty(); }

    // Once for each tick. `visit(applicant, is_due)` returns whether it must be visited again.
    template <typename Visit>
    void run_timers(Visit visit) noexcept {
        timed_.consume([&](Applicant& each) {
            const bool is_due = each.wait_ticks != 0 && --each.wait_ticks == 0;
            const bool stays = visit(each, is_due);
            each.timed = false;
            if (stays) {
                keep_visiting(each);
            } else {
                each.wait_ticks = 0;
            }
        });
    }

    // ---- Connections and their eviction.

    // Throws std::bad_alloc.
    void open(std::unique_ptr<Tenure> tenure);

    // `visit` may close the one that it is given.
    template <typename Connection, typename Visit>
    void for_each_open(Visit visit) noexcept {
        for (auto each = open_.begin(); each != open_.end();) {
            visit(static_cast<Connection&>(**each++));
        }
    }

    // The closed ones too.
    template <typename Connection, typename Visit>
    void for_each_unburied(Visit visit) const noexcept {
        for (const Tenures* tenures : {&open_, &closed_}) {
            for (const auto& each : *tenures) {
                visit(static_cast<const Connection&>(*each));
            }
        }
    }

    // Among equals it is now the last to be evicted.
    void touch(Tenure& tenure) noexcept { tenure.stamp_ = ++last_stamp_; }

    // In ticks, since it was opened or its clock restarted.
    uint32_t age_of(const Tenure& tenure) const noexcept { return tick_ - tenure.since_; }
    void restart_clock(Tenure& tenure) const noexcept { tenure.since_ = tick_; }

    // Whether it has been of use, or has had time enough to be.
    bool has_had_its_turn(const Tenure& tenure) const noexcept;
    uint32_t handshake_turn() const noexcept { return handshake_turn_; }

    // The one that should make way for peers with no other link, who need that many places: none if enough
    // are going already, or if none has had its turn. With `yield`, those in a handshake may go too.
    Tenure* next_to_go(size_t needed, bool yield = false) noexcept;

    // Endpoints whose own requests fill their budgets could wait for each other in a circle.
    bool all_await_answers() const noexcept;

    // A peer that can use datagrams was denied a connection. Returns one that should go, if any.
    Tenure* deny(uint32_t weight) noexcept;
    void regret() noexcept { hysteresis_.regret(); }

    // ---- Burial.

    // It stays valid until `take_settled` gives it out.
    void close(Tenure& tenure) noexcept;
    bool has_closed() const noexcept { return !closed_.empty(); }
    bool all_closed_are_settled() const noexcept;

    // The closed ones that may be destroyed.
    Tenures take_settled() noexcept;

    void destroy_all() noexcept;

private:
    static constexpr uint32_t kShortestTurn = 5;

    // First in, first out, through one of Applicant's own pointers, so that joining cannot fail.
    template <Applicant* Applicant::*Next>
    class Line {
    public:
        bool empty() const noexcept { return head_ == nullptr; }

        void push(Applicant& applicant) noexcept {
            applicant.*Next = nullptr;
            (empty() ? head_ : tail_->*Next) = &applicant;
            tail_ = &applicant;
        }

        // Empties the list and visits those that were in it. `visit` may push any that has been visited.
        template <typename Visit>
        void consume(Visit visit) noexcept {
            for (Applicant* each = std::exchange(head_, nullptr); each != nullptr;) {
                visit(*std::exchange(each, each->*Next));
            }
        }

    private:
        Applicant* head_ = nullptr;
        Applicant* tail_ = nullptr;
    };

    struct Ban {
        Instant until{};
        Duration length{};
        bool is_served = false;
    };

    uint32_t turn_of(const Tenure::Standing& standing) const noexcept;
    bool is_settled(const Tenure& tenure) const noexcept;

    Line<&Applicant::next_queued> queued_;
    Line<&Applicant::next_timed> timed_;
    ConnectionRules rules_;
    std::optional<Jitter> jitter_;
    bool had_timers_ = false;  // after the last tick
    uint32_t tick_ = 0;
    uint32_t handshake_turn_ = kShortestTurn;
    uint64_t last_stamp_ = 0;
    Hysteresis hysteresis_;
    std::unordered_map<const Applicant*, Ban> bans_;
    Tenures open_;
    Tenures closed_;
};

}  // namespace tl::network
