// Devices that grant less inline data than was asked for, or none.
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using Inline = OverEachLink;
RUN_OVER_THE_NETWORK(Inline);

TEST_P(Inline, MessagesAndPutsOfEveryShortLengthArrive) {
    for (const char* profile : {"profile=no-inline", "profile=clamped-inline"}) {
        Layout layout = over(GetParam()).with("peer_timeout", "4s");
        layout.adapter = profile;
        Job job(layout);
        run_flows(job, all_to_all(2), mixed_lengths(4));
        Data memory(128);
        const Region region = job[1]->expose(memory);
        for (size_t length = 1; length <= memory.size(); ++length) {
            job.exchange(0, 1, length);
            const Data data = pattern(length, length);
            job[0].start([&](Wrid wrid) { return job[0]->put(region.key(), 0, data, wrid); });
            const Wrid flush = job[0].start([&](Wrid wrid) { return job[0]->flush(Rank{1}, wrid); });
            ASSERT_EQ(job.finish(0, flush).status, Status::ok);
            ASSERT_TRUE(has_pattern(std::span(memory).first(length), length));
        }
        EXPECT_EQ(sum_of(job, "reconnects"), 0);
    }
}

}  // namespace
}  // namespace test
