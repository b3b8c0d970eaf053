// When the unexpected budget grows and when a stall is reported, on a clock that the test moves.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "os/usable_memory.hpp"
#include "tests/core/protocol/scripted_peer.hpp"

namespace tl::test {
namespace {

using namespace std::chrono_literals;

class Stall : public ScriptedPeer {
public:
    static constexpr uint64_t kBudget = 16 * kKiB;

    explicit Stall(bool chosen, uint32_t ranks_on_host = 1)
        : ScriptedPeer(settings_with(chosen), ScriptedLink::kLikeANetwork, ranks_on_host) {}

    // Messages arrive until one finds no room.
    void hold_a_sender() {
        const uint64_t hits = engine.counters().unexpected_budget_hits;
        while (engine.counters().unexpected_budget_hits == hits) {
            feed(frame::Rts{.whole = 1, .send = RecordId{1}, .length = 200}, 200);
        }
        link->sent.clear();
    }

    // Returns the number of warnings that name the setting.
    size_t spend(Duration span, const std::function<void()>& each_turn) {
        testing::internal::CaptureStderr();
        for (const Instant end = time + span; time < end; time += 100ms) {
            each_turn();
            engine.wake_up();
        }
        std::istringstream printed(testing::internal::GetCapturedStderr());
        size_t warnings = 0;
        for (std::string line; std::getline(printed, line);) {
            warnings += line.find("TRUNKLINE_UNEXPECTED_BUDGET") != std::string::npos ? 1 : 0;
        }
        return warnings;
    }

    size_t block(Duration span) {
        return spend(span, [this] { engine.note_blocked({}); });
    }

    uint64_t budget() { return engine.budgets().unexpected; }

private:
    static Settings settings_with(bool chosen) {
        Settings settings = parse_settings();
        settings.unexpected_budget = kBudget;
        settings.unexpected_budget_chosen = chosen;
        return settings;
    }
};

TEST(Deadlock, TheDefaultBudgetDoublesForEachStallAndWarnsOnce) {
    Stall stall(false);
    stall.hold_a_sender();
    EXPECT_EQ(stall.block(900ms), 0U);
    EXPECT_EQ(stall.budget(), Stall::kBudget);
    EXPECT_EQ(stall.block(20s), 1U);
    EXPECT_EQ(stall.budget(), 2 * Stall::kBudget);
    stall.take<frame::Refill>();
    stall.hold_a_sender();
    EXPECT_EQ(stall.block(2s), 0U);
    EXPECT_EQ(stall.budget(), 4 * Stall::kBudget);
}

TEST(Deadlock, GrowthStopsAtTheRanksShareOfMemoryAndAStallThereIsReported) {
    const uint64_t quarter = os::usable_memory() / 4;
    const auto ranks = static_cast<uint32_t>(quarter / (3 * Stall::kBudget));
    Stall stall(false, ranks);
    for (int round = 0; round < 2; ++round) {
        stall.hold_a_sender();
        stall.block(2s);
    }
    EXPECT_EQ(stall.budget(), quarter / ranks);
    stall.hold_a_sender();
    EXPECT_EQ(stall.block(9s), 0U);
    EXPECT_EQ(stall.block(60s), 1U);
    EXPECT_EQ(stall.budget(), quarter / ranks);
}

TEST(Deadlock, ABudgetThatWasSetIsHardAndAStallIsReportedOnce) {
    Stall stall(true);
    stall.hold_a_sender();
    EXPECT_EQ(stall.block(9s), 0U);
    EXPECT_EQ(stall.block(2s), 1U);
    EXPECT_EQ(stall.block(60s), 0U);
    EXPECT_EQ(stall.budget(), Stall::kBudget);
}

TEST(Deadlock, AReceiverThatPollsOrIsBusyStaysWithinItsBudget) {
    Stall stall(false);
    stall.hold_a_sender();
    EXPECT_EQ(stall.spend(20s, [] {}), 0U);
    EXPECT_EQ(stall.block(600ms), 0U);
    const auto receive_another = [&] {
        EXPECT_EQ(stall.engine.receiver().post({Stall::kRank, 0, 1}, {}, Wrid{}), Status::ok);
        stall.engine.note_blocked({});
        stall.engine.wake_up();
        stall.feed(frame::Rts{.whole = 1, .tag = 1, .send = RecordId{2}});
        EXPECT_TRUE(stall.completion());
    };
    EXPECT_EQ(stall.spend(20s, receive_another), 0U);
    EXPECT_EQ(stall.budget(), Stall::kBudget);
}

TEST(Deadlock, RoomThatSpentCreditLeavesGoesToAHeldSender) {
    Stall stall(true);
    stall.feed(frame::Rts{.whole = 1, .wants_credit = 1, .send = RecordId{2}});
    stall.hold_a_sender();
    EXPECT_EQ(stall.engine.receiver().post({Stall::kRank, 1, 0}, {}, Wrid{}), Status::ok);
    stall.feed(frame::Eager{.context = 1}, 256);
    EXPECT_EQ(stall.block(1s), 0U);
    stall.take<frame::Refill>();
}

TEST(UsableMemory, IsTheLowestLimitOnTheWayUpInEitherVersion) {
    namespace fs = std::filesystem;
    const fs::path root = fs::temp_directory_path() / concat("trunkline-cgroups-", ::getpid());
    const auto write = [&](const char* path, const char* text) {
        fs::create_directories((root / path).parent_path());
        std::ofstream(root / path) << text;
    };
    const auto physical = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
    EXPECT_EQ(os::usable_memory(root), physical);

    write("proc/self/cgroup", "0::/job/step/task\n");
    write("sys/fs/cgroup/job/step/task/memory.max", "max\n");
    EXPECT_EQ(os::usable_memory(root), physical);
    write("sys/fs/cgroup/job/step/memory.max", "9000000\n");
    write("sys/fs/cgroup/job/memory.max", "8000000\n");
    EXPECT_EQ(os::usable_memory(root), 8000000U);

    write("proc/self/cgroup", "5:cpu:/job\n4:memory:/not/mounted/here\n0::/\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000000\n");
    EXPECT_EQ(os::usable_memory(root), 7000000U);
    fs::remove_all(root);
}

}  // namespace
}  // namespace tl::test
