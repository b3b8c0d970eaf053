// Frames between healthy neighbours: order, rings changing hands, and sleep.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <list>
#include <random>

#include "links/shm/neighbour.hpp"
#include "tests/links/shm/station.hpp"

namespace tl::shm_test {
namespace {

bool has_ring(Station& from, uint32_t to) {
    const shm::Neighbour* neighbour = shm::neighbour_of(from.peer(to));
    return neighbour != nullptr && neighbour->writer.open();
}

struct Frames : testing::Test {
    void start(uint32_t count) {
        for (uint32_t rank = 0; rank < count; ++rank) {
            all.push_back(&stations.emplace_back(*directory, rank));
        }
    }

    void send(uint32_t from, uint32_t to, size_t length) {
        ASSERT_TRUE(turn_until({all[from], all[to]}, [&] { return all[from]->try_send(to, length); }));
    }

    void expect_all_delivered() {
        for (uint32_t from = 0; from < all.size(); ++from) {
            for (const auto& sent : all[from]->sent) {
                Station& to = *all[sent.first];
                EXPECT_TRUE(turn_until({&to}, [&] { return to.received[from] == sent.second; }));
                EXPECT_EQ(to.wrong_frames, 0);
            }
        }
    }

    Shared<Directory> directory;
    std::list<Station> stations;
    std::vector<Station*> all;
};

TEST_F(Frames, EveryLengthArrivesInOrderAcrossTheSwitchToARing) {
    start(2);
    hide_segment(*directory, 1);
    EXPECT_FALSE(all[0]->try_send(1, 1));
    EXPECT_EQ(all[0]->link().waits_for(all[0]->peer(1)), "a handshake");
    for (const size_t length : {shm::kMaxFrame, shm::kSmallFrame, shm::kSmallFrame + 1, size_t{0}}) {
        send(0, 1, length);
    }
    EXPECT_FALSE(has_ring(*all[0], 1));
    for (size_t length = 0; length <= shm::kMaxFrame; length += length < 300 ? 1 : 13) {
        send(0, 1, length);
    }
    EXPECT_TRUE(has_ring(*all[0], 1));
    expect_all_delivered();
}

TEST_F(Frames, SixtyFourEndpointsAllCallEachOtherAtOnce) {
    constexpr uint32_t kRanks = 64;
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    if (descriptors.rlim_max < 16'000 || ::setrlimit(RLIMIT_NOFILE, &descriptors) != 0) {
        GTEST_SKIP() << "needs 16,000 descriptors";
    }
    start(kRanks);
    for (uint32_t rank = 0; rank < kRanks; rank += 2) {
        hide_segment(*directory, rank);
    }
    ASSERT_TRUE(turn_until(all, [&] {
        bool finished = true;
        for (uint32_t from = 0; from < kRanks; ++from) {
            for (uint32_t to = 0; to < kRanks; ++to) {
                while (from != to && all[from]->sent[to] < 12 && all[from]->try_send(to, 20 + to)) {
                }
                finished = finished && (from == to || all[from]->sent[to] == 12);
            }
        }
        return finished;
    }));
    expect_all_delivered();
}

TEST_F(Frames, RingsPassFromIdleSendersToBusyOnesInOrder) {
    constexpr uint32_t kSenders = 3 * shm::kRings;
    start(1 + kSenders);
    std::mt19937 random(2);
    for (uint32_t phase = 0; phase < 6; ++phase) {
        const uint32_t first = 1 + phase % 3 * shm::kRings;
        for (uint32_t step = 0; step < 4000; ++step) {
            send(first + random() % shm::kRings, 0, random() % 16 == 0 ? random() % shm::kMaxFrame : 24);
            all[random() % all.size()]->turn();
        }
        for (uint32_t sender = 1; sender <= kSenders; ++sender) {
            EXPECT_EQ(has_ring(*all[sender], 0), sender >= first && sender < first + shm::kRings) << sender;
        }
    }
    expect_all_delivered();
}

TEST_F(Frames, TheDoorbellRingsForAFrameAndForRoomOnlyWhenArmed) {
    start(2);
    Station& sender = *all[0];
    Station& receiver = *all[1];
    for (const bool in_ring : {false, true}) {
        do {
            send(0, 1, 8);
        } while (has_ring(sender, 1) != in_ring);
        expect_all_delivered();
        receiver.turn();
        send(0, 1, 8);
        EXPECT_FALSE(receiver.wakers().any_readable());
        EXPECT_FALSE(receiver.link().arm());
        expect_all_delivered();
        EXPECT_TRUE(receiver.link().arm());
        send(0, 1, 8);
        EXPECT_TRUE(receiver.wakers().any_readable());
    }
    while (sender.try_send(1, 1000)) {
    }
    EXPECT_EQ(sender.link().waits_for(sender.peer(1)), "room in its shared memory");
    EXPECT_TRUE(sender.link().arm());
    EXPECT_FALSE(sender.wakers().any_readable());
    expect_all_delivered();
    EXPECT_TRUE(sender.wakers().any_readable());
}

TEST_F(Frames, AnIdleEndpointLooksOnceMoreAndThenNeedsNoTimer) {
    start(1);
    EXPECT_TRUE(all[0]->link().arm());
    EXPECT_NE(all[0]->deadline, os::kNever);
    os::sleep_until(all[0]->deadline, {});
    all[0]->turn();
    EXPECT_TRUE(all[0]->link().arm());
    EXPECT_EQ(all[0]->deadline, os::kNever);
}

// More senders than rings, and everybody sleeps at the first chance.
TEST_F(Frames, SleepingProcessesMissNoWakeUp) {
    constexpr uint32_t kSenders = shm::kRings + 4;
    constexpr uint64_t kFrames = 3000;
    std::list<Child> senders;
    for (uint32_t rank = 1; rank <= kSenders; ++rank) {
        senders.emplace_back([&] {
            Station station(*directory, rank);
            for (uint64_t frame = 0; frame < kFrames; ++frame) {
                station.send(0, frame % 3 == 0 ? 5000 : 30);
            }
            return 0;
        });
    }
    start(1);
    for (uint32_t rank = 1; rank <= kSenders; ++rank) {
        ASSERT_TRUE(all[0]->wait_until([&] { return all[0]->received[rank] == kFrames; }));
    }
    EXPECT_EQ(all[0]->wrong_frames, 0);
}

}  // namespace
}  // namespace tl::shm_test
