// One peer's trouble is its own: processes that are stopped, killed, cut off, or closing.
#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Trouble = OverEachLink;
RUN_OVER_THE_NETWORK(Trouble);

// Ranks 0 and 1 share a host, and so do the victim and its neighbour.
constexpr uint32_t kVictim = 2;
constexpr uint32_t kNeighbour = 3;
constexpr uint32_t kTag = 1;
enum Flag : unsigned { kReady, kStruck, kDone };

void ping_pong(Process& self, uint32_t other, uint64_t rounds) {
    for (uint64_t round = 0; round < rounds; ++round) {
        const size_t length = round % 10 == 9 ? 100 * kKiB : 64;
        if (self.rank() < other) {
            self->send_pattern(other, kTag, length, round);
        }
        self->recv_pattern(other, kTag, length, round);
        if (self.rank() > other) {
            self->send_pattern(other, kTag, length, round);
        }
    }
}

void expect_death(Process& self, Wrid operation) {
    EXPECT_EQ(self->finish(operation).status, Status::peer_gone);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "rank 2 on host1 has died", self.member()->last_error());
}

TEST_P(Trouble, AStoppedRankIsFloodedWhileItsNeighboursTrafficGoesOn) {
    constexpr uint64_t kFlood = 3000;
    run_processes(over(GetParam(), 4, 2), [](Process& self) {
        if (self.rank() == kVictim) {
            ping_pong(self, 0, 40);
            ping_pong(self, 1, 40);
            self.await(kDone, 2);
            for (uint64_t index = 0; index < 2 * kFlood; ++index) {
                self->recv_pattern(index % 2, kTag, 600, index / 2);
            }
        } else if (self.rank() == kNeighbour) {
            self.await(kReady, 2);
            self.signal(kVictim, SIGSTOP);
            self.raise(kStruck);
            ping_pong(self, 0, 100);
            ping_pong(self, 1, 100);
            self.await(kDone, 2);
            self.signal(kVictim, SIGCONT);
        } else {
            ping_pong(self, kVictim, 40);
            self.raise(kReady);
            self.await(kStruck);
            std::vector<Data> flood;
            std::vector<Wrid> sends;
            sends.reserve(kFlood);
            for (uint64_t index = 0; index < kFlood; ++index) {
                sends.push_back(self->send(kVictim, kTag, flood.emplace_back(pattern(600, index))));
            }
            ping_pong(self, kNeighbour, 100);
            self.raise(kDone);
            for (const Wrid send : sends) {
                ASSERT_EQ(self->finish(send).status, Status::ok);
            }
        }
    });
}

TEST_P(Trouble, AStoppedRankDoesNotSpoilItsNeighboursAtomics) {
    constexpr uint64_t kFlood = 3000;
    constexpr uint64_t kAdds = 20;
    run_processes(over(GetParam(), 4, 2), [](Process& self) {
        if (self.rank() == kVictim) {
            ping_pong(self, 0, 40);
            self.await(kDone);
            for (uint64_t index = 0; index < kFlood; ++index) {
                self->recv_pattern(0, kTag, 8, 1);
            }
        } else if (self.rank() == kNeighbour) {
            uint64_t word = 0;
            const Region region =
                self.member()->expose(std::as_writable_bytes(std::span(&word, 1)), TL_EXPOSE_ADAPTER_ATOMICS);
            ping_pong(self, 0, 40);
            self->finish(self->send(0, kTag, std::as_bytes(std::span(&region.key(), 1))));
            self.await(kDone);
        } else if (self.rank() == 0) {
            ping_pong(self, kVictim, 40);
            ping_pong(self, kNeighbour, 40);
            Key key{};
            self->finish(self->recv(kNeighbour, kTag, std::as_writable_bytes(std::span(&key, 1))));
            self.signal(kVictim, SIGSTOP);
            const Data data = pattern(8, 1);
            std::vector<Wrid> sends(kFlood);
            std::ranges::generate(sends, [&] { return self->send(kVictim, kTag, data); });
            for (uint64_t add = 0, previous = 0; add < kAdds; ++add) {
                const Wrid atomic =
                    self->start([&](Wrid id) { return self.member()->fetch_add(key, 0, 1, &previous, id); });
                EXPECT_EQ(self->finish(atomic).status, Status::ok);
                EXPECT_EQ(previous, add);
                self->poll(5ms);
            }
            self.signal(kVictim, SIGCONT);
            self.raise(kDone);
            for (const Wrid send : sends) {
                ASSERT_EQ(self->finish(send).status, Status::ok);
            }
        }
    });
}

enum class Moment { before_contact, in_the_handshake, in_a_transfer, while_awaited };

