#include <gtest/gtest.h>

#include <numeric>

#include "core/network/hysteresis.hpp"
#include "tests/core/network/pretend_network.hpp"

namespace tl::network::test {
namespace {

using namespace std::chrono_literals;

std::vector<uint32_t> count_to(uint32_t end) {
    std::vector<uint32_t> values(end);
    std::iota(values.begin(), values.end(), 0);
    return values;
}

std::vector<std::byte> frame_of(const FrameHeader& header, uint32_t value) {
    std::vector<std::byte> frame(sizeof header + 1 + sizeof value, std::byte{1});
    std::memcpy(frame.data(), &header, sizeof header);
    std::memcpy(frame.data() + sizeof header + 1, &value, sizeof value);
    return frame;
}

// The station's process is one that has ended, as far as anybody on its host can tell.
void end_process(Station& station) {
    station.runs = false;
    ++station.address.process.start_time;
}

TEST(Network, DeliversOnceAndInOrderAcrossBreaksAndChangesOfLink) {
    constexpr uint32_t kFrames = 400;
    uint64_t duplicates = 0;
    for (unsigned seed = 1; seed <= 30; ++seed) {
        Ether ether(seed);
        ether.breakage = 0.1;
        std::array<Station, 3> stations{{{ether, 0, 0}, {ether, 1, 1}, {ether, 2, 2}}};
        std::array<std::array<uint32_t, 3>, 3> sent{};
        for (uint32_t total = 0; total < 9 * kFrames;) {
            const size_t from = ether.random() % 3;
            const size_t to = ether.random() % 3;
            const size_t length = ether.chance(0.5)
                                      ? kEagerHeaderSize + sizeof(uint32_t)
                                      : kClassSize[ether.random() % kSizeClasses] - sizeof(FrameHeader);
            if (sent[from][to] < kFrames && stations[from].send(stations[to], sent[from][to], length)) {
                ++sent[from][to];
                ++total;
            }
            if (ether.chance(0.05)) {
                ether.step();
            }
        }
        ether.run_for(200ms);
        for (Station& station : stations) {
            for (const uint32_t sender : {0, 1, 2}) {
                ASSERT_EQ(station.received[Rank{sender}], count_to(kFrames)) << "seed " << seed;
            }
            duplicates += station.counters().duplicates_dropped;
        }
    }
    EXPECT_GT(duplicates, 0);
}

// While it changes to its connection, a route's frames wait.
TEST(Network, BundlesABacklogAndRetractsFramesInsideAndOutsideBundles) {
    constexpr uint32_t kFrames = 200;
    Ether ether(1);
    Station sender(ether, 0, 0);
    Station receiver(ether, 1, 1);
    receiver.runs = false;
    for (uint32_t value = 0; value < kFrames; ++value) {
        ASSERT_TRUE(sender.send(receiver, value));
        ether.step();
    }
    std::vector<uint32_t> expected = count_to(kFrames);
    for (const uint32_t value : {kFramesToEarn + 0U, kFrames - 2}) {
        std::array<std::byte, 1 + sizeof value> frame{~std::byte{}};
        std::memcpy(&frame[1], &value, sizeof value);
        sender.network->retract(sender.peer_for(receiver), frame);
        std::erase(expected, value);
    }
    receiver.runs = true;
    ether.run_for(200ms);
    EXPECT_EQ(receiver.received[Rank{0}], expected);
    EXPECT_EQ(receiver.deliveries, kFramesToEarn + 2);
}

TEST(Network, HoldsEarlyFramesAndDropsDuplicatesAndStrays) {
    Ether ether(1);
    Station receiver(ether, 0, 0);
    Station sender(ether, 1, 1);
    receiver.peer_for(sender);
    const uint32_t token = token_between(Station::kJobKey, sender.address, receiver.address);
    const auto feed = [&](uint32_t rank, uint32_t given_token, uint32_t index) {
        const Sequence sequence{static_cast<uint32_t>(kFirstSequence) + index};
        receiver.network->receive(frame_of({Rank{rank}, given_token, sequence}, index));
    };
    for (uint32_t index = 39; index > 0; --index) {
        feed(1, token, index);
    }
    feed(1, token, 30);
    EXPECT_TRUE(receiver.received.empty());

    Address restarted = receiver.address;
    ++restarted.incarnation;
    feed(1, token_between(Station::kJobKey, sender.address, restarted), 0);
    feed(1, token_between(Station::kJobKey + 1, sender.address, receiver.address), 0);
    feed(9, token, 0);
    feed(1, token, 1U << 30);
    receiver.network->receive(std::vector<std::byte>(sizeof(FrameHeader) - 1));
    EXPECT_EQ(receiver.counters().strays_dropped, 5);

    feed(1, token, 0);
    feed(1, token, 0);
    EXPECT_EQ(receiver.received[Rank{1}], count_to(40));
    EXPECT_EQ(receiver.counters().duplicates_dropped, 2);
}

TEST(Network, PeersThatNeverAcknowledgeLeaveRoomForTheOthers) {
    Ether ether(1);
    Station sender(ether, 0, 0);
    Station healthy(ether, 1, 1);
    std::deque<Station> stopped;
    for (uint32_t rank = 2; rank < 22; ++rank) {
        stopped.emplace_back(ether, rank, rank).runs = false;
        uint32_t held = 0;
        while (sender.send(stopped.back(), held)) {
            ++held;
        }
        EXPECT_GT(held, 0);
        EXPECT_LE(held, Station::kRetransmit[0].most_slots / RetransmitBuffers::kShareDivisor);
    }
    for (uint32_t value = 0; value < 100; ether.step()) {
        value += sender.send(healthy, value) ? 1 : 0;
    }
    ether.run_for(50ms);
    EXPECT_EQ(healthy.received[Rank{0}], count_to(100));
}

TEST(Network, AnyNumberOfSilentPeersLeavesRoomAndLaterGetsEverything) {
    constexpr uint32_t kSilent = 200;
    constexpr uint32_t kFrames = 12;
    const auto length_of = [](uint32_t value) {
        return kClassSize[value % kSizeClasses] - sizeof(FrameHeader);
    };
    Ether ether(1);
    Station sender(ether, 0, 0);
    Station healthy(ether, 1, 1);
    std::deque<Station> silent;
    std::vector<uint32_t> sent(kSilent);
    for (uint32_t index = 0; index < kSilent; ++index) {
        silent.emplace_back(ether, 2 + index, 2 + index % 16).runs = false;
    }
    const auto flood = [&] {
        for (uint32_t index = 0; index < kSilent; ++index) {
            uint32_t& value = sent[index];
            while (value < kFrames && sender.send(silent[index], value, length_of(value))) {
                ++value;
            }
        }
        ether.step();
    };
    const Instant start = ether.now;
    for (uint32_t value = 0; value < 100; value += sender.send(healthy, value, length_of(value)) ? 1 : 0) {
        flood();
        ASSERT_LT(ether.now - start, 1s);
    }
    ether.run_for(50ms);
    EXPECT_EQ(healthy.received[Rank{0}], count_to(100));

    uint64_t capacity = 0;
    for (size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
        capacity += uint64_t{kClassSize[size_class]} * Station::kRetransmit[size_class].most_slots;
    }
    uint64_t retained = 0;
    for (const Route& route : sender.network->routes()) {
        for (const Frame* frame = route.oldest; frame != nullptr; frame = frame->next) {
            retained += frame->length;
        }
    }
    EXPECT_LE(retained, 3 * capacity) << "the buffers, and twice as much spilled";

    for (Station& peer : silent) {
        peer.runs = true;
    }
    for (Station& peer : silent) {
        while (peer.received[Rank{0}].size() < kFrames) {
            flood();
            ASSERT_LT(ether.now - start, 10s);
        }
        EXPECT_EQ(peer.received[Rank{0}], count_to(kFrames));
    }
}

TEST(Liveness, AStrangerOnTheSameHostTellsOfADeathWithinFiveSeconds) {
    for (const uint32_t witness_rank : {101, 99, 164}) {
        Ether ether(1);
        Station asker(ether, 0, 0);
        Station dead(ether, 100, 1);
        Station witness(ether, witness_rank, 1);
        end_process(dead);
        ASSERT_TRUE(asker.send(dead, 0));
        ether.run_for(5s);
        EXPECT_EQ(asker.losses[Rank{100}], "has died");
        EXPECT_EQ(asker.losses.size(), 1);
        ether.run_for(1ms);
        asker.network->close();
        ether.run_for(50ms);
        EXPECT_TRUE(asker.network->close()) << "the dead peer's frames must have been freed";
    }
}

TEST(Liveness, AStoppedPeerOutlastsTheTimeoutWhileItsHostAnswers) {
    Ether ether(1);
    Station asker(ether, 0, 0);
    Station stopped(ether, 1, 1);
    Station witness(ether, 2, 1);
    asker.chosen.peer_timeout = 3s;
    stopped.runs = false;
    ASSERT_TRUE(asker.send(stopped, 0));
    ether.run_for(10s);
    EXPECT_TRUE(asker.losses.empty());

    witness.runs = false;
    ether.run_for(2s);
    EXPECT_TRUE(asker.losses.empty());
    ether.run_for(3s);
    EXPECT_EQ(asker.peer_for(stopped).failure, Status::unreachable);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "it is at port 1", asker.losses[Rank{1}]);

