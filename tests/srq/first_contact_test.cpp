// What a first contact may cost: no queue pair for a lone transfer, no repeats in step, few address handles.
#include <map>

#include "core/network/connection_policy.hpp"
#include "srq/address_handles.hpp"
#include "srq/sizing.hpp"
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

// On one rail, since a long transfer connects sooner with only half of the pinned budget.
using FirstTransfers = testing::TestWithParam<std::string>;

// Long enough for a connection to have been made, had one been asked for.
void let_things_settle(Job& job) {
    constexpr int kPolls = 200;
    for (int poll = 0; poll < kPolls; ++poll) {
        job.poll();
    }
}

Status put_into(Job& job, const Region& region, const Data& data) {
    return job.finish(0, job[0].put(region.key(), 0, data)).status;
}

Status get_from(Job& job, const Region& region, Data& buffer) {
    return job.finish(0, job[0].get(region.key(), 0, buffer)).status;
}

TEST_P(FirstTransfers, ALoneLongMessageMakesNoQueuePair) {
    for (const size_t length : {40 * kKiB, 112 * kKiB, 300 * kKiB, kMiB}) {
        Job job(over(GetParam()).with("rails", "1"));
        job.exchange(0, 1, length);
        let_things_settle(job);
        EXPECT_EQ(sum_of(job, "send_qps_peak"), 0) << length;
    }
}

TEST_P(FirstTransfers, NorDoesALonePutOrGet) {
    for (const bool puts : {true, false}) {
        Job job(over(GetParam()).with("rails", "1"));
        Data memory = puts ? Data(kMiB) : pattern(kMiB, 1);
        Data own = puts ? pattern(kMiB, 1) : Data(kMiB);
        const Region region = job[1]->expose(memory);
        EXPECT_EQ(puts ? put_into(job, region, own) : get_from(job, region, own), Status::ok);
        let_things_settle(job);
        EXPECT_TRUE(has_pattern(puts ? memory : own, 1));
        EXPECT_EQ(sum_of(job, "send_qps_peak"), 0);
    }
}

TEST_P(FirstTransfers, AFewMegabytesEarnOne) {
    Job job(over(GetParam()).with("rails", "1"));
    for (int message = 0; message < 4; ++message) {
        job.exchange(0, 1, kMiB);
    }
    let_things_settle(job);
    EXPECT_EQ(job[0].counter("send_qps_peak"), 1);
}

TEST_P(FirstTransfers, SoDoGets) {
    Job job(over(GetParam()).with("rails", "1"));
    Data memory(kMiB);
    const Region region = job[1]->expose(memory);
    Data read(kMiB);
    for (int turn = 0; turn < 4; ++turn) {
        ASSERT_EQ(get_from(job, region, read), Status::ok);
    }
    let_things_settle(job);
    EXPECT_EQ(job[0].counter("send_qps_peak"), 1);
}

INSTANTIATE_TEST_SUITE_P(Over, FirstTransfers, testing::Values("xrc,ud", "rc,ud"), name_of_links);

// The most that are due in any one millisecond, of endpoints that all set a handshake's timer at once.
size_t most_repeats_at_once(size_t endpoints, uint32_t ticks, bool varies) {
    constexpr auto kTick = std::chrono::milliseconds(10);
    std::map<int64_t, size_t> repeats;
    size_t most = 0;
    for (size_t seed = 0; seed < endpoints; ++seed) {
        tl::network::ConnectionPolicy policy({.tick = kTick});
        if (varies) {
            policy.vary_timers(seed);
        }
        tl::network::Applicant applicant;
        policy.set_timer(applicant, ticks);
        tl::Duration time{};
        while (policy.has_timers()) {
            policy.run_timers([](auto&, bool is_due) { return !is_due; });
            time += kTick + policy.take_shift();
        }
        most = std::max(most, ++repeats[time / std::chrono::milliseconds(1)]);
    }
    return most;
}

TEST(FirstContacts, HandshakesAreNotRepeatedInStep) {
    constexpr size_t kEndpoints = 4000;
    EXPECT_EQ(most_repeats_at_once(kEndpoints, 2, false), kEndpoints);
    EXPECT_LT(most_repeats_at_once(kEndpoints, 2, true), kEndpoints / 8);
    EXPECT_LT(most_repeats_at_once(kEndpoints, 8, true), kEndpoints / 32);
}

class HandleCache : public testing::Test {
protected:
    static constexpr size_t kCapacity = tl::srq::AddressHandles::kCapacity;
    static constexpr size_t kPassing = tl::srq::AddressHandles::kPassing;

    // Returns the misses. No handle may go while a request could still name it.
    size_t visit(size_t first, size_t hosts) {
        size_t misses = 0;
        for (size_t host = first; host < first + hosts; ++host) {
            const Handle* handle = cache_.find(host);
            misses += handle == nullptr ? 1 : 0;
            const Handle& used =
                handle != nullptr ? *handle : cache_.add(host, std::make_shared<size_t>(host));
            EXPECT_EQ(*used, host);
            Handle& oldest = in_flight_[uses_++ % in_flight_.size()];
            EXPECT_NE(oldest.use_count(), 1);
            oldest = used;
        }
        return misses;
    }

private:
    using Handle = std::shared_ptr<size_t>;

    tl::srq::CycleProofCache<size_t, Handle> cache_{kCapacity - kPassing, kPassing};
    std::vector<Handle> in_flight_{tl::srq::sizes_for({}, 64 * kMiB, {}).datagram_depth};
    size_t uses_ = 0;
};

TEST_F(HandleCache, KeepsMostOfItsHandlesInACycleOverMoreHosts) {
    constexpr size_t kHosts = 5000;
    visit(0, kHosts);
    for (int cycle = 0; cycle < 20; ++cycle) {
        const size_t hits = kHosts - visit(0, kHosts);
        EXPECT_GT(hits, kCapacity * 7 / 8) << "cycle " << cycle;
    }
}

TEST_F(HandleCache, TurnsToNewHosts) {
    constexpr size_t kHosts = 1000;
    visit(kHosts, 2 * kCapacity);
    for (int cycle = 0; cycle < 40; ++cycle) {
        visit(0, kHosts);
    }
    EXPECT_EQ(visit(0, kHosts), 0);
}

}  // namespace
}  // namespace test
