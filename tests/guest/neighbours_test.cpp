// What neighbours on a host cost, while they are there and after they have left, and what they are told.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include "tests/support/child_process.hpp"
#include "tests/support/footprint.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

size_t mapped_segments() {
    return count_mappings("memfd:trunkline-shm");
}

// A server, which is rank 0, with clients that come and go.
struct Server : testing::Test {
    Member make_client(uint32_t rank) const {
        return {layout, rank, [this](Rank) { return Address(address); }};
    }

    // Returns the client's first failure.
    static Status ask(Member& client) {
        const Wrid answer = client.recv(0, 0, {});
        const Status asked = client.finish(client.send(0, 0, {})).status;
        return asked != Status::ok ? asked : client.finish(answer).status;
    }

    void serve(uint32_t rank) {
        ASSERT_EQ(server.finish(server.recv(TL_ANY_SOURCE, 0, {})).status, Status::ok);
        ASSERT_EQ(server.finish(server.send(rank, 0, {})).status, Status::ok);
    }

    bool settles_at_one_segment() {
        const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        while (mapped_segments() != 1 && std::chrono::steady_clock::now() < limit) {
            server.poll(std::chrono::milliseconds(1));
        }
        return mapped_segments() == 1;
    }

    // Without a service thread, so that forking is safe under a sanitizer.
    Layout layout = over("shm", 20'000).with("service_delay", "0");
    Member server{layout, 0, {}};
    Address address = server->address();
};

TEST_F(Server, KeepsNothingForClientsThatHaveClosedOrDied) {
    const size_t descriptors = open_descriptors();
    for (uint32_t rank = 1; rank <= 12; ++rank) {
        const bool dies = rank > 6;
        ChildProcess child([&] {
            Member client = make_client(rank);
            const int status = ask(client) == Status::ok ? 0 : 1;
            if (dies) {
                ::_exit(status);
            }
            return status;
        });
        serve(rank);
        ASSERT_EQ(child.join(), 0);
        ASSERT_TRUE(dies || settles_at_one_segment());
    }
    EXPECT_TRUE(settles_at_one_segment());
    EXPECT_EQ(open_descriptors(), descriptors);
}

using LongServer = Server;

TEST_F(LongServer, ServesMoreClientsInTurnThanItHasSeats) {
    constexpr uint32_t kClients = 8300;
    ChildProcess clients([&] {
        for (uint32_t rank = 1; rank <= kClients; ++rank) {
            if (Member client = make_client(rank); ask(client) != Status::ok) {
                return 1;
            }
        }
        return 0;
    });
    for (uint32_t rank = 1; rank <= kClients; ++rank) {
        ASSERT_NO_FATAL_FAILURE(serve(rank));
    }
    EXPECT_EQ(clients.join(), 0);
}

TEST_F(Server, TellsARestartedRankSo) {
    Member first = make_client(1);
    server->add_peer(first->address());
    Member second = make_client(1);
    const Wrid send = second.send(0, 0, {}, TL_SEND_SYNC);
    while (!second.is_complete(send)) {
        server.poll();
        second.poll();
    }
    EXPECT_EQ(second.finish(send).status, Status::unreachable);
    EXPECT_THAT(second->last_error(), testing::HasSubstr("a restarted process needs a new job"));
}

TEST(Neighbours, CostAMappingEachAndNoDescriptorAtAnyTime) {
    constexpr uint32_t kRanks = 8;
    Job job(over("shm", kRanks).with("service_delay", "0"));
    const size_t descriptors = open_descriptors();
    for (uint32_t from = 0; from < kRanks; ++from) {
        for (uint32_t step = 1; step < kRanks; ++step) {
            // Neither polls before the receiver looks, so the first message waits for no answer.
            const uint32_t to = (from + step) % kRanks;
            job[from].send(to, 0, {});
            EXPECT_EQ(open_descriptors(), descriptors);
            const Wrid receive = job[to].recv(from, 0, {});
            job[to].poll();
            EXPECT_TRUE(job[to].is_complete(receive));
        }
    }
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_EQ(mapped_segments(), kRanks * kRanks);
}

TEST(Neighbours, WithoutAFreeDescriptorStillMeet) {
    run_processes(over("shm"), [](Process& process) {
        rlimit limit{};
        ::getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = 128;
        ::setrlimit(RLIMIT_NOFILE, &limit);
        const bool is_full = process.rank() == 1;
        std::vector<int> held;
        for (int number = 0; is_full && (number = ::dup(STDERR_FILENO)) >= 0;) {
            held.push_back(number);
        }
        process.barrier();
        const uint32_t other = 1 - process.rank();
        if (is_full) {
            process->recv_pattern(other, 0, 2 * kMiB, 1);
        } else {
            process->send_pattern(other, 0, 2 * kMiB, 1);
        }
        std::ranges::for_each(held, ::close);
    });
}

}  // namespace
}  // namespace test
