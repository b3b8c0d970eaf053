// Neighbours that stop, die, close, or are not who they should be.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <list>
#include <random>

#include "links/shm/presence.hpp"
#include "tests/links/shm/station.hpp"

namespace tl::shm_test {
namespace {

struct Trouble : testing::Test {
    Shared<Directory> directory;
};

bool mentions(const std::string& text, std::string_view part) {
    return text.find(part) != std::string::npos;
}

TEST_F(Trouble, ASenderStoppedInsideAFrameHoldsUpNobody) {
    Child stopped([&] {
        Station station(*directory, 1);
        station.send(0, 8);
        return station.try_send(0, 8, [] { ::raise(SIGSTOP); }) ? 0 : 1;
    });
    Station receiver(*directory, 0);
    ASSERT_TRUE(receiver.wait_until([&] { return receiver.received[1] == 1; }));
    stopped.await_stop();
    // Each newcomer starts in the queue, so together they go round it several times.
    for (uint32_t rank = 2; rank < 100; ++rank) {
        Station other(*directory, rank);
        ASSERT_TRUE(
            turn_until({&receiver, &other}, [&] { return other.try_send(0, 8) && other.sent[0] == 7; }));
        ASSERT_TRUE(turn_until({&receiver}, [&] { return receiver.received[rank] == 7; }));
    }
    receiver.link().check(receiver.peer(1), os::now());
    EXPECT_FALSE(receiver.lost.contains(1));
    stopped.resume();
    EXPECT_TRUE(receiver.wait_until([&] { return receiver.received[1] == 2; }));
    EXPECT_EQ(receiver.wrong_frames, 0);
}

TEST_F(Trouble, CellsThatDeadSendersHeldComeBack) {
    Station receiver(*directory, 0);
    for (uint32_t rank = 2; rank < 2 + shm::kLargeCells; ++rank) {
        Child doomed([&] {
            Station station(*directory, rank);
            station.send(0, 8);
            return station.try_send(0, shm::kMaxFrame, [] { ::_exit(0); }) ? 1 : 2;
        });
        ASSERT_TRUE(receiver.wait_until([&] { return receiver.received[rank] == 1; }));
        ASSERT_EQ(doomed.join(), 0);
    }
    Station sender(*directory, 1);
    ASSERT_TRUE(turn_until({&receiver, &sender}, [&] { return sender.try_send(0, 8); }));
    ASSERT_TRUE(receiver.wait_until([&] { return receiver.lost.size() == shm::kLargeCells; }));
    for (size_t frame = 0; frame < 4; ++frame) {
        EXPECT_TRUE(sender.try_send(0, shm::kMaxFrame));
    }
}

TEST_F(Trouble, AKilledSendersCommittedFramesArriveBeforeItsLoss) {
    Station receiver(*directory, 0);
    std::mt19937 random(3);
    for (uint32_t rank = 1; rank <= 2 * shm::kRings; ++rank) {
        const Shared<std::atomic<uint64_t>> committed;
        Child sender([&] {
            for (Station station(*directory, rank);; ++*committed) {
                station.send(0, *committed % 5 == 0 ? 3000 : 40);
            }
            return 0;
        });
        const uint64_t enough = 1 + random() % 500;
        ASSERT_TRUE(receiver.wait_until([&] { return receiver.received[rank] >= enough; }));
        sender.kill();
        receiver.link().check(receiver.peer(rank), os::now());
        ASSERT_TRUE(receiver.wait_until([&] { return receiver.lost.contains(rank); }));
        EXPECT_THAT(receiver.lost[rank], testing::StartsWith("has died"));
        EXPECT_LE(receiver.received_when_lost[rank] - *committed, 1);
    }
    EXPECT_EQ(receiver.wrong_frames, 0);
    EXPECT_TRUE(mentions(receiver.link().describe(), " 0 of 16 rings"));
}

TEST_F(Trouble, AStoppedReceiverBlocksOnlyItsOwnFramesAndItsDeathIsNoticed) {
    Child stopped([&] { return Station(*directory, 1).wait_until([] { return false; }) ? 0 : 1; });
    Station sender(*directory, 0);
    Station other(*directory, 2);
    sender.send(1, 8);
    stopped.stop();
    while (sender.try_send(1, shm::kMaxFrame)) {
    }
    EXPECT_TRUE(turn_until({&sender, &other}, [&] {
        sender.try_send(2, shm::kMaxFrame);
        return other.received[0] > 200;
    }));
    sender.link().check(sender.peer(1), os::now());
    EXPECT_TRUE(sender.lost.empty());
    stopped.kill();
    EXPECT_TRUE(sender.wait_until([&] { return sender.lost.contains(1); }));
}

TEST_F(Trouble, AClosedPeerIsReportedAfterItsFrames) {
    Station receiver(*directory, 0);
    {
        Station sender(*directory, 1);
        ASSERT_TRUE(turn_until({&sender, &receiver}, [&] { return sender.try_send(0, 8); }));
        while (sender.try_send(0, 100)) {
        }
        EXPECT_TRUE(sender.link().close());
        receiver.link().check(receiver.peer(1), os::now());
        EXPECT_EQ(receiver.received_when_lost[1], sender.sent[0]);
    }
    EXPECT_EQ(receiver.lost[1], "has closed its endpoint");
}

TEST_F(Trouble, APeerThatLeftBeforeOrDuringTheHandshakeIsLost) {
    Station caller(*directory, 0);
    for (const uint32_t rank : {1, 2, 3}) {
        const Station leaving(*directory, rank);
        if (rank == 1) {
            hide_segment(*directory, 1);
            EXPECT_FALSE(caller.try_send(1, 8));
        }
    }
    EXPECT_FALSE(caller.try_send(2, 8));
    caller.link().check(caller.peer(3), os::now());
    EXPECT_TRUE(caller.wait_until([&] { return caller.lost.size() == 3; }));
}

TEST_F(Trouble, APeerLearnsThatItWasGivenUpForLost) {
    Station one(*directory, 0);
    Station other(*directory, 1);
    ASSERT_TRUE(turn_until({&one, &other}, [&] { return one.try_send(1, 8); }));
    other.peer_lost(other.peer(0), Status::protocol, "");
    one.link().check(one.peer(1), os::now());
    EXPECT_TRUE(mentions(one.lost[1], "for lost"));
}

TEST_F(Trouble, AnotherJobOrIncarnationIsToldWhichItIs) {
    Station receiver(*directory, 0);
    Station foreign(*directory, 1, kJobKey + 1);
    EXPECT_FALSE(foreign.try_send(0, 8));
    EXPECT_TRUE(turn_until({&receiver, &foreign}, [&] { return !foreign.given_up[0].empty(); }));
    EXPECT_EQ(foreign.given_up[0], "it belongs to another job");
    EXPECT_EQ(receiver.find_peer(Rank{1}), nullptr);

    const Station first(*directory, 2);
    receiver.peer(2);
    Station second(*directory, 2);
    second.try_send(0, 8);
    EXPECT_TRUE(turn_until({&receiver, &second}, [&] { return second.lost.contains(0); }));
    EXPECT_TRUE(mentions(second.lost[0], "a restarted process")) << second.lost[0];
    EXPECT_EQ(receiver.received[2], 0);
}

TEST_F(Trouble, ANewcomersFramesWaitUntilThereIsMemoryForIt) {
    Station receiver(*directory, 0);
    {
        Station sender(*directory, 1);
        for (int frame = 0; frame < 20; ++frame) {
            ASSERT_TRUE(sender.try_send(0, 8));
        }
    }
    receiver.lacks_memory = true;
    receiver.turn();
    EXPECT_TRUE(receiver.received.empty());
    receiver.lacks_memory = false;
    EXPECT_TRUE(receiver.wait_until([&] { return receiver.lost.contains(1); }));
    EXPECT_EQ(receiver.received_when_lost[1], 20);
}

TEST_F(Trouble, AnotherHostOrNetworkNamespaceIsRefusedAtOnce) {
    Station station(*directory, 0);
    const Station elsewhere(*directory, 1);
    const Station contained(*directory, 2);
    ++directory->addresses[1].host;
    directory->addresses[2].local.set(shm::LocalDetails{.network_namespace = 1});
    EXPECT_FALSE(station.try_send(1, 8) || station.try_send(2, 8));
    EXPECT_TRUE(mentions(station.given_up[1], "another host"));
    EXPECT_TRUE(mentions(station.given_up[2], "network namespace"));
}

TEST_F(Trouble, RunningOutOfDescriptorsNamesTheRemedy) {
    Station station(*directory, 0);
    const Station other(*directory, 1);
    rlimit before{};
    ::getrlimit(RLIMIT_NOFILE, &before);
    const rlimit none{.rlim_cur = 0, .rlim_max = before.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &none);
    const bool sent = station.try_send(1, 8);
    ::setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_FALSE(sent);
    EXPECT_TRUE(station.wait_until([&] { return mentions(station.given_up[1], "ulimit -n"); }));
}

}  // namespace
}  // namespace tl::shm_test