    // When it runs again it is told, and does not wait for a timeout of its own.
    stopped.runs = true;
    stopped.network->check(stopped.peer_for(asker), ether.now);
    ether.run_for(Liveness::kRound + 50ms);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "has given this rank up", stopped.losses[Rank{0}]);
}

TEST(Liveness, TimeForWhichThisEndpointWasStoppedDoesNotCount) {
    Ether ether(1);
    Station asker(ether, 0, 0);
    Station slow(ether, 1, 1);
    asker.chosen.peer_timeout = 3s;
    slow.runs = false;
    ASSERT_TRUE(asker.send(slow, 0));
    ether.run_for(1s);
    ether.now += 1h;
    ether.run_for(1s);
    EXPECT_TRUE(asker.losses.empty());
}

TEST(Parting, AGoodbyeNeverOvertakesFramesAndClosingAlwaysEnds) {
    unsigned told = 0;
    for (unsigned seed = 1; seed <= 50; ++seed) {
        Ether ether(seed);
        ether.control_loss = seed % 10 == 0 ? 1 : 0.3;
        Station closer(ether, 0, 0);
        Station peer(ether, 1, 1);
        for (uint32_t value = 0; value < 10; ++value) {
            ASSERT_TRUE(closer.send(peer, value));
        }
        const Instant start = ether.now;
        while (!closer.network->close()) {
            ASSERT_LT(ether.now - start, 1s);
            ether.step();
        }
        EXPECT_EQ(peer.received[Rank{0}], count_to(10)) << "seed " << seed;
        told += peer.losses[Rank{0}] == "has closed" ? 1 : 0;
    }
    EXPECT_EQ(told, 45);
}

