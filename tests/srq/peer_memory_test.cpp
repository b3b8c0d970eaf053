// What a contacted, idle peer costs.
#include <malloc.h>

#include <deque>

#include "tests/links/shm/child.hpp"
#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using PeerMemory = OverEachLink;
INSTANTIATE_TEST_SUITE_P(Over, PeerMemory, testing::Values("ud", "xrc,ud", "rc,ud"), name_of_links);

// The peers are in another process, so that this one's heap is rank 0's.
TEST_P(PeerMemory, AnIdlePeerTakesAtMost512Bytes) {
    constexpr uint32_t kFirst = 256;
    constexpr uint32_t kRanks = 1024;
    constexpr int kMessages = 20;  // enough to ask for a connection
    Layout layout = over(GetParam(), kRanks, kRanks);
    layout.with("links", GetParam()).with("qp_budget", "1").with("incoming_budget", "1");
    layout.with("unexpected_budget", "1G");  // every peer keeps its credit
    layout.with("peer_timeout", "2s");       // the peers are killed, with their hosts, before rank 0 closes
    layout.adapter = "pin=0";
    Member hub(layout, 0, {});
    const Address address = hub->address();
    const tl::shm_test::Child others([&] {
        std::deque<Member> peers;
        for (uint32_t rank = 1; rank < kRanks; ++rank) {
            Member& peer = peers.emplace_back(layout, rank, [&](Rank) { return Address(address); });
            for (int message = 0; message < kMessages; ++message) {
                peer.send_pattern(0, 1, 8, rank);
                peer.recv_pattern(0, 1, 8, rank);
            }
        }
        return ::pause();
    });
    const auto heap_when_idle = [&] {
        hub.poll(std::chrono::milliseconds(1200));
        return ::mallinfo2().uordblks;
    };
    size_t before = 0;
    for (uint32_t rank = 1; rank < kRanks; ++rank) {
        before = rank == kFirst ? heap_when_idle() : before;
        for (int message = 0; message < kMessages; ++message) {
            hub.recv_pattern(TL_ANY_SOURCE, 1, 8, rank);
            hub.send_pattern(rank, 1, 8, rank);
        }
    }
    const size_t each = (heap_when_idle() - before) / (kRanks - kFirst);
    std::printf("%zu bytes for each peer\n", each);
    EXPECT_GT(each, 0);
    EXPECT_LE(each, 512);
}

}  // namespace
}  // namespace test
