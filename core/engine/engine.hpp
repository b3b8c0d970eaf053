// Composes the protocols with the links, and drives them. One thread owns an engine at a time, which
// Ownership sees to; only `nudge` may be called by another.
#pragma once

#include <atomic>

#include "core/base/reentrancy.hpp"
#include "core/engine/counter_file.hpp"
#include "core/engine/deadlock_watch.hpp"
#include "core/engine/guest_keeper.hpp"
#include "core/engine/reports.hpp"
#include "core/peers/self_link.hpp"
#include "core/protocol/handlers.hpp"
#include "core/protocol/one_sided.hpp"
#include "core/protocol/rendezvous.hpp"
#include "core/protocol/segments.hpp"

namespace tl {

struct Membership {
    Rank rank{};
    uint32_t job_size = 1;
    uint64_t job_key = 0;
    Lookup lookup;
    uint32_t ranks_on_host = 0;  // if the launcher has said
    Lookup lookup_at_hand;       // if `lookup` can block: what progress asks in its place
    bool has_job = true;
};

// A link that was made for the engine, or the reason why there is none.
struct OpenedLink {
    std::unique_ptr<Link> link;
    std::string why_missing;
};

class Engine final : public LinkHost {
public:
    using Clock = Instant (*)() noexcept;

    Engine(Settings settings, Membership membership, Clock clock = os::now);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine();

    // ---- Assembly: the links are made with this engine as their host, fill in its address, and are
    // attached.
    Address& address_for_links() noexcept { return address_; }
    void attach(OpenedLink local, OpenedLink network, std::string node, std::string port);

    // ---- The parts that start operations.
    Sender& sender() noexcept { return sender_; }
    Receiver& receiver() noexcept { return receiver_; }
    OneSided& one_sided() noexcept { return one_sided_; }
    Regions& regions() noexcept { return regions_; }
    Handlers& handlers() noexcept { return handlers_; }
    PeerTable& peers() noexcept { return peers_; }
    GuestKeeper& guests() noexcept { return guest_keeper_; }
    LastError& error() noexcept { return error_; }

    // ---- Progress. Returns whether anything happened.
    [[gnu::always_inline]] bool progress(bool skips_neighbours = false) noexcept {
        bool worked = false;
        if (chunker_.can_resume()) [[unlikely]] {
            resume_streams();
        }
        if (local_ != nullptr && !skips_neighbours) {
            worked |= poll(*local_);
        }
        if (network_ != nullptr) [[likely]] {
            worked |= poll(*network_);
        }
        if (!outbox_.empty() || self_.has_frames() || peers_.any_unswept()) [[unlikely]] {
            worked |= work_off_backlog(kTurnsPerPass);
        }
        worked_lately_ |= worked;
        if (count_pass()) [[unlikely]] {
            keep_house();
        }
        return worked;
    }

    // After a send that has finished within its call.
    void progress_if_asked() noexcept {
        if (poll_is_asked_for_) [[unlikely]] {
            progress_as_asked();
        }
    }

    // After an access that has finished within its call. A caller that makes only those never polls, and
    // would neither hear that their owner has died nor seem to be present.
    void progress_now_and_then() noexcept {
        if (count_pass()) [[unlikely]] {
            progress_as_asked();
        }
    }

    bool any_completed() const noexcept { return operations_.any_completed(); }

    // For a caller that takes one completion: true if that is ready, but never twice in a row.
    bool may_skip_neighbours() noexcept {
        has_skipped_ = !has_skipped_ && any_completed();
        return has_skipped_;
    }

    // Whether the caller has anything to do. `kept` is Receiver::kept, as it last knew that.
    bool has_news_since(uint64_t kept) const noexcept {
        return any_completed() || handlers_.any_ready() || chunker_.awaits_caller() ||
               receiver_.kept() != kept;
    }

    size_t collect(std::span<Completion> out) noexcept {
        return operations_.collect(out, [this](const Operation& failed) { reports_.explain(failed); });
    }

    // Before sleeping: false if there is work after all; else a waker or `deadline` will announce some.
    bool arm() noexcept;
    Instant deadline() const noexcept;
    void wake_up() noexcept;

    // For a caller that sleeps elsewhere, and will not say when it wakes.
    void wake_up_in_next_pass() noexcept;

    // The caller is in a wait that only communication can end, and has been for `waited`.
    void note_blocked(Duration waited) noexcept;

    // While the caller is away, nothing runs its lookup or its streams.
    void set_caller_present(bool present) noexcept;

    // From the service thread: returns whether the caller has made progress since the last nudge, and has
    // its next pass look at the clock and the wakers, however rarely it polls.
    bool nudge() noexcept;

    // Closing takes progress until `is_closed`.
    void begin_closing() noexcept;
    bool is_closed() noexcept;

    // At closing's time limit: loses the peers that hold it up, with one warning.
    void give_up_on_the_late() noexcept;

    // ---- Reports.

    // As it was when the links were attached, so any thread may read it. Peers learn of changes by
    // themselves.
    Bytes first_address() const noexcept { return first_address_.bytes(); }

