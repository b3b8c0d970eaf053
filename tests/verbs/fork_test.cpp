// Forks on a kernel that does not copy pinned pages. libibverbs decides once for a process, so each test
// runs in a new one.
#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include "tests/support/child_process.hpp"
#include "tests/support/job.hpp"

namespace test {
namespace {

Layout on_an_old_kernel() {
    Layout layout = over("rc");
    layout.adapter = "copy_on_fork=0";
    return layout;
}

void fork_and_wait() {
    EXPECT_EQ(ChildProcess([] { return 0; }).join(), 0);
}

void expect_in_a_new_process(void (*body)(), const testing::Matcher<const std::string&>& printed) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [&] {
        body();
        ::_exit(testing::Test::HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), printed);
}

TEST(Fork, LeavesTheParentItsQueues) {
    const auto body = [] {
        Job job(on_an_old_kernel());
        ASSERT_EQ(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
        job.exchange(0, 1, kMiB);
        fork_and_wait();
        job.exchange(1, 0, kMiB);
    };
    expect_in_a_new_process(body, testing::IsEmpty());
}

TEST(Fork, ProtectionThatComesTooLateIsAWarning) {
    const auto body = [] {
        Job(over("rc")).exchange(0, 1);
        Job(on_an_old_kernel()).exchange(0, 1);
        EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
    };
    expect_in_a_new_process(body, testing::HasSubstr("RDMAV_FORK_SAFE=1"));
}

}  // namespace
}  // namespace test
