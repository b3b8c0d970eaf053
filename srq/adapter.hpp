// The device as one endpoint uses it: its port, its one completion queue, and all the memory that it pins.
//
// Every request's id starts with the number of the handler that its completion goes to, so an idle poll is
// one look at the queue whatever the number of peers and links. On mlx5 it may take the direct path, where
// that look, posting and refilling bypass the provider: all of them, or none.
#pragma once

#include "core/base/reentrancy.hpp"
#include "core/network/rail_device.hpp"
#include "srq/network_address.hpp"
#include "srq/pinned_blocks.hpp"
#include "srq/sizing.hpp"
#include "verbs/memory_limits.hpp"
#include "verbs/mlx5/cqe_reader.hpp"
#include "verbs/port_watch.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/registrations.hpp"
#include "verbs/send_ring.hpp"

namespace tl::srq {

using network::Route;

// One rail's part of the endpoint's budgets, and what else it must know of the others.
struct RailShare {
    verbs::MemoryBudgets memory;
    uint64_t qp = 0;
    uint64_t incoming = 0;
    bool has_other_ways = false;
    std::shared_ptr<verbs::MemoryWatch> watch;
};

Sizes sizes_for(const verbs::Port& port, LinkSet links, uint64_t pinned_budget) noexcept;

// The cookie of a queue pair on a pool, if it has one. It is set once the queue pair has failed and has given
// back every buffer that it had taken.
struct Flushed {
    bool is_set = false;
};

class FramePool;

class CompletionHandler {
public:
    // Only the fields that CqeReader::take names are sure to be set.
    virtual void complete(const ibv_wc& completion) noexcept = 0;

protected:
    ~CompletionHandler() = default;
};

// What carries control messages: the datagram port, or something else where there are no datagrams.
class ControlChannel {
public:
    virtual ~ControlChannel() = default;
    virtual void send_control(Route& route, const network::ControlMessage& control) noexcept = 0;
    virtual bool controls_sent() const noexcept = 0;
    virtual bool is_sending_to(const Route& /*route*/) const noexcept { return false; }
    virtual void cancel_datagrams() noexcept {}
    virtual void hold_peers() noexcept {}
    virtual void on_event() noexcept {}
};

// Something else that must last as long as the adapter, and may have a descriptor among the wakers.
class Fixture {
public:
    virtual ~Fixture() = default;
    virtual void on_event() noexcept = 0;
};

class Adapter final : public network::RailDevice {
public:
    // A request's id is its handler's tag, or'ed with a number below this.
    static constexpr uint64_t kTagUnit = uint64_t{1} << 56;

    // `links` are those that will be used. Throws Error.
    Adapter(LinkHost& host, std::unique_ptr<verbs::Port> port, LinkSet links, const RailShare& share);
    ~Adapter() override;

    LinkHost& host() const noexcept { return host_; }
    const verbs::Port& port() const noexcept { return *port_; }
    LinkSet links() const noexcept { return links_; }
    const RailShare& share() const noexcept { return share_; }
    const Sizes& sizes() const noexcept { return sizes_; }
    ibv_cq* cq() const noexcept { return cq_.get(); }
    verbs::Registrations& registrations() noexcept { return registrations_; }

    // For every queue pair on this completion queue, before it can complete anything, and again after a
    // reset. The ring must not outlive the adapter. Throws std::bad_alloc, but not after a reset.
    void open_ring(verbs::SendRing& ring, ibv_qp* qp);

    // For every SRQ, before a queue pair uses it. On the plain path the list stays closed. Throws
    // std::bad_alloc.
    void open_list(verbs::mlx5::SrqList& list, ibv_srq* srq, bool is_xrc, uint64_t tag, FramePool* frames);

    // Returns its tag. The handler must stay until nothing polls any more. `frames` is the handler again, if
    // it is a FramePool.
    uint64_t add_handler(CompletionHandler& handler, FramePool* frames = nullptr) noexcept;

    void set_control_channel(std::unique_ptr<ControlChannel> carrier) noexcept {
        controls_ = std::move(carrier);
    }
    void set_fixture(std::unique_ptr<Fixture> fixture) noexcept { fixture_ = std::move(fixture); }

