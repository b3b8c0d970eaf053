// Credits between one endpoint and its peers, under seeded schedules and without a device.
#include "links/iwarp/credits.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace tl::iwarp {
namespace {

// One end of a connection, which acts as the link does.
struct End {
    explicit End(Promises& promises) : credits(promises) {}

    bool send(End& far) {
        if (owes_note && credits.may_send_note()) {
            far.inbox.emplace_back(credits.write_note());
            owes_note = false;
        } else if (frames_to_send != 0 && credits.may_send_frame()) {
            far.inbox.emplace_back();
            --frames_to_send;
        } else {
            return false;
        }
        credits.spend();
        return true;
    }

    bool receive() {
        if (inbox.empty()) {
            return false;
        }
        const std::optional<Note> note = inbox.front();
        inbox.pop_front();
        EXPECT_TRUE(credits.count_arrival(!note));
        if (note) {
            EXPECT_TRUE(credits.on_note(*note));
            acknowledged = note->frames;
        }
        owes_note = owes_note || credits.far_side_runs_low();
        return true;
    }

    bool tick() { return credits.owes_acknowledgement() && !std::exchange(owes_note, true); }

    Credits credits;
    std::deque<std::optional<Note>> inbox;  // each takes a buffer
    uint32_t frames_to_send = 0;
    uint32_t acknowledged = 0;
    bool owes_note = true;
};

struct Spoke {
    Spoke(Promises& hub_pool, uint32_t own_buffers) : hub(hub_pool), far(with(own_buffers)) {}

    Promises& with(uint32_t buffers) {
        pool.set_buffers(buffers);
        return pool;
    }

    bool act(uint64_t choice) {
        End& end = choice % 2 == 0 ? hub : far;
        switch (choice / 2) {
            case 0:
                return end.send(&end == &hub ? far : hub);
            case 1:
                return end.receive();
            default:
                return end.tick();
        }
    }

    static constexpr uint64_t kChoices = 6;

    Promises pool;
    End hub;
    End far;
};

TEST(Credits, NeverOvercommitNeverStallAndFallSilent) {
    constexpr uint32_t kFrames = 100;
    constexpr size_t kSteps = 20000;
    for (uint64_t seed = 1; seed <= 100 && !HasFailure(); ++seed) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        std::mt19937_64 random(seed);
        const auto some_buffers = [&] { return std::array{3U, 7U, 20U, 200U}[random() % 4]; };
        const uint32_t buffers = some_buffers();
        Promises pool;
        pool.set_buffers(buffers);
        std::deque<Spoke> spokes;
        for (size_t step = 0; step < kSteps; ++step) {
            if (pool.admits_another() && spokes.size() < 6 && (spokes.empty() || random() % 300 == 0)) {
                Spoke& spoke = spokes.emplace_back(pool, some_buffers());
                spoke.hub.frames_to_send = kFrames;
                spoke.far.frames_to_send = kFrames;
            }
            spokes[random() % spokes.size()].act(random() % Spoke::kChoices);
            size_t taken = 0;
            for (const Spoke& spoke : spokes) {
                taken += spoke.hub.inbox.size();
            }
            ASSERT_LE(taken, pool.promised());
            ASSERT_LE(pool.promised(), buffers);
        }
        for (Spoke& spoke : spokes) {
            size_t idle = 0;
            for (size_t step = 0; idle < Spoke::kChoices; ++step) {
                ASSERT_LT(step, kSteps) << "notes beget notes";
                idle = spoke.act(step % Spoke::kChoices) ? 0 : idle + 1;
            }
            EXPECT_EQ(spoke.hub.acknowledged, kFrames);
            EXPECT_EQ(spoke.far.acknowledged, kFrames);
        }
        spokes.clear();
        EXPECT_EQ(pool.promised(), 0);
    }
}

TEST(Credits, AFarSideThatIgnoresThemIsCaught) {
    Promises pool;
    pool.set_buffers(100);
    Credits credits(pool);
    for (uint32_t count = 0; count < kFirstCredits; ++count) {
        EXPECT_TRUE(credits.count_arrival(true));
    }
    EXPECT_FALSE(credits.count_arrival(true));
    EXPECT_FALSE(credits.on_note({.limit = kMostCredits + 1}));
}

}  // namespace
}  // namespace tl::iwarp
