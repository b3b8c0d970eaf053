// Silent neighbours keep nothing that healthy ones need. A station that is never turned again is as good as
// a stopped process.
#include <gtest/gtest.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

#include <list>

#include "links/shm/segment.hpp"
#include "tests/links/shm/station.hpp"

namespace tl::shm_test {
namespace {

struct Isolation : testing::Test {
    void SetUp() override {
        ::getrlimit(RLIMIT_NOFILE, &descriptors);
        limit_descriptors(descriptors.rlim_max);
    }
    void TearDown() override { limit_descriptors(descriptors.rlim_cur); }

    void limit_descriptors(rlim_t most) const {
        const rlimit limit{most, descriptors.rlim_max};
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }

    Station& add_silent() { return silent.emplace_back(*directory, 3 + silent.size()); }

    void deliver(Station& from, size_t length) {
        const uint32_t rank = number(from.own_address().rank);
        ASSERT_TRUE(turn_until({&from, &receiver}, [&] { return from.try_send(0, length); }));
        ASSERT_TRUE(turn_until({&receiver}, [&] { return receiver.received[rank] == from.sent[0]; }));
    }

    // Leaves every ring, and all cells but `spared` large ones, with senders that stop inside a frame.
    void jam(size_t spared) {
        for (size_t count = 0; count < shm::kRings + shm::kCells - spared; ++count) {
            Station& station = add_silent();
            for (int frame = 0; frame < (count < shm::kRings ? 9 : 1); ++frame) {
                deliver(station, 8);
            }
            ASSERT_NE(station.link().reserve(station.peer(0), 8), nullptr);
        }
    }

    // The receiver goes to sleep, and runs only if its bell rings.
    bool wakes_receiver_and_delivers(size_t length) {
        for (int attempt = 0; attempt < 4; ++attempt) {
            const bool sleeps = receiver.link().arm();
            const bool sent = healthy.try_send(0, length);
            if (!sleeps || receiver.wakers().any_readable()) {
                receiver.turn();
            }
            if (sent) {
                return receiver.received[1] == healthy.sent[0];
            }
        }
        return false;
    }

    rlimit descriptors{};
    Shared<Directory> directory;
    Station receiver{*directory, 0};
    Station healthy{*directory, 1};
    std::list<Station> silent;
};

TEST_F(Isolation, SendersStoppedInEveryCellAndRingHoldUpNobody) {
    deliver(healthy, 8);
    ASSERT_NO_FATAL_FAILURE(jam(0));
    for (size_t frame = 0; frame < 1000; ++frame) {
        ASSERT_TRUE(wakes_receiver_and_delivers(frame * 37 % shm::kMaxFrame)) << frame;
    }
    Station newcomer(*directory, 2);
    deliver(newcomer, shm::kMaxFrame);
    EXPECT_EQ(receiver.wrong_frames, 0);
    EXPECT_TRUE(receiver.lost.empty());
}

TEST_F(Isolation, ASenderStoppedAtAnyInstructionInTheLastCellHoldsUpNobody) {
    deliver(healthy, 8);
    ASSERT_NO_FATAL_FAILURE(jam(1));
    Child stepped([&] {
        Station station(*directory, 2);
        station.send(0, 8);
        Peer& to = station.peer(0);
        if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) {
            return 1;
        }
        ::raise(SIGSTOP);
        // An empty frame is right whatever its number.
        while (station.link().reserve(to, 0) == nullptr) {
        }
        station.link().commit(to, 0);
        ::_exit(0);
        return 0;
    });
    ASSERT_TRUE(receiver.wait_until([&] { return receiver.received[2] == 1; }));
    int status = 0;
    size_t steps = 0;
    for (; ::waitpid(stepped.pid(), &status, 0) > 0 && WIFSTOPPED(status); ++steps) {
        ASSERT_FALSE(stepped.is_overdue()) << "after " << steps << " instructions";
        ASSERT_TRUE(wakes_receiver_and_delivers(shm::kMaxFrame)) << "after " << steps << " instructions";
        ASSERT_EQ(::ptrace(PTRACE_SINGLESTEP, stepped.pid(), nullptr, nullptr), 0);
    }
    stepped.join();  // so that it knows of its end, and signals no heir of its id
    if (steps == 0) {
        GTEST_SKIP() << "this host does not let the test trace its child";
    }
    EXPECT_TRUE(receiver.wait_until([&] { return receiver.received[2] == 2; }));
    EXPECT_EQ(receiver.wrong_frames, 0);
}

TEST_F(Isolation, BellsThatSleepersNeverHearLeaveTheNextOneRinging) {
    deliver(healthy, 8);
    // More than the 278 that a socket's default buffer may have unread.
    for (int count = 0; count < 400; ++count) {
        Station& sleeper = add_silent();
        ASSERT_TRUE(sleeper.link().arm());
        ASSERT_TRUE(healthy.try_send(number(sleeper.own_address().rank), 8));
        ASSERT_TRUE(sleeper.wakers().any_readable()) << count;
    }
}

TEST_F(Isolation, UnansweredHandshakesGiveWayWhenDescriptorsRunOut) {
    hide_segment(*directory, 0);
    for (int count = 0; count < 20; ++count) {
        hide_segment(*directory, number(add_silent().own_address().rank));
    }
    const int lowest_free = ::dup(STDERR_FILENO);
    ::close(lowest_free);
    limit_descriptors(lowest_free + 4);
    for (const Station& station : silent) {
        EXPECT_FALSE(healthy.try_send(number(station.own_address().rank), 8));
    }
    EXPECT_TRUE(turn_until({&healthy, &receiver},
                           [&] { return healthy.try_send(0, 8) || !healthy.given_up[0].empty(); }));
    EXPECT_EQ(healthy.sent[0], 1);
}

TEST_F(Isolation, ASilentReceiverIsSetAsideUntilItMakesRoom) {
    while (healthy.try_send(0, shm::kMaxFrame)) {
    }
    Peer& peer = healthy.peer(0);
    EXPECT_FALSE(healthy.link().sets_aside(peer));
    ASSERT_TRUE(healthy.wait_until([&] { return healthy.link().sets_aside(peer); }));
    EXPECT_EQ(healthy.retries[0], 0);
    receiver.turn();
    receiver.turn();
    healthy.link().on_event();
    EXPECT_EQ(healthy.retries[0], 1);
    EXPECT_TRUE(healthy.try_send(0, shm::kMaxFrame));
}

TEST_F(Isolation, OnlyAFewOfManyAreAskedAfterAtOnce) {
    constexpr uint32_t kSilent = 100;
    for (uint32_t count = 0; count < kSilent; ++count) {
        healthy.try_send(number(add_silent().own_address().rank), 8);
    }
    silent.clear();
    const Instant now = os::now();
    for (uint32_t rank = 3; rank < 3 + kSilent; ++rank) {
        healthy.link().check(healthy.peer(rank), now);
    }
    EXPECT_LE(healthy.lost.size(), 10);
    EXPECT_TRUE(healthy.wait_until([&] { return healthy.lost.size() == kSilent; }));
}

}  // namespace
}  // namespace tl::shm_test
