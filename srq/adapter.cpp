#include "srq/adapter.hpp"

#include <algorithm>
#include <system_error>

#include "srq/datagram_port.hpp"
#include "verbs/extended_cq.hpp"

namespace tl::srq {
namespace {

DeviceLimits limits_of(const verbs::Port& port) noexcept {
    const verbs::Capabilities& device = port.capabilities();
    return {.mtu = verbs::path_mtu_bytes(port.address(), port.address()),
            .qp_depth = device.max_qp_depth,
            .srq_depth = device.max_srq_depth,
            .cq_depth = device.max_cq_depth,
            .takes_notices = device.links.has(LinkKind::ud)};
}

verbs::MemoryUse memory_use(PinUse use) noexcept {
    switch (use) {
        case PinUse::source:
            return verbs::MemoryUse::source;
        case PinUse::sink:
            return verbs::MemoryUse::sink;
        case PinUse::chunk:
            return verbs::MemoryUse::remote_chunk;
        case PinUse::region:
            return verbs::MemoryUse::region;
        case PinUse::read_only_region:
            break;
    }
    return verbs::MemoryUse::read_only_region;
}

// It fails only at an MTU of 256, for an address with more than two ports.
bool carries_handshakes(uint32_t mtu, const Address& one, const Address& other) noexcept {
    return mtu >= std::max(DatagramPort::least_mtu_for(one), DatagramPort::least_mtu_for(other));
}

bool concerns_everybody(ibv_event_type event) noexcept {
    return event == IBV_EVENT_DEVICE_FATAL || event == IBV_EVENT_CQ_ERR || event == IBV_EVENT_SRQ_ERR;
}

}  // namespace

Sizes sizes_for(const verbs::Port& port, LinkSet links, uint64_t pinned_budget) noexcept {
    return sizes_for(links, pinned_budget, limits_of(port));
}

Adapter::Adapter(LinkHost& host, std::unique_ptr<verbs::Port> port, LinkSet links, const RailShare& share)
    : host_(host),
      port_(std::move(port)),
      links_(links),
      share_(share),
      sizes_(sizes_for(*port_, links, share.memory.pinned)),
      channel_(verbs::or_throw(verbs::make_channel(port_->context()), "a completion channel")),
      usual_source_(source_for(*port_)),
      cq_(verbs::or_throw((usual_source_ == Source::extended ? verbs::make_extended_cq : verbs::make_cq)(
                              port_->context(), sizes_.cq_depth, channel_.get()),
                          "a completion queue")),
      port_watch_(*port_, host.log(), share.has_other_ways),
      registrations_(*port_, host.settings(), share.memory.registration, host.counters(), host.log(),
                     share.watch),
      blocks_(host, *port_, registrations_, share.memory.pinned) {
    completions_.fill({.wr_id = kHandled});
    if (const verbs::mlx5::Driver* driver = port_->direct_driver()) {
        direct_.open(*driver, cq_.get());
    }
    host_.wakers().add(channel_->fd);
    host_.wakers().add(port_->context()->async_fd);
}

Adapter::~Adapter() {
    host_.wakers().remove(port_->context()->async_fd);
    host_.wakers().remove(channel_->fd);
}

Adapter::Source Adapter::source_for(const verbs::Port& port) noexcept {
    if (port.direct_driver() != nullptr) {
        return Source::card;
    }
    return port.is_mlx5() ? Source::extended : Source::provider;
}

void Adapter::open_ring(verbs::SendRing& ring, ibv_qp* qp) {
    if (direct_.is_open()) {
        ring.open(qp, direct_);
    } else {
        ring.open(qp);
    }
}

void Adapter::open_list(verbs::mlx5::SrqList& list, ibv_srq* srq, bool is_xrc, uint64_t tag,
                        FramePool* frames) {
    if (direct_.is_open()) {
        list.open(direct_, srq, is_xrc, tag, frames);
    }
}

uint64_t Adapter::add_handler(CompletionHandler& handler, FramePool* frames) noexcept {
    handlers_[handler_count_] = &handler;
    frame_pools_[handler_count_] = frames;
    return handler_count_++ * kTagUnit;
}

bool Adapter::poll() noexcept {
    const auto handling = handling_.enter("nothing polls or drains from inside a completion handler");
    if (source_ == Source::card) {
        if (direct_.is_empty()) {
            ++burst_;
            return false;
        }
        return poll_card();
    }
    if (source_ > Source::card) [[unlikely]] {
        return source_ == Source::extended ? poll_extended() : handle_taken_by_arm();
    }
    return poll_provider();
}

[[gnu::noinline]] bool Adapter::handle_taken_by_arm() noexcept {
    source_ = usual_source_;
    return handle(taken_by_arm_);
}

[[gnu::always_inline]] inline bool Adapter::handle_polled(int count) noexcept {
    if (count != 1) {
        if (count != 0) {
            return handle(count);
        }
        ++burst_;
        return false;
    }
    ibv_wc& completion = completions_.front();
    FramePool* const pool = frame_pools_[completion.wr_id / kTagUnit];
    if (pool == nullptr || completion.status != IBV_WC_SUCCESS) [[unlikely]] {
        return handle(count);
    }
    ++burst_;
    pool->receive(completion);
    completion.wr_id = kHandled;
    return true;
}

// These three are shortest for a lone frame. They are apart so that none saves another's registers.
[[gnu::noinline]] bool Adapter::poll_provider() noexcept {
    return handle_polled(ibv_poll_cq(cq_.get(), kBatch, completions_.data()));
}

[[gnu::noinline]] bool Adapter::poll_extended() noexcept {
    const auto is_no_frame = [this](uint64_t id) { return frame_pools_[id / kTagUnit] == nullptr; };
    return handle_polled(verbs::poll_extended(cq_.get(), completions_, is_no_frame));
}

[[gnu::noinline]] bool Adapter::poll_card() noexcept {
    if (verbs::mlx5::CqeReader::Message message; direct_.take_message(message)) [[likely]] {
        static_cast<FramePool*>(message.list->taker())->receive(message);
        if (direct_.is_empty()) [[likely]] {
            ++burst_;
            return true;
        }
    }
    return poll_card_further();
}

[[gnu::noinline]] bool Adapter::poll_card_further() noexcept {
    for (int count = 1; count < kBatch; ++count) {
        if (verbs::mlx5::CqeReader::Message message; direct_.take_message(message)) {
            auto& pool = *static_cast<FramePool*>(message.list->taker());
            pool.receive(message);
            pool.count_arrival();
        } else if (direct_.take(completions_.front())) {
            handle(completions_.front());
        }
        if (direct_.is_empty()) {
            ++burst_;
            break;
        }
    }
    return true;
}

inline void Adapter::handle(ibv_wc& completion) noexcept {
    handlers_[completion.wr_id / kTagUnit]->complete(completion);
    completion.wr_id = kHandled;
}

// hns fails a poll that meets a completion of a target which has been closed here, though it has written
// those before it and taken them from the queue. So after a failure the marks tell how many there are.
[[gnu::noinline]] bool Adapter::handle(int count) noexcept {
    if (count < 0) [[unlikely]] {
        count = static_cast<int>(std::ranges::find(completions_, kHandled, &ibv_wc::wr_id) -
                                 completions_.begin());
        poll_failed_ = true;
    }
    for (ibv_wc& completion : std::span(completions_.data(), static_cast<size_t>(count))) {
        handle(completion);
    }
    burst_ += count < kBatch ? 1 : 0;
    return count != 0;
}

void Adapter::drain() noexcept {
    // Under a steady stream it is never empty, but it holds no more than its depth.
    uint32_t polls = sizes_.cq_depth + 1;
    while (polls != 0 && (poll() || std::exchange(poll_failed_, false))) {
        --polls;
    }
}

bool Adapter::arm() noexcept {
    if (!failure_.empty()) {
        return true;
    }
    // A completion that came before the request raises no event. It may be handled only by a poll.
    if (source_ == Source::card) {
        if (direct_.is_empty()) {
            direct_.arm();
        }
        return direct_.is_empty();
    }
    if (source_ == Source::taken_by_arm || ibv_req_notify_cq(cq_.get(), 0) != 0) {
        return false;
    }
    taken_by_arm_ = ibv_poll_cq(cq_.get(), kBatch, completions_.data());
    source_ = taken_by_arm_ == 0 ? usual_source_ : Source::taken_by_arm;
    return taken_by_arm_ == 0;
}

// A connection's failure needs nothing here: its sender gets a failed completion, and connects again.
void Adapter::take_events() noexcept {
    while (const auto event = verbs::next_event(port_->context())) {
        if (concerns_everybody(event->type)) {
            failure_ = ibv_event_type_str(event->type);
            host_.log().info("the adapter has failed: ", failure_);
            continue;
        }
        host_.log().debug("the adapter reports: ", ibv_event_type_str(event->type));
        port_watch_.on_event(*event);
        if (event->type == IBV_EVENT_QP_LAST_WQE_REACHED && event->cookie != nullptr) {
            static_cast<Flushed*>(event->cookie)->is_set = true;
        }
    }
}

void Adapter::on_event() noexcept {
    direct_.count_events(verbs::drain_channel(channel_.get()));
    take_events();
    controls_->on_event();
    if (fixture_ != nullptr) {
        fixture_->on_event();
    }
}

std::optional<network::DevicePin> Adapter::pin(std::span<std::byte> memory, PinUse use,
                                               uint64_t address) noexcept {
    const auto made = registrations_.acquire(memory, memory_use(use), address);
    if (!made) {
        return std::nullopt;
    }
    return network::DevicePin{made->handle, made->local_key, made->remote_key, made->remote_address};
}

bool Adapter::is_cached(Bytes memory, PinUse use) noexcept {
    return registrations_.is_cached(memory, memory_use(use));
}

PinOutlook Adapter::outlook(Bytes memory, PinUse use) noexcept {
    if (is_cached(memory, use)) {
        return PinOutlook::cached;
    }
    return registrations_.has_seen(memory) ? PinOutlook::reused : PinOutlook::fresh;
}

network::Prospect Adapter::prospect(const Address& address, uint8_t port) const noexcept {
    const NetworkAddress far = NetworkAddress::of(address, port);
    const uint32_t mtu = verbs::path_mtu_bytes(port_->address(), far.port);
    if (!verbs::may_reach(port_->address(), far.port) ||
        !carries_handshakes(mtu, host_.own_address(), address)) {
        return network::Prospect::none;
    }
    const bool is_likely = far.port.fabric == verbs::Fabric::infiniband
                               ? far.manager_lid == port_->choice().facts.attributes.sm_lid
                               : verbs::share_a_usual_subnet(port_->address().gid, far.port.gid);
    return is_likely ? network::Prospect::likely : network::Prospect::uncertain;
}

std::string Adapter::obstacle(const Address& address, uint8_t port) const {
    const verbs::PortAddress far = NetworkAddress::of(address, port).port;
    const uint32_t mtu = verbs::path_mtu_bytes(port_->address(), far);
    if (verbs::may_reach(port_->address(), far) && !carries_handshakes(mtu, host_.own_address(), address)) {
        return concat(
            "the path to its port (", far, ") has an MTU of ", mtu,
            ", too small for the address of a rank with three or four rails; set TRUNKLINE_RAILS=2");
    }
    return verbs::why_unreachable(port_->address(), far);
}

std::string Adapter::port_of(const Address& address, uint8_t port) const {
    const NetworkAddress details = NetworkAddress::of(address, port);
    if (address.is_same_endpoint(host_.own_address())) {
        return concat(port_->name(), ", ", details.port, port_watch_.is_down() ? ", which is down" : "");
    }
    const uint16_t own_manager = port_->choice().facts.attributes.sm_lid;
    if (details.port.fabric == verbs::Fabric::infiniband && details.manager_lid != own_manager) {
        return concat(details.port, " (perhaps on another fabric: its subnet manager has LID ",
                      details.manager_lid, ", and this port's ", own_manager, ")");
    }
    return concat(details.port);
}

std::string Adapter::describe() const {
    std::string text = concat(links_, ": ", port_->choice(), "\n");
    if (const std::string path = port_->data_path(); !path.empty()) {
        text += concat(path, "\n");
    }
    for (const LinkKind kind : {LinkKind::xrc, LinkKind::rc, LinkKind::ud}) {
        if (links_.has(kind)) {
            continue;
        }
        std::string_view why = port_->capabilities().why_not[index_of(kind)];
        if (!host_.settings().links.has(kind)) {
            why = "TRUNKLINE_LINKS leaves it out";
        } else if (why.empty()) {
            why = "the device cannot share a target among processes";
        }
        text += concat(kind, ": not used: ", why, "\n");
    }
    return text;
}

}  // namespace tl::srq