    // Of a block of the network's FrameMemory. Number 0 is the rail's own, if it has set one.
    uint32_t local_key_of(uint32_t block) const noexcept { return blocks_.local_key_of(block); }
    void set_own_frame_key(uint32_t key) noexcept { blocks_.set_own_frame_key(key); }

    // Changes whenever a poll has emptied the completion queue.
    uint32_t burst() const noexcept { return burst_; }

    // Handles every completion that is in the queue now. Not from inside a handler.
    void drain() noexcept;

    // Reads the device's events now, without waiting for on_event.
    void take_events() noexcept;

    std::string_view failure() const noexcept override {
        return failure_.empty() ? port_watch_.loss() : failure_;
    }
    bool is_down() const noexcept override { return port_watch_.is_down(); }
    network::Prospect prospect(const Address& address, uint8_t port) const noexcept override;
    std::string obstacle(const Address& address, uint8_t port) const override;
    bool adopt_block(uint32_t number, std::span<std::byte> memory) noexcept override {
        return blocks_.adopt(number, memory);
    }
    void abandon_block(uint32_t number) noexcept override { blocks_.abandon(number); }
    std::optional<network::PinnedBlock> pin_block(size_t size, network::BlockUse use) noexcept override {
        return blocks_.pin(size, use);
    }
    void unpin_block(const network::PinnedBlock& block) noexcept override { blocks_.unpin(block); }
    void send_control(Route& route, const network::ControlMessage& control) noexcept override {
        controls_->send_control(route, control);
    }
    bool controls_sent() const noexcept override { return controls_->controls_sent(); }
    bool is_sending_to(const Route& route) const noexcept override { return controls_->is_sending_to(route); }
    void cancel_datagrams() noexcept override { controls_->cancel_datagrams(); }
    std::optional<network::DevicePin> pin(std::span<std::byte> memory, PinUse use,
                                          uint64_t address) noexcept override;
    void unpin(const network::DevicePin& pin) noexcept override { registrations_.release(pin.handle); }
    bool is_cached(Bytes memory, PinUse use) noexcept override;
    bool has_atomics() const noexcept override { return port_->capabilities().atomics; }
    PinOutlook outlook(Bytes memory, PinUse use) noexcept override;
    void hold_peers() noexcept override { controls_->hold_peers(); }
    bool poll() noexcept override;
    void on_event() noexcept override;
    bool arm() noexcept override;
    std::string describe() const override;
    std::string name() const override { return port_->name(); }
    std::string port_of(const Address& address, uint8_t port) const override;

private:
    static constexpr int kBatch = 16;
    static constexpr size_t kMostHandlers = 16;
    static constexpr uint64_t kHandled = UINT64_MAX;  // no request's id

    // Where a poll finds its completions.
    enum class Source : uint8_t { provider, card, extended, taken_by_arm };

    static Source source_for(const verbs::Port& port) noexcept;

    bool poll_provider() noexcept;
    bool poll_extended() noexcept;
    bool poll_card() noexcept;
    bool poll_card_further() noexcept;
    bool handle_taken_by_arm() noexcept;
    bool handle_polled(int count) noexcept;
    bool handle(int count) noexcept;
    void handle(ibv_wc& completion) noexcept;

    LinkHost& host_;
    std::unique_ptr<verbs::Port> port_;
    LinkSet links_;
    RailShare share_;
    Sizes sizes_;
    verbs::Channel channel_;
    Source usual_source_;
    verbs::Cq cq_;
    Source source_ = usual_source_;
    verbs::mlx5::CqeReader direct_;
    int taken_by_arm_ = 0;
    uint32_t burst_ = 0;
    bool poll_failed_ = false;
    Phase<> handling_;
    std::string_view failure_;
    std::array<ibv_wc, kBatch> completions_{};
    std::array<CompletionHandler*, kMostHandlers> handlers_{};
    std::array<FramePool*, kMostHandlers> frame_pools_{};
    size_t handler_count_ = 0;
    verbs::PortWatch port_watch_;
    verbs::Registrations registrations_;
    PinnedBlocks blocks_;
    std::unique_ptr<Fixture> fixture_;
    std::unique_ptr<ControlChannel> controls_;
};

}  // namespace tl::srq