    const Reports& reports() const noexcept { return reports_; }
    const CounterFile& counter_file() const noexcept { return counter_file_; }
    std::string links_report() const;

    // ---- LinkHost.
    const Settings& settings() const noexcept override { return settings_; }
    const Log& log() const noexcept override { return log_; }
    Counters& counters() noexcept override { return counters_; }
    Budgets& budgets() noexcept override { return budgets_; }
    const Address& own_address() const noexcept override { return address_; }
    uint32_t job_size() const noexcept override { return peers_.job_size(); }
    uint64_t job_key() const noexcept override { return job_key_; }
    Instant now() noexcept override { return clock_(); }
    void wake_at(Instant when) noexcept override { link_deadline_ = std::min(link_deadline_, when); }
    const os::DescriptorSet& wakers() noexcept override { return wakers_; }
    std::span<Peer* const> peers_by_rank() const noexcept override { return peers_.by_rank(); }
    Peer* introduce(Bytes address) noexcept override;
    bool has_freed(const AddressHead& guest) noexcept override {
        return peers_.guests().was_released(guest.incarnation);
    }
    std::optional<Address> look_up(Rank rank) noexcept override;
    void deliver(Peer& from, Bytes frame) noexcept override;
    void transfer_ended(RecordId id, size_t length, TransferEnd end) noexcept override;
    void ask_for_poll() noexcept override { poll_is_asked_for_ = true; }
    void try_again(Peer& peer) noexcept override { outbox_.schedule_if_backlogged(peer); }
    void peer_lost(Peer& peer, Status status, std::string_view why) noexcept override;
    void give_up(Peer& peer, std::string_view why) noexcept override;

private:
    static constexpr size_t kTurnsPerPass = 32;
    static constexpr const char* kNoNestedDriving = "no link is driven, armed or closed from inside a link";

    struct Dispatch;

    template <typename Visit>
    void for_each_link(Visit visit) const {
        for (Link* link : {local_.get(), network_.get()}) {
            if (link != nullptr) {
                visit(*link);
            }
        }
    }

    template <typename Visit>
    void drive_each_link(Visit visit) {
        const auto driving = driving_.enter(kNoNestedDriving);
        for_each_link(visit);
    }

    template <typename SomeLink>
    [[gnu::always_inline]] bool poll(SomeLink& link) noexcept {
        const auto driving = driving_.enter(kNoNestedDriving);
        return link.poll();
    }

    // Returns whether it is time to look at the clock.
    [[gnu::always_inline]] bool count_pass() noexcept {
        const int32_t passes = passes_left_.load(std::memory_order_relaxed) - 1;
        passes_left_.store(passes, std::memory_order_relaxed);
        return passes <= 0;
    }

    // engine.cpp
    void deliver_to_posted(Peer& from, Bytes frame) noexcept;
    void dispatch(Peer& from, Bytes frame) noexcept;
    void progress_as_asked() noexcept;
    void resume_streams() noexcept;
    bool work_off_backlog(size_t turns) noexcept;
    void sweep_lost_peers() noexcept;
    void hold_peers() noexcept;
    void drop_peers() noexcept;

    // engine_timers.cpp
    void keep_house() noexcept;
    void run_timers(Instant now) noexcept;
    void check_awaited_peers(Instant now) noexcept;

    Settings settings_;
    Log log_;
    Counters counters_;
    Budgets budgets_;
    LastError error_;
    Address address_;
    PackedAddress first_address_;
    uint64_t job_key_;
    Clock clock_;
    os::DescriptorSet wakers_;

    PeerTable peers_;
    MemoryShare memory_share_;
    Operations operations_;
    Outbox outbox_;
    FlowControl flow_;
    Regions regions_;
    Chunker chunker_;
    ChunkSender chunk_sender_;
    OnNodeTuning tuning_;
    Rendezvous rendezvous_;
    Sender sender_;
    Receiver receiver_;
    Segments segments_;
    OneSided one_sided_;
    HandlerCopies handler_copies_;
    Handlers handlers_;
    Reports reports_;
    DeadlockWatch deadlock_watch_;
    CounterFile counter_file_;
    GuestKeeper guest_keeper_;

    // Declared after the peers and the operations, whose memory they use until they are destroyed.
    SelfLink self_;
    std::unique_ptr<Link> local_;
    std::unique_ptr<Link> network_;
    std::string missing_links_;
    Phase<> driving_;  // inside a link's poll, on_timer, on_event or check

    // Reading the clock costs as much as several idle passes, so it is done only once in many.
    std::atomic<int32_t> passes_left_ = 0;
    std::atomic<bool> caller_seen_ = false;
    std::atomic<bool> event_due_ = false;
    bool worked_lately_ = false;
    bool has_skipped_ = false;
    bool poll_is_asked_for_ = false;
    bool caller_present_ = true;
    bool closing_ = false;
    uint8_t check_round_ = 0;
    Instant last_work_;
    Instant last_event_check_;
    Instant link_deadline_ = os::kNever;
    Instant next_check_;
};

}  // namespace tl
