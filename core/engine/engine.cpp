#include "core/engine/engine.hpp"

namespace tl {
namespace {

constexpr const char* kOnlyWhenDriven = "a link calls back only from poll, on_timer, on_event and check";

bool is_owed_frames(const Peer& peer) noexcept {
    try {
        return !peer.controls.empty() || (peer.link != nullptr && !peer.link->waits_for(peer).empty());
    } catch (const std::bad_alloc&) {
        return true;
    }
}

}  // namespace

// Hands each kind of frame to the part that acts on it.
struct Engine::Dispatch {
    Engine& engine;
    Peer& from;

    [[gnu::always_inline]] bool operator()(const frame::Eager& eager, Bytes payload) const noexcept {
        return engine.receiver_.on_eager(from, eager, payload);
    }
    bool operator()(const frame::WideEager& eager, Bytes payload) const noexcept {
        return engine.receiver_.on_wide_eager(from, eager, payload);
    }
    bool operator()(const frame::Withdraw& withdraw) const noexcept {
        engine.receiver_.on_withdraw(from, withdraw);
        return true;
    }
    bool operator()(const frame::Part& part, Bytes payload) const noexcept {
        return engine.chunker_.on_part(from, part, payload);
    }
    bool operator()(frame::Bundle /*tag*/, Bytes whole) const noexcept {
        return bundle::for_each_frame(whole, [this](Bytes each) { engine.deliver(from, each); });
    }
    bool operator()(const frame::FirstSegment& first, Bytes payload) const noexcept {
        return engine.segments_.on_first(from, first, payload);
    }
    bool operator()(const frame::NextSegment& /*segment*/, Bytes payload) const noexcept {
        return engine.segments_.on_next(from, payload);
    }
    bool operator()(const frame::Query& query) const noexcept {
        engine.chunker_.on_query(from, query);
        return true;
    }
    bool operator()(const frame::Rts& rts, Bytes payload) const noexcept {
        return engine.receiver_.on_rts(from, rts, payload);
    }
    bool operator()(const frame::Release& release) const noexcept {
        return engine.rendezvous_.on_release(from, release);
    }
    bool operator()(const frame::Credit& credit) const noexcept {
        const bool valid = engine.flow_.on_frame(from, credit);
        engine.receiver_.refills().fetch();
        return valid;
    }
    bool operator()(const frame::Refill& refill, Bytes payload) const noexcept {
        return refill.kind == frame::Kind::fetch
                   ? payload.empty() && engine.rendezvous_.on_fetch(from, refill)
                   : engine.receiver_.on_refill(from, refill, payload);
    }
    bool operator()(const frame::Cts& cts) const noexcept { return engine.rendezvous_.on_cts(from, cts); }
    bool operator()(const frame::Data& data, Bytes payload) const noexcept {
        return data.chunk == RecordId{} ? engine.tuning_.on_lead(from, payload)
                                        : engine.chunker_.on_data(from, data.chunk, payload);
    }
    bool operator()(const frame::Fin& fin) const noexcept { return engine.chunker_.on_fin(from, fin); }
    bool operator()(const frame::Access& access, Bytes payload) const noexcept {
        return engine.one_sided_.on_access(from, access, payload);
    }
};

Engine::Engine(Settings settings, Membership membership, Clock clock)
    : settings_(std::move(settings)),
      log_(settings_.log, os::host_name(), membership.rank),
      address_(make_address(membership.rank, membership.job_size,
                            membership.has_job ? std::optional(membership.job_key) : std::nullopt,
                            settings_.join_key)),
      job_key_(membership.job_key),
      clock_(clock),
      peers_(address_, membership.job_size, std::move(membership.lookup),
             std::move(membership.lookup_at_hand), log_, counters_, error_),
      memory_share_(peers_, address_, membership.ranks_on_host),
      outbox_(peers_),
      flow_(*this, outbox_),
      regions_(address_, error_),
      chunker_(peers_, outbox_, flow_, *this),
      chunk_sender_(chunker_, outbox_),
      tuning_(chunker_, *this),
      rendezvous_(operations_, outbox_, chunker_, chunk_sender_, tuning_,
                  [this](Operation& copy) { handlers_.on_copy_ended(copy); }),
      sender_(operations_, peers_, outbox_, chunker_, tuning_, counters_, error_),
      receiver_(operations_, peers_, outbox_, flow_, chunker_, *this, error_),
      segments_(operations_, peers_, flow_, receiver_),
      one_sided_(operations_, peers_, outbox_, regions_, chunker_, chunk_sender_, sender_, *this, error_),
      handler_copies_(operations_, peers_, chunker_, memory_share_, *this),
      handlers_(handler_copies_, receiver_, error_),
      reports_(operations_, peers_, chunker_, *this, error_),
      deadlock_watch_(flow_, receiver_, reports_, memory_share_, *this),
      counter_file_(*this, peers_, clock()),
      guest_keeper_(peers_, operations_, *this, error_,
                    {is_owed_frames, [this] { hold_peers(); }, [this] { drop_peers(); }}),
      self_(*this),
      last_work_(clock()),
      last_event_check_(last_work_),
      next_check_(last_work_) {
    chunker_.set_protocols(rendezvous_, one_sided_.transfers());
}

Engine::~Engine() {
    regions_.revoke_all();
    chunker_.pins().unpin_all();
    // A link may use its host while it is destroyed, so it goes while the rest of the engine is whole.
    network_.reset();
    local_.reset();
}

void Engine::attach(OpenedLink local, OpenedLink network, std::string node, std::string port) {
    local_ = std::move(local.link);
    network_ = std::move(network.link);
    if (!port.empty()) {
        log_.set_port(port);
    }
    counter_file_.set_place(std::move(node), std::move(port));
    if (local_ == nullptr) {
        missing_links_ += concat("no shm: ", local.why_missing, "\n");
    }
    if (network_ == nullptr) {
        missing_links_ += concat("no network: ", network.why_missing, "\n");
    }
    first_address_ = pack(address_);
    peers_.set_links(self_, {local_.get(), std::move(local.why_missing)},
                     {network_.get(), std::move(network.why_missing)});
    regions_.set_links(local_.get(), network_.get());
    chunker_.set_network(network_.get());
}

std::string Engine::links_report() const {
    std::string text;
    for_each_link([&](const Link& link) {
        text += link.describe();
        text += text.empty() || text.back() == '\n' ? "" : "\n";
    });
    return text + missing_links_;
}

void Engine::deliver(Peer& from, Bytes frame) noexcept {
    driving_.require(kOnlyWhenDriven);
    if (from.failure != Status::ok) [[unlikely]] {
        return;
    }
    if (receiver_.any_posted()) {
        deliver_to_posted(from, frame);
    } else if (!receiver_.take_short_promptly(from, frame)) {
        dispatch(from, frame);
    }
}

// This and the next are out of line, so that each way saves only the registers that it needs.
[[gnu::noinline]] void Engine::deliver_to_posted(Peer& from, Bytes frame) noexcept {
    if (!receiver_.take_short_into_oldest(from, frame)) {
        dispatch(from, frame);
    }
}

[[gnu::noinline]] void Engine::dispatch(Peer& from, Bytes frame) noexcept {
    if (!frame::decode(frame, Dispatch{*this, from})) [[unlikely]] {
        peers_.lose(from, Status::protocol, "sent a frame that makes no sense");
    }
}

Peer* Engine::introduce(Bytes address) noexcept {
    try {
        return &guest_keeper_.introduce(address);
    } catch (const std::exception& refusal) {
        ++counters_.strays_dropped;
        log_.debug("dropped a stray: ", refusal.what());
        return nullptr;
    }
}

std::optional<Address> Engine::look_up(Rank rank) noexcept {
    return caller_present_ || peers_.find(rank) != nullptr ? peers_.look_up(rank) : std::nullopt;
}

void Engine::transfer_ended(RecordId id, size_t length, TransferEnd end) noexcept {
    driving_.require(kOnlyWhenDriven);
    chunk_sender_.on_transfer_end(id, length, end);
}

void Engine::peer_lost(Peer& peer, Status status, std::string_view why) noexcept {
    driving_.require(kOnlyWhenDriven);
    peers_.lose(peer, status, why);
}

void Engine::give_up(Peer& peer, std::string_view why) noexcept {
    driving_.require(kOnlyWhenDriven);
    if (peer.failure != Status::ok) {
        return;
    }
    // What was counted under the old link never went by it.
    const LinkKind abandoned = peer.link_kind;
    if (peers_.choose_link(peer, why)) {
        uint64_t operations = 0;
        operations_.for_each_pending([&](const Operation& each) {
            operations += each.peer == &peer && each.kind != Operation::Kind::receive ? 1 : 0;
        });
        counters_.operations[index_of(abandoned)] -= operations;
        counters_.operations[index_of(peer.link_kind)] += operations;
        counters_.bytes[index_of(abandoned)] -= peer.bytes_started;
        counters_.bytes[index_of(peer.link_kind)] += peer.bytes_started;
    }
}

void Engine::progress_as_asked() noexcept {
    progress();
    poll_is_asked_for_ = false;
}

void Engine::resume_streams() noexcept {
    chunker_.resume_streams();
    receiver_.refills().fetch();
}

bool Engine::work_off_backlog(size_t turns) noexcept {
    bool worked = self_.has_frames() && poll(self_);
    worked |= outbox_.pump(turns, [this](Peer& peer) {
        const bool sent_headers = sender_.send_queued(peer);
        return chunk_sender_.send_queued(peer) || sent_headers;
    });
    while (peers_.any_unswept()) {
        sweep_lost_peers();
        worked = true;
    }
    return worked;
}

void Engine::sweep_lost_peers() noexcept {
    while (peers_.any_unswept()) {
        Peer& peer = peers_.next_unswept();
        peer.link = nullptr;
        for_each_link([&](Link& link) { link.forget(peer); });
        outbox_.forget(peer);
        flow_.forget(peer);
        sender_.forget(peer);
        chunker_.forget(peer);
        rendezvous_.forget(peer);
        segments_.forget(peer);
        receiver_.forget(peer);
        guest_keeper_.on_lost(peer);
    }
    one_sided_.views().sweep();
    receiver_.refills().fetch();
}

void Engine::hold_peers() noexcept {
    receiver_.hold_peers();
    operations_.slab().for_each([this](const Operation& each) {
        const bool is_proxy = each.kind == Operation::Kind::atomic && each.internal;
        for (Peer* peer :
             {peers_.find(each.envelope.peer), each.peer, is_proxy ? each.atomic.asker : nullptr}) {
            if (peer != nullptr) {
                peer->hold();
            }
        }
    });
    chunker_.for_each([](const Chunk& chunk) { chunk.peer->hold(); });
    for (Peer& peer : peers_.contacted()) {
        if (peer.backlogged || peer.awaits_refill) {
            peer.hold();
        }
    }
    for_each_link([](Link& link) { link.hold_peers(); });
}

void Engine::drop_peers() noexcept {
    flow_.drop_former_holders();
    one_sided_.drop_peers();
    for_each_link([](Link& link) { link.drop_peers(); });
}

bool Engine::arm() noexcept {
    driving_.forbid(kNoNestedDriving);
    // Every backlogged peer must have been refused just now, or its link would not know to announce room.
    bool idle = !work_off_backlog(SIZE_MAX) && self_.arm() && !chunker_.can_resume();
    for_each_link([&](Link& link) { idle = idle && link.arm(); });
    return idle;
}

void Engine::note_blocked(Duration waited) noexcept {
    deadlock_watch_.note_blocked(now() - waited);
    // However rarely the caller polls, its next pass looks at the clock.
    passes_left_.store(0, std::memory_order_relaxed);
}

void Engine::set_caller_present(bool present) noexcept {
    caller_present_ = present;
    chunker_.set_caller_present(present && !closing_);
}

void Engine::begin_closing() noexcept {
    closing_ = true;
    set_caller_present(true);
    chunker_.stop();
    regions_.revoke_all();
    // A receive that nobody will collect must not take a message, nor tell a synchronous sender that it has.
    receiver_.cancel_all();
}

void Engine::give_up_on_the_late() noexcept {
    const Peer* last = nullptr;
    size_t late = 0;
    const auto give_up_on = [&](Peer& peer) {
        if (peer.failure == Status::ok) {
            peers_.lose(peer, Status::unreachable, "did not answer within TRUNKLINE_CLOSE_TIMEOUT");
            last = &peer;
            ++late;
        }
    };
    for (Peer& peer : peers_.contacted()) {
        if (is_owed_frames(peer)) {
            give_up_on(peer);
        }
    }
    chunker_.for_each([&](const Chunk& chunk) {
        if (chunk.is_open_to_a_process()) {
            give_up_on(*chunk.peer);
        }
    });
    if (last != nullptr) {
        log_.warn("closing has reached TRUNKLINE_CLOSE_TIMEOUT, so the last messages to ", last->address,
                  late == 1 ? "" : try_concat(" and ", late - 1, " more"), " may not have arrived");
    }
}

bool Engine::is_closed() noexcept {
    driving_.forbid(kNoNestedDriving);
    // Peers' sends wait for the replies that are owed, so those go out first.
    if (!outbox_.is_closed() && (outbox_.has_replies() || !chunker_.is_quiet())) {
        return false;
    }
    outbox_.close();
    bool closed = true;
    for_each_link([&](Link& link) { closed = link.close() && closed; });
    return closed;
}

}  // namespace tl
