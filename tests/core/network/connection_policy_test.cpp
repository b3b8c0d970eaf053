#include "core/network/connection_policy.hpp"

#include <gtest/gtest.h>

#include <set>

namespace tl::network {
namespace {

struct PretendConnection final : Tenure {
    Standing standing() const noexcept override { return now; }
    uint32_t uses() const noexcept override { return used; }
    bool is_flushed() const noexcept override { return flushed; }

    Standing now;
    uint32_t used = 0;
    bool flushed = false;
};

class Policy : public testing::Test {
protected:
    static constexpr ConnectionRules kRules{
        .tick = std::chrono::milliseconds(10), .idle_turn = 4, .busy_turn = 40, .most_rest_doublings = 3};
    static constexpr Tenure::Standing kIdle{.has_carried = true, .is_idle = true};
    static constexpr Tenure::Standing kBusy{.has_carried = true};
    static constexpr Tenure::Standing kAsking{.in_handshake = true, .is_wanted_here = true, .is_idle = true};

    PretendConnection* open(const Tenure::Standing& standing) {
        auto made = std::make_unique<PretendConnection>();
        PretendConnection* connection = made.get();
        made->now = standing;
        policy.open(std::move(made));
        return connection;
    }

    void pass(uint32_t ticks) {
        for (; ticks != 0; --ticks) {
            policy.advance();
        }
    }

    // Until the only timer is due.
    uint32_t ticks_of_rest() {
        uint32_t ticks = 0;
        for (; policy.has_timers(); ++ticks) {
            policy.run_timers([](Applicant& /*each*/, bool is_due) { return !is_due; });
        }
        return ticks;
    }

