// What the peers that an endpoint never uses cost it.
#include <gtest/gtest.h>

#include <ctime>

#include "tests/support/member.hpp"

namespace test {
namespace {

constexpr uint32_t kMillion = 1'000'000;
constexpr int64_t kBytesPerRank = 16;

TEST(JobOfAMillion, AnEndpointStartsAtOnceAndAsksForNoAddress) {
    int lookups = 0;
    const Options options{.settings = {{"links", "shm,xrc,rc,ud"}}, .lookup = [&](Rank) {
                              ++lookups;
                              return Address();
                          }};
    const auto memory_before = static_cast<int64_t>(resident_bytes());
    // Processor time, which a loaded machine does not stretch.
    const std::clock_t start = std::clock();
    const Endpoint endpoint = Endpoint::create(Rank{kMillion - 1}, kMillion, options);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    const int64_t grown = static_cast<int64_t>(resident_bytes()) - memory_before;

    std::printf("started in %.3f s of processor time and %ld resident bytes\n", seconds, grown);
    EXPECT_GT(endpoint.counter("pinned_bytes"), 0U);
    EXPECT_LT(seconds, 1);
    EXPECT_LE(grown, kBytesPerRank * kMillion);
    EXPECT_EQ(lookups, 0);
}

}  // namespace
}  // namespace test
