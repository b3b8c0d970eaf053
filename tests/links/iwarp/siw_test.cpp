// The library on a kernel's iWARP device, under the trace's rules. It runs in the rig.
#include <csignal>
#include <cstring>
#include <deque>

#include "tests/links/iwarp/trace.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

Layout on_iwarp(uint32_t ranks, int srq_depth = 0) {
    trace::reset(srq_depth);
    return {.ranks = ranks, .settings = {{"links", "rc"}}};
}

// Checked messages that are all posted before any is waited for.
class Traffic {
public:
    explicit Traffic(Job& job) : job_(job) {}

    void send(uint32_t from, uint32_t to, size_t length) {
        Message& message =
            messages_.emplace_back(Message{from, to, pattern(length, messages_.size()), Data(length)});
        message.send = job_[from].send(to, 0, message.sent);
    }

    // In the order sent, and with one tag, so that a message out of its turn shows.
    void receive_all() {
        for (Message& message : messages_) {
            message.receive = job_[message.to].recv(message.from, 0, message.received);
        }
        for (Message& message : messages_) {
            ASSERT_EQ(job_.finish(message.to, message.receive).status, Status::ok);
            ASSERT_EQ(job_.finish(message.from, message.send).status, Status::ok);
            ASSERT_EQ(std::memcmp(message.sent.data(), message.received.data(), message.sent.size()), 0);
        }
        messages_.clear();
    }

private:
    struct Message {
        uint32_t from;
        uint32_t to;
        Data sent;
        Data received;
        Wrid send{};
        Wrid receive{};
    };

    Job& job_;
    std::deque<Message> messages_;
};

// Rank 1 connects, and rank 0 has its frames waiting from the moment that it accepts.
TEST(Iwarp, TheAcceptingSideSendsFirst) {
    Job job(on_iwarp(2).with("service_delay", "0"));
    Data data(8);
    const Wrid receive = job[1].recv(0, 0, data);
    job.run_until([&] { return job[0].counter("incoming") == 1; });
    EXPECT_EQ(job[0].counter("connections"), 0) << "rank 1 cannot have sent its first message yet";
    const Data sent = pattern(data.size(), 1);
    job[0].send(1, 0, sent);
    job[0].poll();
    EXPECT_EQ(job.finish(1, receive).status, Status::ok);
    EXPECT_TRUE(has_pattern(data, 1));
    EXPECT_EQ(trace::totals().accepted, 1);
}

TEST(Iwarp, BothSidesSendFirstAndShareOneConnection) {
    Job job(on_iwarp(2));
    Traffic traffic(job);
    for (const size_t length : {1, 100, 8000, 20000, 1}) {
        traffic.send(0, 1, length);
        traffic.send(1, 0, length);
    }
    traffic.receive_all();
    EXPECT_EQ(job[0].counter("connections"), 1);
    EXPECT_EQ(job[1].counter("connections"), 1);
    EXPECT_EQ(trace::totals().accepted, 1);
}

TEST(Iwarp, SixteenSendersShareEightBuffers) {
    constexpr uint32_t kSenders = 16;
    Job job(on_iwarp(kSenders + 1, 8).with("pinned_budget", "512K"));
    Traffic traffic(job);
    for (uint32_t count = 0; count < 8 * kSenders; ++count) {
        traffic.send(1 + count % kSenders, 0, 1 + count * 63);
    }
    traffic.receive_all();
    EXPECT_EQ(trace::totals().deepest_srq, 8);
    EXPECT_LE(job[0].counter("send_qps_peak"), 2);
    EXPECT_EQ(job[0].counter("strays_dropped"), 0) << "a sender went beyond its credits";
}

TEST(Iwarp, AnAllToAllTakesTurnsOnABudgetOfOne) {
    Job job(on_iwarp(4).with("qp_budget", "1"));
    Traffic traffic(job);
    for (uint32_t count = 0; count < 3 * 16; ++count) {
        if (const uint32_t from = count % 4, to = count / 4 % 4; from != to) {
            traffic.send(from, to, count / 16 == 1 ? 100 * kKiB : 100);
        }
    }
    traffic.receive_all();
    EXPECT_EQ(job[0].counter("send_qps_peak"), 1);
}

