// A shared trunk that does not move: because of the fabric, or because one of its receivers is stopped.
#include <algorithm>
#include <csignal>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST(Stalls, FramesGetThroughAFabricThatPausesForLongerThanTheFirstWait) {
    constexpr uint32_t kPerHost = 8;
    constexpr uint64_t kMostConnections = 4;
    Job job(over("xrc", 2 * kPerHost, kPerHost));
    Flows flows;
    for (uint32_t rank = kPerHost; rank < job.size(); ++rank) {
        flows.emplace_back(0, rank);
    }
    run_flows(job, flows);
    ASSERT_EQ(softdev_set_faults(nullptr, "delay_us=250000"), 0);
    run_flows(job, flows);
    EXPECT_LE(job[0].counter("connections"), kMostConnections);
    ASSERT_EQ(softdev_set_faults(nullptr, "delay_us=0"), 0);
}

TEST(Stalls, AnAtomicOutlivesALostPacket) {
    Job job(over("xrc", 4, 2));
    uint64_t word = 0;
    uint64_t previous = 0;
    const Region region =
        job[3]->expose(std::as_writable_bytes(std::span(&word, 1)), TL_EXPOSE_ADAPTER_ATOMICS);
    const auto add = [&] {
        return job[0].start([&](Wrid id) { return job[0]->fetch_add(region.key(), 0, 1, &previous, id); });
    };
    run_flows(job, {{0, 2}, {0, 3}});
    ASSERT_EQ(job.finish(0, add()).status, Status::ok);

    ASSERT_EQ(softdev_silence_host("host1", 1), 0);
    const Wrid atomic = add();
    job[0].send(2, 1, {});
    for (const auto end = std::chrono::steady_clock::now() + 400ms; std::chrono::steady_clock::now() < end;) {
        job[0].poll(10ms);
    }
    ASSERT_EQ(softdev_silence_host("host1", 0), 0);
    EXPECT_EQ(job.finish(0, atomic).status, Status::ok);
    EXPECT_EQ(word, 2);
    EXPECT_EQ(job.finish(2, job[2].recv(0, 1, {})).status, Status::ok);
}

TEST(Stalls, AnAtomicForAStoppedRankIsNotLostAndHoldsNobodyUp) {
    enum : uint32_t { kStopped = 2, kBystander };
    enum : unsigned { kDone };
    constexpr uint64_t kFlood = 3000;
    run_processes(over("xrc", 4, 2), [](Process& self) {
        if (self.rank() == kStopped) {
            uint64_t word = 0;
            const Region region =
                self.member()->expose(std::as_writable_bytes(std::span(&word, 1)), TL_EXPOSE_ADAPTER_ATOMICS);
            self->recv_pattern(0, 1, 8, 1);
            self->finish(self->send(0, 1, std::as_bytes(std::span(&region.key(), 1))));
            for (uint64_t index = 0; index < kFlood; ++index) {
                self->recv_pattern(0, 1, 8, 1);
            }
            self.await(kDone);
            EXPECT_EQ(word, 1);
        } else if (self.rank() == kBystander) {
            self->recv_pattern(0, 1, 8, 1);
            self->recv_pattern(0, 1, 8, 1);
        } else if (self.rank() == 0) {
            self->send_pattern(kStopped, 1, 8, 1);
            self->send_pattern(kBystander, 1, 8, 1);
            Key key{};
            self->finish(self->recv(kStopped, 1, std::as_writable_bytes(std::span(&key, 1))));
            self.signal(kStopped, SIGSTOP);
            const Data data = pattern(8, 1);
            std::vector<Wrid> sends(kFlood);
            std::ranges::generate(sends, [&] { return self->send(kStopped, 1, data); });
            for (int round = 0; round < 2000 && adapter_total(SOFTDEV_RNR_NAKS) == 0; ++round) {
                self->poll(1ms);
            }
            uint64_t previous = 0;
            sends.push_back(
                self->start([&](Wrid id) { return self.member()->fetch_add(key, 0, 1, &previous, id); }));
            EXPECT_EQ(self->finish(self->send(kBystander, 1, data, TL_SEND_SYNC)).status, Status::ok);
            self.signal(kStopped, SIGCONT);
            for (const Wrid send : sends) {
                EXPECT_EQ(self->finish(send).status, Status::ok);
            }
            self.raise(kDone);
        }
    });
}

}  // namespace
}  // namespace test
