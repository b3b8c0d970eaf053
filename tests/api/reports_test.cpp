// What an endpoint prints and writes by itself when a setting asks for it.
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "tests/support/job.hpp"

namespace test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Reports, AStallIsPrintedOnceWithWhatEachOperationWaitsFor) {
    Job job(over("shm").with("stall_report", "100ms"));
    const Data data(kMiB);
    job.exchange(0, 1);
    job[0].send(1, 4, data);
    job[0].recv(TL_ANY_SOURCE, 5, {});
    testing::internal::CaptureStderr();
    job[0].poll(std::chrono::milliseconds(2500));
    const std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_THAT(printed, AllOf(HasSubstr("tag 4, 1048576 bytes) waits for a match"),
                               HasSubstr("receive from any rank")));
    const std::string heading = "no operation has moved";
    EXPECT_THAT(printed, HasSubstr(heading));
    EXPECT_EQ(printed.find(heading), printed.rfind(heading));
}

TEST(Reports, CounterFilesAreWrittenPeriodicallyWhileTheCallerIsAway) {
    std::string folder = testing::TempDir() + "trunkline-XXXXXX";
    ASSERT_NE(::mkdtemp(folder.data()), nullptr);
    const std::string file = folder + "/rank-0.json";
    {
        Job job(over("shm", 1).with("stats", folder).with("stats_interval", "20ms"));
        const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
        while (::access(file.c_str(), R_OK) != 0 && std::chrono::steady_clock::now() < deadline) {
            ::usleep(5000);
        }
        std::string text;
        std::getline(std::ifstream(file), text, '\0');
        EXPECT_THAT(text, AllOf(HasSubstr("\"format_version\": 1"), HasSubstr("\"send_qps_peak\": 0")));
    }
    EXPECT_EQ(::unlink(file.c_str()), 0);
    EXPECT_EQ(::rmdir(folder.c_str()), 0);
}

}  // namespace
}  // namespace test
