#include "tests/srq/silent_nodes.hpp"

#include <softdev/control.h>

namespace test {
namespace {

constexpr uint32_t kExchangeTag = 1;
constexpr uint32_t kWarmingTag = 2;
constexpr uint32_t kFloodTag = 3;
constexpr unsigned kWarmingMessages = 20;  // enough to earn a connection
constexpr unsigned kFloodRounds = 4;

void require_success(Member& member, Wrid wrid) {
    if (member.finish(wrid).status != Status::ok) {
        throw std::runtime_error(member->last_error());
    }
}

}  // namespace

SilentNodes::SilentNodes(const Layout& layout, const Plan& plan) : plan_(plan) {
    if (softdev_attach() != 0) {
        throw std::runtime_error(softdev_last_error());
    }
    Layout others = layout;
    others.settings = {{"links", layout.settings.at("links")}};
    healthy_.emplace([&] { return echo(others); });
    for (uint32_t node = 0; node < plan.nodes; ++node) {
        nodes_.emplace_back([&] { return run_node(others, node); });
    }
    join(hub_, Layout(layout).with("close_timeout", "10ms").with("log", "none"), 0);
    sleep_until([&] { return board_->ready == plan.nodes + 1 || healthy_->is_overdue(); });
    warm_up();
}

void SilentNodes::join(std::optional<Member>& member, Layout layout, uint32_t rank) {
    const uint32_t host = rank < kFirstSilent ? rank : kFirstSilent + (rank - kFirstSilent) % plan_.nodes;
    layout.ranks = kFirstSilent + plan_.ranks;
    layout.host = "host" + std::to_string(host);
    layout.adapter = "pin=0";
    member.emplace(layout, rank, [this](Rank peer) {
        const std::byte* bytes = board_->addresses.at(number(peer)).data();
        return Address(bytes, bytes + board_->lengths.at(number(peer)));
    });
    const Address address = (*member)->address();
    std::ranges::copy(address, board_->addresses.at(rank).begin());
    board_->lengths.at(rank) = address.size();
}

int SilentNodes::echo(const Layout& layout) {
    std::optional<Member> self;
    join(self, layout, kHealthy);
    ++board_->ready;
    for (Data data(kEverySizeClass.back());;) {
        const size_t length = self->finish(self->recv(TL_ANY_SOURCE, kExchangeTag, data)).length;
        require_success(*self, self->send(0, kExchangeTag, std::span(data).first(length)));
    }
}

int SilentNodes::run_node(Layout layout, uint32_t node) {
    layout.with("pinned_budget", "512K");
    std::deque<std::optional<Member>> members;
    for (uint32_t index = node; index < plan_.ranks; index += plan_.nodes) {
        join(members.emplace_back(), layout, kFirstSilent + index);
    }
    ++board_->ready;
    while (!board_->resumed) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    for (auto& member : members) {
        for (unsigned round = 0; round < kFloodRounds; ++round) {
            for (const size_t length : kEverySizeClass) {
                member->recv_pattern(0, kFloodTag, length, length);
            }
        }
    }
    ++board_->ready;
    return ::pause();
}

void SilentNodes::warm_up() {
    for (uint32_t index = 0; plan_.warm && index < plan_.ranks; ++index) {
        for (unsigned message = 0; message < kWarmingMessages; ++message) {
            hub_->send_pattern(kFirstSilent + index, kWarmingTag, 8, 0);
        }
    }
    for (unsigned message = 0; message < kWarmingMessages; ++message) {
        exchange(8);
    }
}

void SilentNodes::silence_and_flood() {
    for (ChildProcess& node : nodes_) {
        plan_.signal == SIGSTOP ? node.stop() : node.kill();
    }
    for (const size_t length : kEverySizeClass) {
        flood_.push_back(pattern(length, length));
    }
    for (uint32_t index = 0; index < plan_.ranks; ++index) {
        for (unsigned round = 0; round < kFloodRounds; ++round) {
            for (const Data& data : flood_) {
                sends_.push_back(hub_->send(kFirstSilent + index, kFloodTag, data));
            }
        }
    }
}

void SilentNodes::exchange(size_t length) {
    hub_->send_pattern(kHealthy, kExchangeTag, length, ++exchanges_);
    hub_->recv_pattern(kHealthy, kExchangeTag, length, exchanges_);
}

void SilentNodes::echo_in_place(std::span<std::byte> data) {
    require_success(*hub_, hub_->send(kHealthy, kExchangeTag, data));
    require_success(*hub_, hub_->recv(kHealthy, kExchangeTag, data));
}

void SilentNodes::resume_and_check() {
    board_->ready = 0;
    board_->resumed = true;
    for (const ChildProcess& node : nodes_) {
        node.resume();
    }
    for (const Wrid send : sends_) {
        require_success(*hub_, send);
    }
    while (board_->ready != plan_.nodes) {
        hub_->poll(std::chrono::milliseconds(1));
        for (ChildProcess& node : nodes_) {
            if (node.poll() == ChildProcess::Event::ended || node.is_overdue()) {
                throw std::runtime_error("a node did not get its messages");
            }
        }
    }
}

}  // namespace test
