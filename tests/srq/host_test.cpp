// The network links on hosts that fork, kill, confine and oversubscribe their ranks.
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <random>
#include <thread>

#include "tests/links/shm/child.hpp"
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using tl::shm_test::Child;
using NetworkHost = OverEachLink;
RUN_OVER_THE_NETWORK(NetworkHost);

bool may_unshare(int namespaces) {
    return Child([&] { return ::unshare(namespaces); }).join() == 0;
}

TEST_P(NetworkHost, AChildForkedDuringATransferClosesNothing) {
    run_processes(over(GetParam()), fork_during_transfer);
}

TEST_P(NetworkHost, NoFileRemainsWheneverEveryRankIsKilled) {
    if (!may_unshare(CLONE_NEWNS)) {
        GTEST_SKIP() << "this host does not let the test make a mount namespace";
    }
    const auto kill_jobs = [] {
        const std::array<const char*, 3> folders{"/dev/shm", "/run", "/tmp"};
        bool is_private =
            ::unshare(CLONE_NEWNS) == 0 && ::mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0;
        for (const char* folder : folders) {
            is_private =
                is_private && ::mount("none", folder, "tmpfs", 0, nullptr) == 0 && ::chdir(folder) == 0;
        }
        std::mt19937 random(1);
        for (unsigned round = 0; round < 14 && is_private; ++round) {
            // The ranks die with it.
            const Child launcher([] {
                run_processes(over(GetParam(), 4, 2), [](Process& self) {
                    for (uint32_t lap = 0;; ++lap) {
                        pass_on(self, 1 + lap % 3, lap % 4 == 0 ? 100 * kKiB : 8);
                    }
                });
                return 0;
            });
            std::this_thread::sleep_for(std::chrono::microseconds((16 + random() % 16) << round));
        }
        const auto is_empty = [](const char* folder) { return std::filesystem::is_empty(folder); };
        return is_private && std::ranges::all_of(folders, is_empty) ? 0 : 1;
    };
    EXPECT_EQ(Child(kill_jobs).join(), 0);
}

TEST_P(NetworkHost, RanksInContainersFallBackToTheNetworkAndSayWhy) {
    if (!may_unshare(CLONE_NEWNET)) {
        GTEST_SKIP() << "this host does not let the test make a network namespace";
    }
    Layout layout = over(GetParam(), 2, 2).with("log", "info");
    layout.before_start = [] {
        ASSERT_EQ(::unshare(CLONE_NEWNET | CLONE_NEWNS), 0);
        testing::internal::CaptureStderr();
    };
    run_processes(layout, [](Process& self) {
        pass_on(self, 1, 8);
        pass_on(self, 1, kMiB);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "another network namespace",
                            testing::internal::GetCapturedStderr());
        EXPECT_EQ(self->counter("operations.shm"), 0);
    });
}

// Processor time, unlike the clock's, does not depend on the machine's load.
TEST_P(NetworkHost, EightRanksOnOneCoreBurnNoTimeSlices) {
    constexpr int kLaps = 200;
    Layout layout = over(GetParam(), 8);
    layout.before_start = [core = ::sched_getcpu()] {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    };
    run_processes(layout, [](Process& self) {
        pass_on(self, 1, 8);
        const std::clock_t start = std::clock();
        for (int lap = 0; lap < kLaps; ++lap) {
            pass_on(self, 1, 8);
        }
        EXPECT_LT(std::chrono::microseconds(std::clock() - start), std::chrono::microseconds(kLaps * 700));
    });
}

}  // namespace
}  // namespace test