TEST(Iwarp, PutsAndGetsAreRdma) {
    Job job(on_iwarp(2));
    Data memory(kMiB);
    const Region region = job[1]->expose(memory);
    const Data sent = pattern(memory.size(), 7);
    Data fetched(memory.size());
    const Wrid put = job[0].start([&](Wrid wrid) { return job[0]->put(region.key(), 0, sent, wrid); });
    EXPECT_EQ(job.finish(0, put).status, Status::ok);
    EXPECT_TRUE(has_pattern(memory, 7)) << "the write completed before it had arrived";
    const Wrid get = job[0].start([&](Wrid wrid) { return job[0]->get(region.key(), 0, fetched, wrid); });
    EXPECT_EQ(job.finish(0, get).status, Status::ok);
    EXPECT_TRUE(has_pattern(fetched, 7));
    EXPECT_GT(trace::totals().writes, 0);
    EXPECT_GT(trace::totals().reads, 0);
}

TEST(Iwarp, AWriteWithARevokedKeyFails) {
    Job job(on_iwarp(2));
    Data memory(100);
    const Key key = job[1]->expose(memory).key();
    const Data sent = pattern(memory.size(), 7);
    const Wrid put = job[0].start([&](Wrid wrid) { return job[0]->put(key, 0, sent, wrid); });
    EXPECT_EQ(job.finish(0, put).status, Status::bad_key);
    EXPECT_EQ(memory, Data(100));
    job.exchange(0, 1);
}

TEST(Iwarp, BrokenConnectionsLoseNothing) {
    Job job(on_iwarp(2));
    Traffic traffic(job);
    for (uint32_t round = 0; round < 5; ++round) {
        job.exchange(0, 1);
        for (uint32_t count = 0; count < 60; ++count) {
            traffic.send(count % 2, 1 - count % 2, count % 20 == round ? kMiB : 1 + count * 130);
        }
        for (uint32_t polls = 0; polls < round; ++polls) {
            job.poll();
        }
        trace::break_connections();
        traffic.receive_all();
    }
    EXPECT_GT(job[0].counter("reconnects"), 0);
}

TEST(Iwarp, APeerThatClosesIsReportedAfterItsLastMessage) {
    Job job(on_iwarp(2));
    const Data sent = pattern(100, 1);
    job[0].send(1, 0, sent);
    job.close(0);
    job[1].recv_pattern(0, 0, sent.size(), 1);
    Data data(8);
    Status status = job[1]->recv({Rank{0}}, data, Wrid{0});
    status = failed(status) ? status : job.finish(1, Wrid{0}).status;
    EXPECT_EQ(status, Status::peer_gone);
}

// Rank 1 dies with a connection, and rank 2 before it has one.
TEST(Iwarp, AKilledPeerIsReported) {
    run_processes(on_iwarp(3), [](Process& process) {
        if (process.rank() == 1) {
            process->send_pattern(0, 0, 8, 1);
        }
        if (process.rank() != 0) {
            process.await(0);
        }
        process->recv_pattern(1, 0, 8, 1);
        for (const uint32_t victim : {1, 2}) {
            Data data(8);
            const Wrid receive = process->recv(victim, 0, data);
            process.signal(victim, SIGKILL);
            EXPECT_EQ(process->finish(receive).status, Status::peer_gone);
        }
    });
}

TEST(Iwarp, AStoppedPeerHoldsUpNobodyAndLaterGetsEverything) {
    constexpr uint64_t kMessages = 100;
    run_processes(on_iwarp(3), [](Process& process) {
        const Data data = pattern(1000, 1);
        if (process.rank() != 0) {
            for (uint64_t count = 0; count <= kMessages; ++count) {
                process->recv_pattern(0, 0, data.size(), 1);
            }
            return process.raise(process.rank());
        }
        std::vector<Wrid> sends;
        for (const uint32_t to : {1, 2}) {
            process->finish(process->send(to, 0, data, TL_SEND_SYNC));
        }
        process.signal(1, SIGSTOP);
        for (uint64_t count = 0; count < 2 * kMessages; ++count) {
            sends.push_back(process->send(1 + count % 2, 0, data));
        }
        process.await(2);
        process.signal(1, SIGCONT);
        for (const Wrid send : sends) {
            EXPECT_EQ(process->finish(send).status, Status::ok);
        }
        process.await(1);
    });
}

}  // namespace
}  // namespace test
