// What only a shared trunk has: targets that outlive their maker, and nodes that outlive their founder.
#include <csignal>
#include <thread>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

TEST(Trunks, OutliveTheRankThatMadeTheirTarget) {
    Layout layout = over("xrc", 6, 3);
    layout.adapter = "open_first=1";
    Job job(layout);
    job.exchange(0, 3);
    job.exchange(0, 4);
    job.close(3);
    job.run_until([&] { return job[0].counter("peers_lost") == 1; });
    job.exchange(0, 4, kMiB);
    job.exchange(0, 5, kMiB);
    EXPECT_EQ(job[0].counter("connections"), 1);
    EXPECT_EQ(job[0].counter("reconnects"), 0);
}

TEST(Trunks, AreMadeAgainWhenTheirOnlyReceiverHasDied) {
    run_processes(over("xrc", 4, 2), [](Process& self) {
        if (self.rank() == 0) {
            self->send_pattern(2, 1, 8, 1);
            self.signal(2, SIGKILL);
            self->send_pattern(3, 1, kMiB, 2);
            EXPECT_EQ(self->counter("send_qps_peak"), 1);
            EXPECT_EQ(self->finish(self->recv(2, 1, {})).status, Status::peer_gone);
            self.raise(1);
        } else if (self.rank() == 2) {
            self->recv_pattern(0, 1, 8, 1);
            self.await(0);  // for ever
        } else if (self.rank() == 3) {
            self->recv_pattern(0, 1, kMiB, 2);
            self.await(1);  // only a living neighbour can say that rank 2 is dead
        }
    });
}

TEST(Trunks, DoNotTakeAnothersTargetThatHasTheNumberOfTheirOwn) {
    enum : uint32_t { kDoomed = 4, kHeir, kLatecomer };
    enum : unsigned { kKilled, kAsked, kConnected, kFinished };
    constexpr std::chrono::milliseconds kSettled{100};
    // The fabric would take hours to report a trunk whose frames go nowhere.
    run_processes(over("xrc", 8, 4).with("fabric_timeout", "31"), [&](Process& self) {
        if (self.rank() == 0) {
            self->send_pattern(kDoomed, 1, 8, 1);
            std::this_thread::sleep_for(kSettled);
            self.signal(kDoomed, SIGKILL);
            // The heir then meets three requests at once, and their targets get all the victim's numbers.
            self.signal(kHeir, SIGSTOP);
            std::this_thread::sleep_for(kSettled);
            self.raise(kKilled);
            self.await(kAsked, 3);
            self.signal(kHeir, SIGCONT);
            self.await(kConnected, 3);
            self->send_pattern(kLatecomer, 1, 8, 1);
            self.raise(kFinished);
        } else if (self.rank() < kDoomed) {
            self.await(kKilled);
            const Wrid send = self->send(kHeir, 1, {});
            self->poll(kSettled);
            self.raise(kAsked);
            EXPECT_EQ(self->finish(send).status, Status::ok);
            self.raise(kConnected);
        } else if (self.rank() == kDoomed || self.rank() == kLatecomer) {
            self->recv_pattern(0, 1, 8, 1);
        }
        self.await(kFinished);
    });
}

TEST(Trunks, ReachALatecomerAfterTheNodesFounderHasGone) {
    const Layout layout = over("xrc", 6, 3);
    Member sender(layout, 0, {});
    std::optional<Member> founder(std::in_place, layout, 3, nullptr);
    Member survivor(layout, 4, {});
    founder.reset();
    Member latecomer(layout, 5, {});
    for (Member* receiver : {&survivor, &latecomer}) {
        sender->add_peer((*receiver)->address());
        sender.send_pattern(number((*receiver)->rank()), 1, 8, 1);
        receiver->recv_pattern(TL_ANY_SOURCE, 1, 8, 1);
    }
    EXPECT_EQ(sender.counter("send_qps_peak"), 1);
}

}  // namespace
}  // namespace test