void kill_at(Moment moment, const std::string& links) {
    // A death that took five seconds to notice would be reported as a silent host.
    run_processes(over(links, 4, 2).with("peer_timeout", "4s"), [moment](Process& self) {
        const bool has_contact = moment == Moment::in_a_transfer || moment == Moment::while_awaited;
        // Zeroed without being touched, since two of the ranks never use it.
        const size_t length = moment == Moment::in_a_transfer ? 64 * kMiB : 8;
        const std::unique_ptr<void, void (*)(void*)> memory(std::calloc(length, 1), std::free);
        const std::span data(static_cast<std::byte*>(memory.get()), length);
        if (self.rank() == kVictim) {
            ping_pong(self, 0, has_contact ? 40 : 0);
            if (moment == Moment::in_a_transfer) {
                self->recv(0, kTag, data);
                while (data[data.size() / 2] == std::byte{0}) {
                    self->poll();
                }
                self.signal(kVictim, SIGKILL);
            }
            self.raise(kReady);
            self.await(kDone, 2);
        } else if (self.rank() == kNeighbour) {
            ping_pong(self, 0, has_contact ? 40 : 0);
            ping_pong(self, 0, 40);
        } else if (self.rank() == 0) {
            if (has_contact) {
                ping_pong(self, kVictim, 40);
                ping_pong(self, kNeighbour, 40);
            }
            if (moment == Moment::in_a_transfer) {
                data[data.size() / 2] = std::byte{1};
            } else {
                self.await(kReady);
                self.signal(kVictim, moment == Moment::in_the_handshake ? SIGSTOP : SIGKILL);
            }
            const Wrid operation = moment == Moment::while_awaited
                                       ? self->recv(kVictim, kTag, data)
                                       : self->send(kVictim, kTag, data, TL_SEND_SYNC);
            if (moment == Moment::in_the_handshake) {
                self->poll(30ms);
                self.signal(kVictim, SIGKILL);
            }
            expect_death(self, operation);
            ping_pong(self, kNeighbour, 40);
        }
    });
}

TEST_P(Trouble, APeerIsKilledBeforeTheHandshake) {
    kill_at(Moment::before_contact, GetParam());
}

TEST_P(Trouble, APeerIsKilledDuringTheHandshake) {
    kill_at(Moment::in_the_handshake, GetParam());
}

TEST_P(Trouble, APeerIsKilledHalfwayThroughATransfer) {
    kill_at(Moment::in_a_transfer, GetParam());
}

TEST_P(Trouble, APeerIsKilledWhileAReceiveWaits) {
    kill_at(Moment::while_awaited, GetParam());
}

TEST_P(Trouble, APeerThatPausesPastTheTimeoutIsNotDead) {
    run_processes(over(GetParam(), 4, 2).with("peer_timeout", "4s"), [](Process& self) {
        if (self.rank() == kVictim) {
            self.await(kStruck);
            self->send_pattern(0, kTag, 8, 1);
        } else if (self.rank() == kNeighbour) {
            self.signal(kVictim, SIGSTOP);
            self.raise(kStruck);
            std::this_thread::sleep_for(5500ms);
            self.signal(kVictim, SIGCONT);
        } else if (self.rank() == 0) {
            self->recv_pattern(kVictim, kTag, 8, 1);
        }
        self.barrier();
    });
}

TEST_P(Trouble, ASilentHostIsUnreachableAfterTheTimeout) {
    Job job(over(GetParam(), 3).with("peer_timeout", "2s"));
    run_flows(job, all_to_all(3), mixed_lengths(3));
    ASSERT_EQ(softdev_silence_host("host2", 1), 0);
    const Data data = pattern(8, 1);
    const Wrid send = job[0].send(2, kTag, data, TL_SEND_SYNC);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "an acknowledgement", job[0]->report(TL_REPORT_PENDING));
    const Completion completion = job.finish(0, send);
    ASSERT_EQ(softdev_silence_host("host2", 0), 0);
    EXPECT_EQ(completion.status, Status::unreachable);
    for (const char* part :
         {"rank 2 on host2", "TRUNKLINE_PEER_TIMEOUT", "rank 0 on host0", kind_of_port()}) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, job[0]->last_error());
    }
    job.exchange(0, 1);
}

TEST_P(Trouble, APeerThatClosesIsGoneAtOnceAndItsLastMessageArrives) {
    Job job(over(GetParam()));
    Data buffer(8);
    const Data data = pattern(8, 1);
    const Wrid never = job[0].recv(1, 2, buffer);
    ASSERT_EQ(job.finish(1, job[1].send(0, kTag, data)).status, Status::ok);
    job.close(1);
    EXPECT_EQ(job.finish(0, never).status, Status::peer_gone);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "has closed", job[0]->last_error());
    job[0].recv_pattern(1, kTag, 8, 1);
}

TEST_P(Trouble, EveryRoundOfStartBarrierAndCloseEnds) {
    const char* wanted = std::getenv("SOAK_SEEDS");
    const unsigned rounds = wanted == nullptr ? 20 : std::stoul(wanted);
    for (unsigned round = 0; round < rounds && !HasFailure(); ++round) {
        Layout layout = over(GetParam(), 6, 2);
        layout.adapter = round % 4 == 3 ? "ud_loss=0.05,seed=" + std::to_string(round) : "";
        run_processes(layout, [round](Process& self) {
            std::mt19937 random(round * self.size() + self.rank());
            const auto dawdle = [&] {
                std::this_thread::sleep_for(std::chrono::microseconds(random() % 4000));
            };
            // The last host takes no part. The others run a barrier, whose second step is a first contact.
            if (self.rank() < 4) {
                for (const uint32_t partner : {self.rank() ^ 1, self.rank() ^ 2}) {
                    dawdle();
                    self->send_pattern(partner, kTag, 8, round);
                    dawdle();
                    self->recv_pattern(partner, kTag, 8, round);
                }
            }
            dawdle();
            EXPECT_LE(self->counter("send_qps_peak"), self.rank() < 4 ? 1 : 0);
        });
    }
}

}  // namespace
}  // namespace test