    ConnectionPolicy policy{kRules};
};

TEST_F(Policy, ApplicantsAreServedOnceEachAndKeepTheirPlaces) {
    std::array<Applicant, 3> all;
    for (const size_t index : {2, 0, 2, 1}) {
        policy.enqueue(all[index]);
    }
    std::vector<ptrdiff_t> served;
    const auto serve_but_keep = [&](const Applicant* admitted) {
        policy.serve([&](Applicant& each) {
            served.push_back(&each - all.data());
            return admitted != nullptr && &each != admitted;
        });
    };
    serve_but_keep(all.data());
    serve_but_keep(nullptr);
    EXPECT_EQ(served, (std::vector<ptrdiff_t>{2, 0, 1, 2, 1}));
    EXPECT_FALSE(policy.anyone_waits());
}

TEST_F(Policy, OneWhoComesDuringAPassGoesLast) {
    std::array<Applicant, 3> all;
    policy.enqueue(all[0]);
    policy.enqueue(all[1]);
    std::vector<ptrdiff_t> served;
    for (int round = 0; round < 2; ++round) {
        policy.serve([&](Applicant& each) {
            policy.enqueue(all[2]);
            served.push_back(&each - all.data());
            return true;
        });
    }
    EXPECT_EQ(served, (std::vector<ptrdiff_t>{0, 1, 0, 1, 2}));
}

TEST_F(Policy, AnIdleOneGoesBeforeAnOlderBusyOneOnlyIfTheRulesSaySo) {
    for (const bool idle_go_first : {false, true}) {
        policy = ConnectionPolicy({.idle_go_first = idle_go_first});
        PretendConnection* busy = open(kBusy);
        PretendConnection* idle = open(kIdle);
        EXPECT_EQ(policy.next_to_go(1), idle_go_first ? idle : busy);
    }
}

TEST_F(Policy, FailuresRestEverLongerUntilThePeerIsGivenUp) {
    Applicant peer;
    std::vector<uint32_t> rests;
    while (!ConnectionPolicy::count_failure(peer)) {
        rests.push_back(policy.rest_after_failure(peer) ? ticks_of_rest() : 0);
    }
    ASSERT_EQ(rests.size() + 1, ConnectionPolicy::kMostFailures);
    rests.resize(8);
    EXPECT_EQ(rests, (std::vector<uint32_t>{0, 0, 2, 4, 8, 16, 25, 25}));
    EXPECT_TRUE(ConnectionPolicy::is_given_up(peer));
    EXPECT_FALSE(ConnectionPolicy::count_failure(peer));
}

TEST_F(Policy, SetbacksEndWhenTheirLongestRestsAddUpToTheLimit) {
    Applicant peer;
    std::vector<uint32_t> rests;
    while (!ConnectionPolicy::is_given_up(peer)) {
        ConnectionPolicy::count_setback(peer);
        policy.limit_setbacks(peer, 16 * kRules.tick);
        policy.rest_after_setback(peer, 1);
        rests.push_back(ticks_of_rest());
    }
    EXPECT_EQ(rests, (std::vector<uint32_t>{2, 4, 8, 8, 8}));
}

TEST_F(Policy, RestsThatVaryAreNeverEmpty) {
    ConnectionPolicy varying({.most_rest_doublings = 3, .rests_vary = true});
    Applicant peer;
    ConnectionPolicy::count_setback(peer);
    std::set<uint32_t> rests;
    for (uint64_t random = 0; random < 100; ++random) {
        varying.rest_after_setback(peer, random);
        rests.insert(peer.wait_ticks);
    }
    EXPECT_EQ(rests, (std::set<uint32_t>{1, 2, 3, 4, 5}));
}

TEST_F(Policy, AfterItsTurnTheLeastLatelyUsedGoesFirst) {
    PretendConnection* busy = open(kBusy);
    PretendConnection* touched = open(kIdle);
    PretendConnection* untouched = open(kIdle);
    open({.can_leave = false, .is_idle = true});
    policy.touch(*touched);
    pass(kRules.idle_turn - 1);
    EXPECT_EQ(policy.next_to_go(1), nullptr);
    pass(1);
    EXPECT_EQ(policy.next_to_go(1), untouched);
    untouched->now.is_leaving = true;
    EXPECT_EQ(policy.next_to_go(1), nullptr);
    EXPECT_EQ(policy.next_to_go(2), touched);
    policy.close(*touched);
    EXPECT_EQ(policy.next_to_go(3), nullptr);
    pass(kRules.busy_turn);
    EXPECT_EQ(policy.next_to_go(2), nullptr);
    EXPECT_EQ(policy.next_to_go(3), busy);
}

TEST_F(Policy, AHandshakeYieldsOnlyWhenPressedAndOneThatIsCutShortGetsLonger) {
    PretendConnection* asking = open(kAsking);
    EXPECT_TRUE(policy.all_await_answers());
    EXPECT_EQ(policy.next_to_go(1), nullptr);
    EXPECT_EQ(policy.next_to_go(1, true), asking);
    const uint32_t first_turn = policy.handshake_turn();
    pass(first_turn);
    EXPECT_EQ(policy.next_to_go(1), asking);
    policy.close(*asking);
    EXPECT_FALSE(policy.all_await_answers());
    EXPECT_EQ(policy.handshake_turn(), 2 * first_turn);
    policy.close(*open(kIdle));
    EXPECT_EQ(policy.handshake_turn(), first_turn);
}

TEST_F(Policy, DenialsEvictOnlyWhatWasUnusedBetweenTwoSweeps) {
    PretendConnection* used = open(kIdle);
    PretendConnection* unused = open(kIdle);
    EXPECT_EQ(policy.deny(Hysteresis::kLeast), nullptr);
    ++used->used;
    policy.regret();
    EXPECT_EQ(policy.deny(Hysteresis::kLeast), nullptr);
    EXPECT_EQ(policy.deny(Hysteresis::kLeast), unused);
}

TEST_F(Policy, AClosedConnectionIsBuriedOnceItIsFlushedOrHasLingered) {
    PretendConnection* lingering = open(kIdle);
    PretendConnection* flushed = open(kIdle);
    pass(100);
    policy.for_each_open<PretendConnection>([&](PretendConnection& each) { policy.close(each); });
    EXPECT_TRUE(policy.take_settled().empty());
    flushed->flushed = true;
    EXPECT_FALSE(policy.all_closed_are_settled());
    const auto first = policy.take_settled();
    ASSERT_EQ(first.size(), 1U);
    EXPECT_EQ(first.front().get(), flushed);
    pass(ConnectionPolicy::kLingerTicks);
    const auto second = policy.take_settled();
    ASSERT_EQ(second.size(), 1U);
    EXPECT_EQ(second.front().get(), lingering);
    EXPECT_FALSE(policy.has_closed());
}

}  // namespace
}  // namespace tl::network
