// Processes that fork, idle, stop and die at any moment.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "tests/softdev/support.hpp"

namespace softdev::test {
namespace {

class Processes : public Adapter {
protected:
    void pause_at_random() { usleep(random_() % 300); }

    std::minstd_rand random_{seed()};
};

// Keeps the send queue busy until told to stop, or until a request fails.
void flood(const Line& line, const Side& side, ibv_qp* qp, const std::function<Work(uint64_t)>& work) {
    uint64_t posted = 0;
    uint64_t completed = 0;
    uint64_t rounds = 0;
    for (bool going = true; going || completed < posted;) {
        while (going && posted - completed < kQueueDepth) {
            post(qp, work(posted++));
        }
        ibv_wc wc{};
        while (ibv_poll_cq(side.cq, 1, &wc) == 1) {
            ++completed;
            going = going && wc.status == IBV_WC_SUCCESS;
        }
        going = going && (++rounds % 64 != 0 || !line.has_news());
    }
    // Exiting with that word unread would reset the line, and lose the answer.
    if (line.has_news()) {
        line.await();
    }
    line.send(completed);
}

TEST_F(Processes, ChildsExitLeavesTheParentsObjects) {
    Pair pair;
    Child child([&](const Line&) {
        require_refusal(try_post(pair.sender, {}), "a post on the parent's queue pair");
        pair.~Pair();
        const Pair own;
        post(own.sender, own.rdma(IBV_WR_RDMA_WRITE, 1, 8));
        own.a.expect(1);
    });
    ASSERT_TRUE(child.succeeds());
    post_receive(pair.receiver, 1, pair.b.sge(0, 1));
    post(pair.sender, {.id = 2});
    pair.a.expect(2);
    pair.b.expect(1);
}

TEST_F(Processes, ExecEndsAProcessesObjects) {
    Child child([](const Line& line) {
        const Pair pair;
        line.signal();
        execlp("sleep", "sleep", "100", nullptr);
    });
    child.await();
    while (fabric_census().live[SOFTDEV_RC_QPS] != 0) {
        usleep(1000);
    }
    child.stop();
}

TEST_F(Processes, IdleEngineSleepsForGood) {
    const Pair pair;
    post(pair.sender, pair.rdma(IBV_WR_RDMA_WRITE, 1, 8));
    pair.a.expect(1);
    const auto switches = [](int who) {
        rusage usage{};
        getrusage(who, &usage);
        return usage.ru_nvcsw;
    };
    const long before = switches(RUSAGE_SELF) - switches(RUSAGE_THREAD);
    usleep(200'000);
    // It ticks a few more times, however slow the machine.
    EXPECT_LE(switches(RUSAGE_SELF) - switches(RUSAGE_THREAD) - before, 12);
}

// Senders share one SRQ and one CQ. A stopped one may hold a buffer, but must hold up nobody, and a
// killed one's buffer must come back.
TEST_F(Processes, StoppedAndKilledSendersHoldUpNobody) {
    constexpr int kSenders = 3;
    constexpr int kRounds = 36;
    constexpr uint32_t kBuffers = 63;
    constexpr uint32_t kLength = 4096;
    struct Sender {
        std::unique_ptr<Child> process;
        ibv_qp* qp;
        uint64_t received;
    };
    Side side;
    ibv_srq* srq = side.make_srq(kBuffers);
    for (uint32_t buffer = 0; buffer < kBuffers; ++buffer) {
        post_receive(srq, buffer, side.sge(buffer * kLength, kLength));
    }
    const auto start_sender = [&] {
        Sender sender{std::make_unique<Child>([](const Line& line) {
                          Side own;
                          ibv_qp* qp = own.make_qp(IBV_QPT_RC);
                          connect_over(line, own, qp);
                          flood(line, own, qp, [&](uint64_t count) {
                              const uint32_t offset = count % kQueueDepth * kLength;
                              own.word(offset / 8) = own.word((offset + kLength) / 8 - 1) = count;
                              return Work{.sges = {own.sge(offset, kLength)}};
                          });
                      }),
                      side.make_qp(IBV_QPT_RC, srq), 0};
        connect_over(*sender.process, side, sender.qp);
        return sender;
    };
    std::vector<Sender> senders(kSenders);
    std::generate(senders.begin(), senders.end(), start_sender);
    const auto take = [&](const ibv_wc& wc) {
        for (Sender& sender : senders) {
            if (sender.qp->qp_num == wc.qp_num && wc.status == IBV_WC_SUCCESS) {
                require_equal(side.word(wc.wr_id * kLength / 8), sender.received, "a message's first word");
                require_equal(side.word((wc.wr_id + 1) * kLength / 8 - 1), sender.received++,
                              "its last word");
            }
        }
        post_receive(srq, wc.wr_id, side.sge(wc.wr_id * kLength, kLength));
    };
    const auto hear_from = [&](const Sender& sender) {
        for (const uint64_t goal = sender.received + uint64_t{2} * kBuffers + random_() % kBuffers;
             sender.received < goal;) {
            take(await_completion(side.cq));
        }
    };

    for (int round = 0; round < kRounds; ++round) {
        Sender& victim = senders[round % kSenders];
        hear_from(victim);
        victim.process->stop();
        hear_from(senders[(round + 1) % kSenders]);
        if (round % 2 == 0) {
            victim.process->resume();
        } else {
            victim.process->kill();
            victim = start_sender();
        }
    }

    for (Sender& sender : senders) {
        sender.process->kill();
    }
    ibv_qp* own = side.make_qp(IBV_QPT_RC, srq);
    side.connect(own, side.address_of(own), {.rnr_retry = 0});
    for (ibv_wc wc{}; ibv_poll_cq(side.cq, 1, &wc) == 1;) {
        take(wc);
    }
    for (uint32_t buffer = 0; buffer < kBuffers; ++buffer) {
        post(own, {});
        ASSERT_EQ(await_completion(side.cq).status, IBV_WC_SUCCESS) << "a buffer was lost";
        ASSERT_EQ(await_completion(side.cq).status, IBV_WC_SUCCESS) << "a buffer was lost";
    }
}

TEST_F(Processes, NothingLandsAfterDeregistration) {
    constexpr int kRounds = 150;
    constexpr uint32_t kLength = 64;
    Child writer([](const Line& line) {
        Side side;
        side.fill(0, kLength);
        for (int round = 0; round < kRounds; ++round) {
            ibv_qp* qp = side.make_qp(IBV_QPT_RC);
            connect_over(line, side, qp);
            const auto window = line.receive<Window>();
            flood(line, side, qp, [&](uint64_t) {
                return Work{.opcode = IBV_WR_RDMA_WRITE,
                            .sges = {side.sge(0, kLength)},
                            .address = window.address,
                            .rkey = window.rkey};
            });
        }
    });
    Side side;
    for (int round = 0; round < kRounds; ++round) {
        ibv_qp* qp = side.make_qp(IBV_QPT_RC);
        ibv_mr* region = side.make_mr(kAllAccess);
        connect_over(writer, side, qp);
        writer.send(Window{side.address(0), region->rkey});
        while (__atomic_load_n(side.bytes(0), __ATOMIC_RELAXED) == 0) {
            usleep(10);
        }
        pause_at_random();
        if (round % 3 != 0) {
            writer.stop();
        }
        ASSERT_EQ(side.destroy(region), 0);
        std::fill_n(side.bytes(0), kLength, 0);
        writer.resume();
        writer.receive<uint64_t>();
        side.expect_untouched(0, kLength);
    }
    EXPECT_TRUE(writer.succeeds());
}

TEST_F(Processes, CopyThatWasAboutToBeginIsCutOff) {
    Side side;
    ibv_mr* region = side.make_mr(kAllAccess);
    const Window window{side.address(0), region->rkey};
    Child writer([&](const Line& line) {
        Side own;
        ibv_qp* qp = own.make_qp(IBV_QPT_RC);
        connect_over(line, own, qp);
        own.fill(0, 8);
        stop_before_next_copy();
        post(qp, {.opcode = IBV_WR_RDMA_WRITE,
                  .sges = {own.sge(0, 8)},
                  .address = window.address,
                  .rkey = window.rkey});
        own.expect(0, IBV_WC_REM_ACCESS_ERR);
    });
    connect_over(writer, side, side.make_qp(IBV_QPT_RC));
    writer.await_stop();
    ASSERT_EQ(side.destroy(region), 0);
    writer.resume();
    EXPECT_TRUE(writer.succeeds());
    side.expect_untouched(0, 8);
}

TEST_F(Processes, AtomicStoppedBetweenReadAndWriteStartsAgain) {
    Pair pair;
    Work add = pair.rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);
    add.operand = 1;
    Child adder([&](const Line& line) {
        Side own;
        ibv_qp* qp = own.make_qp(IBV_QPT_RC);
        connect_over(line, own, qp);
        add.sges = {own.sge(0, 8)};
        stop_before_next_copy();
        post(qp, add);
        own.expect(1);
        require_equal(own.word(0), 1, "the value before the second addition");
    });
    connect_over(adder, pair.b, pair.b.make_qp(IBV_QPT_RC));
    adder.await_stop();
    post(pair.sender, add);
    pair.a.expect(1);
    adder.resume();
    EXPECT_TRUE(adder.succeeds());
    EXPECT_EQ(pair.b.word(0), 2U);
}

TEST_F(Processes, AtomicsAddUpWhileAddersAreStopped) {
    constexpr int kAdders = 3;
    Side side;
    const Window window{side.address(0), side.mr->rkey};
    std::vector<std::unique_ptr<Child>> adders;
    for (int count = 0; count < kAdders; ++count) {
        adders.push_back(std::make_unique<Child>([&](const Line& line) {
            Side own;
            ibv_qp* qp = own.make_qp(IBV_QPT_RC);
            connect_over(line, own, qp);
            flood(line, own, qp, [&](uint64_t) {
                return Work{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                            .sges = {own.sge(0, 8)},
                            .address = window.address,
                            .rkey = window.rkey,
                            .operand = 1};
            });
        }));
        connect_over(*adders.back(), side, side.make_qp(IBV_QPT_RC));
    }
    const auto sum = [&] { return __atomic_load_n(&side.word(0), __ATOMIC_RELAXED); };
    for (int round = 0; round < 30; ++round) {
        pause_at_random();
        adders[round % kAdders]->stop();
        for (const uint64_t goal = sum() + 20; sum() < goal;) {
            usleep(10);
        }
        adders[round % kAdders]->resume();
    }
    uint64_t additions = 0;
    for (const auto& adder : adders) {
        adder->signal();
        additions += adder->receive<uint64_t>();
    }
    EXPECT_EQ(sum(), additions);
}

}  // namespace
}  // namespace softdev::test
