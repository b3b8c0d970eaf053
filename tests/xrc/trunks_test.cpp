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
    // The fabric would take hours to report a trunk whose frames go nowhere.
    run_processes(over("xrc", 6, 3).with("fabric_timeout", "31"), [](Process& self) {
        if (self.rank() == 0) {
            self->send_pattern(3, 1, 8, 1);
            std::this_thread::sleep_for(std::chrono::milliseconds(100));  // until nothing is in flight
            self.signal(3, SIGKILL);
            self.raise(1);
            self.await(2);
            self->send_pattern(5, 1, kMiB, 3);
            self.raise(3);
        } else if (self.rank() == 1) {
            self.await(1);
            std::this_thread::sleep_for(std::chrono::milliseconds(100));  // until its objects are gone
            self->send_pattern(4, 1, kMiB, 2);
            self.raise(2);
        } else if (self.rank() >= 3) {
            self->recv_pattern(self.rank() == 4 ? 1 : 0, 1, self.rank() == 3 ? 8 : kMiB, self.rank() - 2);
        }
        self.await(3);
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

TEST(Trunks, OfTwoJobsOnTheSameNodesStayApart) {
    Layout layout = over("xrc", 2);
    const auto make = [&](uint32_t rank, uint64_t key) {
        softdev_set_thread_host(layout.host_of(rank).c_str());
        return Endpoint::create(Rank{rank}, 2, {.settings = layout.settings, .job_key = key});
    };
    ASSERT_EQ(softdev_configure(nullptr), 0);
    std::array endpoints{make(0, 1), make(1, 1), make(0, 2), make(1, 2)};
    EXPECT_THROW(endpoints[0].add_peer(endpoints[3].address()), Error);
    std::array<Data, 2> sent{pattern(8, 0), pattern(8, 1)};
    std::array<Data, 2> received{Data(8), Data(8)};
    for (size_t job = 0; job < 2; ++job) {
        endpoints[2 * job].add_peer(endpoints[2 * job + 1].address());
        ASSERT_EQ(endpoints[2 * job].send({Rank{1}, 1}, sent[job], Wrid{1}), Status::ok);
    }
    for (size_t job = 0; job < 2; ++job) {
        std::array<Completion, 1> completion;
        ASSERT_EQ(endpoints[2 * job + 1].recv({Rank{TL_ANY_SOURCE}, 1}, received[job], Wrid{2}), Status::ok);
        ASSERT_EQ(endpoints[2 * job + 1].wait(completion, kPatience), 1);
        EXPECT_TRUE(has_pattern(received[job], job));
    }
}

}  // namespace
}  // namespace test