TEST(Parting, APeerThatIsGivenUpIsToldAtOnceOrOnClosing) {
    for (const bool first_word_is_lost : {false, true}) {
        Ether ether(1);
        Station judge(ether, 0, 0);
        Station culprit(ether, 1, 1);
        ASSERT_TRUE(culprit.send(judge, 0));
        ether.run_for(50ms);
        ether.control_loss = first_word_is_lost ? 1 : 0;
        judge.peer_lost(judge.peer_for(culprit), Status::protocol, "sent nonsense");
        judge.network->forget(judge.peer_for(culprit));
        ether.control_loss = 0;
        ether.run_for(50ms);
        EXPECT_EQ(culprit.losses.empty(), first_word_is_lost);
        while (!judge.network->close()) {
            ether.step();
        }
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "has given this rank up", culprit.losses[Rank{0}]);
    }
}

TEST(Network, AFailedDeviceFailsEveryPeerAndStillCloses) {
    Ether ether(1);
    Station here(ether, 0, 1);
    Station known(ether, 1, 2);
    Station stranger(ether, 2, 2);
    known.runs = false;
    ASSERT_TRUE(here.send(known, 1));
    here.ports[0].failure = "local catastrophic error";
    ether.run_for(1100ms);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "adapter has failed (local catastrophic error)",
                        here.losses[Rank{1}]);
    std::string why_not;
    EXPECT_FALSE(here.network->reach(here.peer_for(stranger), why_not));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "adapter has failed", why_not);
    EXPECT_TRUE(here.network->close());
}

std::string printed_during(Ether& ether, Duration time) {
    testing::internal::CaptureStderr();
    ether.run_for(time);
    return testing::internal::GetCapturedStderr();
}

