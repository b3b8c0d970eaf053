// Other tests pass only as long as a child's failures and hangs reach them.
#include "tests/support/child_process.hpp"

#include <gtest/gtest.h>

namespace test {
namespace {

TEST(ChildProcesses, ReportHowTheyEnded) {
    EXPECT_EQ(ChildProcess([] { return 7; }).join(), 7);
    EXPECT_EQ(ChildProcess([]() -> int { throw std::runtime_error("on purpose"); }).join(), 1);
    EXPECT_EQ(ChildProcess([] { return ::raise(SIGKILL); }).join(), -1);
    EXPECT_THROW(ChildProcess([] { return 0; }).await_stop(), std::runtime_error);
}

TEST(ChildProcesses, AreKilledByTheWatchdog) {
    constexpr std::chrono::milliseconds kSoon{20};
    EXPECT_EQ(ChildProcess(::pause, kSoon).join(), -1);
    EXPECT_THROW(ChildProcess(::pause, kSoon).await_stop(), std::runtime_error);
}

TEST(ChildProcesses, DieWithTheirObjectThoughStopped) {
    {
        ChildProcess child(::pause);
        child.stop();
    }
    EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
    EXPECT_EQ(errno, ECHILD);
}

TEST(ChildProcesses, DieWithTheirParent) {
    ChildProcess reaper([] {
        ::prctl(PR_SET_CHILD_SUBREAPER, 1);
        ChildProcess parent([] {
            const ChildProcess orphan(::pause);
            return ::raise(SIGKILL);
        });
        parent.join();
        return ::wait(nullptr) > 0 ? 0 : 1;
    });
    EXPECT_EQ(reaper.join(), 0);
}

}  // namespace
}  // namespace test
