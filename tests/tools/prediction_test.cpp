#include "tools/study/prediction.hpp"

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

namespace srq = tl::srq;
namespace study = trunkline::tools::study;

tl::Settings settings_with(const std::string& links) {
    const std::array values{tl::SettingValue{"links", links}};
    return tl::parse_settings(values);
}

TEST(Prediction, NothingCanGrowPastTheBudget) {
    for (const char* links : {"xrc", "rc", "ud", "xrc,ud", "rc,ud", "xrc,rc,ud"}) {
        const tl::Settings settings = settings_with(links);
        for (uint64_t budget = srq::kLeastPinned; budget < 256 * kMiB; budget += budget / 7) {
            for (const srq::DeviceLimits device : {srq::DeviceLimits{}, srq::DeviceLimits{1024, 4, 8, 48}}) {
                const srq::Sizes sizes = srq::sizes_for(settings.links, budget, device);
                EXPECT_LE(study::predict(settings, settings.links, sizes, {}).most_pinned_bytes, budget)
                    << links;
            }
        }
    }
}

TEST(Prediction, HoldsForAnAllToAll) {
    constexpr uint64_t kBudget = 4 * kMiB;
    for (const char* links : {"xrc", "rc", "ud", "xrc,rc,ud"}) {
        SCOPED_TRACE(links);
        Job job(over(links, 16, 4).with("pinned_budget", std::to_string(kBudget)));
        run_flows(job, all_to_all(16), {64});
        const tl::Settings settings = settings_with(links);
        const study::EndpointLoad traffic{.peers = 12,
                                          .nodes = 3,
                                          .frames_per_peer = 2,
                                          .frame_length = 64 + tl::kMaxHeaderSize,
                                          .burst = 24};
        const study::EndpointUse predicted =
            study::predict(settings, settings.links, srq::sizes_for(settings.links, kBudget), traffic);
        EXPECT_EQ(largest(job, "send_qps_peak"), predicted.send_qps);
        EXPECT_EQ(largest(job, "incoming_peak"), predicted.incoming);
        for (uint32_t rank = 0; rank < job.size(); ++rank) {
            EXPECT_GE(job[rank].counter("pinned_bytes_peak"), predicted.least_pinned_bytes);
            EXPECT_LE(job[rank].counter("pinned_bytes_peak"), predicted.most_pinned_bytes);
        }
    }
}

}  // namespace
}  // namespace test
