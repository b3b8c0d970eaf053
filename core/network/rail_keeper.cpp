#include "core/network/rail_keeper.hpp"

#include "core/network/network.hpp"

namespace tl::network {
namespace {

// Long enough for a queue pair that has been stopped to give back what it had received.
constexpr Duration kTimeToEmpty = std::chrono::milliseconds(30);
constexpr Duration kTimeBetweenOpenings = std::chrono::seconds(1);

// Stands in for a device that has been destroyed, so that every route has a rail.
class AbsentDevice final : public RailDevice {
public:
    AbsentDevice(const RailDevice& former, const Address& own, uint8_t number)
        : failure_(former.failure()),
          name_(former.name()),
          port_(former.port_of(own, number)),
          incarnation_(own.incarnation) {}

    std::string_view failure() const noexcept override { return failure_; }
    Prospect prospect(const Address& /*address*/, uint8_t /*port*/) const noexcept override {
        return Prospect::none;
    }
    std::string obstacle(const Address& /*address*/, uint8_t /*port*/) const override { return failure_; }
    void send_control(Route& /*route*/, const ControlMessage& /*control*/) noexcept override {}
    bool controls_sent() const noexcept override { return true; }
    // Were it not cold, the compiler would guess that every poll of a device comes here.
    [[gnu::cold]] bool poll() noexcept override { return false; }
    void on_event() noexcept override {}
    bool arm() noexcept override { return true; }
    std::string describe() const override { return concat(name_, " has failed: ", failure_, "\n"); }
    std::string name() const override { return name_; }
    std::string port_of(const Address& address, uint8_t port) const override {
        return address.incarnation == incarnation_ ? port_ : concat("its port ", port + 1);
    }

private:
    std::string failure_;
    std::string name_;
    std::string port_;
    uint64_t incarnation_;
};

}  // namespace

template <typename Visit>
void RailKeeper::for_each_route_on(uint8_t rail, Visit visit) noexcept {
    for (Route& route : network_.routes()) {
        if (route.path.rail == rail) {
            visit(route);
        }
    }
}

void RailKeeper::look() noexcept {
    const uint8_t before = own_.ports_down;
    bool has_news = false;
    for (uint8_t number = 0; number < own_.port_count; ++number) {
        const Rail& rail = *network_.rails().find(number);
        const auto bit = static_cast<uint8_t>(1U << number);
        const bool is_out = rail.has_failed() || rail.device().is_down();
        own_.ports_down = is_out ? own_.ports_down | bit : own_.ports_down & ~bit;
        if (rail.has_failed() && ports_[number].stage == Stage::working) {
            shut_down(number);
            has_news = true;
        }
    }
    if (has_news || own_.ports_down != before) {
        announce();
    }
}

// Peers that are not told now learn of it when they ask after a silence.
void RailKeeper::announce() noexcept {
    ++own_.revision;
    if (Peer* self = host_.find_peer(own_.rank)) {
        self->address = own_;
    }
    for (Route& route : network_.routes()) {
        if (!route.is_side) {
            network_.failover().review(route);
        }
        if (!route.is_side && route.watched && !route.leaving && !route.lost) {
            network_.send_control(route, {.kind = ControlKind::announcement});
        }
    }
}

void RailKeeper::shut_down(uint8_t number) noexcept {
    has_lost_a_rail_ = true;
    if (!opener_) {
        ports_[number].stage = Stage::gone;
        return;
    }
    ports_[number] = {Stage::emptying, host_.now() + kTimeToEmpty};
    host_.wake_at(ports_[number].next_step);
    for_each_route_on(number, [this](Route& route) {
        if (!route.is_side && !route.lost) {
            network_.router().leave(route);
        }
        network_.router().withdraw(route);
    });
    if (ConnectedCarrier* connections = network_.rails().find(number)->connections()) {
        connections->shut_down();
    }
}

// What the adapter has acknowledged, its sender has forgotten, so the last completions must be handled.
bool RailKeeper::is_empty(uint8_t number) noexcept {
    bool is_empty = !network_.rails().find(number)->device().poll();
    for_each_route_on(number, [&](Route& route) {
        if (route.in_flight() || network_.router().has_transfers(route)) {
            network_.router().withdraw(route);
            is_empty = false;
        }
    });
    return is_empty;
}

bool RailKeeper::destroy(uint8_t number) noexcept {
    std::unique_ptr<Rail> absent;
    try {
        const RailDevice& former = network_.rails().find(number)->device();
        absent =
            std::make_unique<Rail>(number, std::make_unique<AbsentDevice>(former, own_, number), network_);
    } catch (const std::bad_alloc&) {
        return false;
    }
    network_.pins().forget_rail(number);
    absent->set_dormant(true);
    network_.rails().set(std::move(absent));
    return true;
}

bool RailKeeper::reopen(uint8_t number) noexcept {
    if (own_.generation_of(number) == PortEnd::kLastGeneration) {
        return false;
    }
    const Address before = own_;
    try {
        ++own_.ports[number].generation;
        network_.add_rail(opener_(number, network_, own_));
        own_.ports_down &= ~(1U << number);
        const RailDevice& device = network_.rails().find(number)->device();
        host_.log().info("port ", device.port_of(own_, number), " is open again");
    } catch (const std::exception& error) {
        host_.log().debug("cannot open the port again: ", error.what());
    }
    if (own_.is_down(number)) {
        own_ = before;
    }
    return !own_.is_down(number);
}

void RailKeeper::replace(uint8_t number) noexcept {
    Port& port = ports_[number];
    const bool was_emptying = port.stage == Stage::emptying;
    if (was_emptying && !(is_empty(number) && destroy(number))) {
        port.next_step = host_.now() + kTimeToEmpty;
        return;
    }
    const bool was_gone = port.stage == Stage::gone;
    const bool is_open = reopen(number);
    port = is_open ? Port{}
                   : Port{was_emptying ? Stage::absent : Stage::gone, host_.now() + kTimeBetweenOpenings};
    if (!is_open && was_gone) {
        return;
    }
    bool stays = false;
    for_each_route_on(number, [&](Route& route) {
        network_.router().start_anew(route);
        stays = stays || (route.relied_on && !route.lost);
    });
    announce();
    if (is_open && stays) {
        host_.log().warn("traffic moves to the new address of this rank's port");
    }
    // These have no other path by which they could ask.
    for_each_route_on(number, [this](Route& route) {
        if (!route.is_side && !route.watched && !route.lost) {
            network_.send_control(route, {.kind = ControlKind::announcement});
        }
    });
}

void RailKeeper::on_timer(Instant now) noexcept {
    for (uint8_t number = 0; number < own_.port_count; ++number) {
        if (ports_[number].next_step == os::kNever) {
            continue;
        }
        if (now >= ports_[number].next_step) {
            replace(number);
        }
        host_.wake_at(ports_[number].next_step);
    }
}

}  // namespace tl::network
