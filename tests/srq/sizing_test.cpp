#include "srq/sizing.hpp"

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

namespace srq = tl::srq;

tl::Settings settings_with(const std::string& links) {
    const std::array values{tl::SettingValue{"links", links}};
    return tl::parse_settings(values);
}

TEST(Sizing, NothingCanGrowPastTheDevice) {
    for (const char* links : {"xrc", "rc", "ud", "xrc,ud", "rc,ud", "xrc,rc,ud"}) {
        const tl::Settings settings = settings_with(links);
        for (uint64_t budget = srq::kLeastPinned; budget < 256 * kMiB; budget += budget / 7) {
            for (const srq::DeviceLimits device : {srq::DeviceLimits{}, srq::DeviceLimits{1024, 4, 8, 48}}) {
                const srq::Sizes sizes = srq::sizes_for(settings.links, budget, device);
                EXPECT_LE(sizes.cq_depth, device.cq_depth);
                EXPECT_LE(sizes.lane_depth, device.qp_depth);
                EXPECT_GE(sizes.datagram_pool.first, 2);
            }
        }
    }
}

}  // namespace
}  // namespace test