TEST(Liveness, ASilentHostDrawsOneWarningAfterThirtySeconds) {
    Ether ether(1);
    Station here(ether, 0, 0);
    std::array<Station, 2> silent{{{ether, 1, 1}, {ether, 2, 1}}};
    here.print_warnings();
    for (const bool runs : {true, false}) {
        for (Station& peer : silent) {
            peer.runs = runs;
            ASSERT_TRUE(runs ? peer.send(here, 0) : here.send(peer, 0));
        }
        ether.run_for(50ms);
    }
    EXPECT_EQ(printed_during(ether, 29s), "");
    const std::string warning = printed_during(ether, 3s);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "has been silent for 30 s, and so has its host", warning);
    EXPECT_EQ(std::ranges::count(warning, '\n'), 1);
    EXPECT_EQ(printed_during(ether, 5s), "");
    EXPECT_TRUE(here.losses.empty());
}

TEST(FirstContact, DrawsOneWarningAndLaterIfThePeerMayBeComputing) {
    for (const bool answers_late : {false, true}) {
        Ether ether(1);
        Station here(ether, 0, 0);
        std::array<Station, 2> silent{{{ether, 1, 1}, {ether, 2, 2}}};
        here.print_warnings();
        for (Station& peer : silent) {
            peer.runs = false;
            peer.address.answers_late = answers_late;
            ASSERT_TRUE(here.send(peer, 0));
        }
        EXPECT_EQ(printed_during(ether, answers_late ? 59s : 4s), "");
        const std::string warning = printed_during(ether, 3s);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "at port 1, and this rank at port 0", warning);
        EXPECT_EQ(printed_during(ether, 10s), "");
    }
}

TEST(FirstContact, IsNoCauseForAWarningIfThePeersPortHasAnswered) {
    for (const bool same_port : {false, true}) {
        Ether ether(1);
        Station here(ether, 0, 0);
        Station stopped(ether, 1, 1);
        Station neighbour(ether, 2, 1);
        here.print_warnings();
        here.shares_hosts_port = same_port;
        stopped.runs = false;
        ASSERT_TRUE(here.send(stopped, 0));
        EXPECT_EQ(printed_during(ether, 8s).empty(), same_port);
    }
}

TEST(ControlMessages, TheDecoderTakesOnlyWholeAndSensibleOnes) {
    const auto decodes = [](const ControlMessage& control, size_t length = sizeof(ControlMessage)) {
        return decode_control(std::as_bytes(std::span(&control, 1)).first(length)).has_value();
    };
    EXPECT_TRUE(decodes({.kind = ControlKind::request, .link = LinkKind::rc, .own = {1, 0}}));
    EXPECT_FALSE(decodes({.kind = ControlKind::request, .link = LinkKind::shm, .own = {1, 0}}));
    EXPECT_FALSE(decodes({.kind = ControlKind::request, .link = LinkKind::rc}));
    EXPECT_FALSE(decodes({.kind = ControlKind{200}}));
    EXPECT_FALSE(decodes({.kind = ControlKind::verdict, .life = os::Life{3}}));
    EXPECT_FALSE(decodes({}, sizeof(ControlMessage) - 1));
}

TEST(Hysteresis, SweepsRarelyAndMoreRarelyAfterARegret) {
    Hysteresis hysteresis;
    const auto denials_to_a_sweep = [&] {
        uint32_t denials = 1;
        while (!hysteresis.deny(1)) {
            ++denials;
        }
        return denials;
    };
    EXPECT_GT(denials_to_a_sweep() * kFramesToEarn, 100) << "evictions must stay under 1% of frames";
    hysteresis.regret();
    EXPECT_EQ(denials_to_a_sweep(), 2 * Hysteresis::kLeast);

    std::vector<std::pair<uint32_t, uint32_t>> marks_and_uses{{0, 5}, {0, 7}};
    const auto sweep = [&] {
        return Hysteresis::sweep(
            marks_and_uses, [](auto& each) -> uint32_t& { return each.first; },
            [](const auto& each) { return each.second; });
    };
    EXPECT_EQ(sweep(), marks_and_uses.end());
    ++marks_and_uses[0].second;
    EXPECT_EQ(sweep(), marks_and_uses.begin() + 1);
}

}  // namespace
}  // namespace tl::network::test
