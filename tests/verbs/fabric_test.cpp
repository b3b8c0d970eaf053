// The choice of port and path, through the public API, on the software adapter's kinds of fabric.
#include <gmock/gmock.h>
#include <softdev/control.h>

#include <set>

#include "tests/support/job.hpp"

namespace test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Fabric = OverEachLink;

TEST_P(Fabric, HostsThatDifferEachPickWhatWorks) {
    const std::array layouts{on("roce=1,gid_index=3,mtu=4096,ports=2,down_port=1", over(GetParam())),
                             on("roce=1,gid_index=7,mtu=1024", over(GetParam()))};
    std::array<Address, 2> addresses;
    const auto look_up = [&](Rank peer) { return addresses.at(number(peer)); };
    std::array<Member, 2> members{Member(layouts[0], 0, look_up), Member(layouts[1], 1, look_up)};
    addresses = {members[0]->address(), members[1]->address()};
    EXPECT_THAT(members[0]->report(TL_REPORT_LINKS), AllOf(HasSubstr(":2 (RoCE v2"), HasSubstr("GID 3")));
    EXPECT_THAT(members[1]->report(TL_REPORT_LINKS), AllOf(HasSubstr("MTU 1024"), HasSubstr("GID 7")));
    for (const size_t length : {size_t{8}, 8 * kKiB, kMiB}) {
        for (const uint32_t from : {0, 1}) {
            const Data sent = pattern(length, length);
            const Wrid send = members[from].send(1 - from, 0, sent);
            members[1 - from].recv_pattern(from, 0, length, length);
            EXPECT_EQ(members[from].finish(send).status, Status::ok);
        }
    }
}

TEST_P(Fabric, DataGoesInFramesWhenRegistrationFails) {
    Job job(over(GetParam()));
    job.exchange(0, 1, 8 * kKiB);
    ASSERT_EQ(softdev_set_faults(nullptr, "memlock=1"), 0);
    job.exchange(0, 1, 2 * kMiB);
    EXPECT_EQ(job[0].counter("registrations") + job[1].counter("registrations"), 0);
}

// Returns this process's uses of each path, in a form that can be subtracted.
std::map<std::tuple<int, int, int, int, uint32_t>, uint64_t> paths() {
    std::vector<softdev_path> all(softdev_paths(nullptr, 0));
    softdev_paths(all.data(), all.size());
    std::map<std::tuple<int, int, int, int, uint32_t>, uint64_t> uses;
    for (const softdev_path& path : all) {
        uses[{path.kind, path.pkey, path.sl, path.traffic_class, path.flow_label}] += path.uses;
    }
    return uses;
}

TEST_P(Fabric, TheChosenPathIsOnEveryQueuePairAndAddressHandle) {
    for (const auto& [adapter, pkey] : {std::pair("profile=infiniband", 0x8002), {"profile=roce", 0xffff}}) {
        auto before = paths();
        Job job(on(adapter, over(GetParam(), 3))
                    .with("pkey", std::to_string(pkey))
                    .with("sl", "5")
                    .with("traffic_class", "106"));
        for (const uint32_t from : {0, 1, 2}) {
            job.exchange(from, (from + 1) % 3, kMiB);
        }
        std::set<int> kinds;
        std::set<uint32_t> handles_labels;
        uint64_t repeated_labels = 0;
        for (const auto& [path, uses] : paths()) {
            if (uses == before[path]) {
                continue;
            }
            const auto [kind, partition, level, traffic_class, flow_label] = path;
            kinds.insert(kind);
            EXPECT_TRUE(kind == SOFTDEV_AHS || partition == pkey) << "kind " << kind;
            if (kind != SOFTDEV_UD_QPS) {
                EXPECT_EQ(level, 5) << "kind " << kind;
                EXPECT_EQ(traffic_class, 106) << "kind " << kind;
                EXPECT_NE(flow_label, 0) << "kind " << kind;
            }
            if (kind == SOFTDEV_AHS) {
                handles_labels.insert(flow_label);
            } else if (kind != SOFTDEV_UD_QPS) {
                repeated_labels += uses - before[path] - 1;
            }
        }
        std::map<std::string, std::set<int>> expected{{"xrc", {SOFTDEV_XRC_SEND_QPS, SOFTDEV_XRC_RECV_QPS}},
                                                      {"rc", {SOFTDEV_RC_QPS}}};
        expected[GetParam()].insert({SOFTDEV_AHS, SOFTDEV_UD_QPS});
        EXPECT_EQ(kinds, expected[GetParam()]);
        EXPECT_GE(handles_labels.size(), 3);
        EXPECT_LE(repeated_labels, 1)
            << "labels are hashes, so two queue pairs may share one, but hardly more";
    }
}

INSTANTIATE_TEST_SUITE_P(Over, Fabric, testing::Values("xrc", "rc", "ud"),
                         [](const auto& each) { return each.param; });

TEST(ForcedChoice, FailsEarlyAndListsTheGoodOnes) {
    const auto joining = [](const std::string& adapter, const std::string& name, const std::string& value) {
        return [=] { Member({.settings = {{name, value}}, .adapter = adapter}, 0, nullptr); };
    };
    EXPECT_THAT(joining("profile=port-down", "devices", "softdev0:1"),
                ThrowsMessage<Error>(AllOf(HasSubstr("softdev0:1 is down"), HasSubstr("work: softdev0:2"))));
    EXPECT_THAT(joining("roce=1,gid_index=7", "gid", "3"),
                ThrowsMessage<Error>(AllOf(HasSubstr("TRUNKLINE_GID=3"), HasSubstr("GID 7 = 10."))));
    EXPECT_THAT(joining("profile=infiniband", "pkey", "0x8009"),
                ThrowsMessage<Error>(AllOf(HasSubstr("TRUNKLINE_PKEY=0x8009"), HasSubstr("0x8002"))));
}

}  // namespace
}  // namespace test
