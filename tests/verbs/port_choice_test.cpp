#include "verbs/port_choice.hpp"

#include <gmock/gmock.h>

#include "os/ip_address.hpp"
#include "verbs/index_on_host.hpp"
#include "verbs/memory_limits.hpp"

namespace tl::verbs {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint8_t kEdr = 32;
constexpr uint8_t kHdr = 64;
constexpr uint8_t kNdr = 128;

GidBytes ip(const char* text) {
    return tl::os::parse_ip_address(text).value_or(GidBytes{});
}

PortFacts infiniband(const char* device, uint8_t number = 1, uint8_t speed = kEdr) {
    PortFacts port{.device = device, .number = number};
    port.attributes = {
        .state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .active_width = 2, .active_speed = speed};
    port.gids = {{0, Fabric::infiniband, ip("fe80::7")}};
    port.pkeys = {0xffff};
    return port;
}

PortFacts roce(const char* device, std::vector<Gid> gids, uint8_t speed = kEdr) {
    PortFacts port = infiniband(device, 1, speed);
    port.gids = std::move(gids);
    return port;
}

PortFacts down(PortFacts port) {
    port.attributes.state = IBV_PORT_DOWN;
    return port;
}

PortFacts many_gids() {
    return roce("mlx5_0", {{0, Fabric::roce_v1, ip("fe80::1")},
                           {1, Fabric::roce_v2, ip("fe80::1")},
                           {2, Fabric::roce_v1, ip("10.1.0.7")},
                           {3, Fabric::roce_v2, ip("169.254.0.7")},
                           {5, Fabric::roce_v2, ip("fd00::7")},
                           {7, Fabric::roce_v2, ip("10.1.0.7")},
                           {9, Fabric::roce_v2, ip("10.130.0.7")}});
}

unsigned never_asked(const std::string& device) {
    ADD_FAILURE() << "the topology was loaded for " << device << " with no tie to break";
    return 0;
}

bool always_joined(const Candidate& /*first*/, const Candidate& /*nearer*/) {
    return true;
}

PortChoice choose(const std::vector<PortFacts>& ports, const std::vector<SettingValue>& values = {},
                  const Distance& distance = never_asked, const Joined& joined = always_joined) {
    return choose_ports(ports, parse_settings(values), {distance, joined});
}

const Candidate& chosen(const PortChoice& choice) {
    return choice.candidates.at(choice.chosen.at(0));
}

TEST(PortChoice, SkipsAPortThatIsDownHoweverFast) {
    EXPECT_EQ(chosen(choose({down(infiniband("a", 1, kHdr)), infiniband("a", 2)})).facts.name(), "a:2");
}

TEST(PortChoice, PrefersReachableToFast) {
    const PortFacts unconfigured = roce("a", {{0, Fabric::roce_v2, ip("fe80::1")}}, kHdr);
    EXPECT_EQ(chosen(choose({unconfigured, infiniband("b")})).facts.name(), "b:1");
}

TEST(PortChoice, PrefersFastToNear) {
    EXPECT_EQ(chosen(choose({infiniband("a"), infiniband("b", 1, kHdr)})).facts.name(), "b:1");
}

TEST(PortChoice, BreaksATieByDistanceAndThenByName) {
    const std::vector ports{infiniband("a"), infiniband("b"), infiniband("c")};
    const auto distance = [](const std::string& device) { return device == "a" ? 64U : 16U; };
    EXPECT_EQ(chosen(choose(ports, {}, distance)).facts.name(), "b:1");
    EXPECT_EQ(chosen(choose({infiniband("a", 1), infiniband("a", 2)})).facts.name(), "a:1");
}

TEST(PortChoice, NearnessNeverLeadsToAnotherFabric) {
    const auto distance = [](const std::string& device) { return static_cast<unsigned>('z' - device[0]); };
    const auto nearest_of = [&](const PortFacts& last, const Joined& joined = always_joined) {
        return chosen(choose({infiniband("a"), infiniband("b"), last}, {}, distance, joined)).facts.device;
    };
    PortFacts other_manager = infiniband("c");
    other_manager.attributes.sm_lid = 9;
    PortFacts other_prefix = infiniband("c");
    other_prefix.gids[0].bytes = ip("fec0::7");
    EXPECT_EQ(nearest_of(infiniband("c")), "c");
    EXPECT_EQ(nearest_of(other_manager), "b");
    EXPECT_EQ(nearest_of(other_prefix), "b");
    EXPECT_EQ(nearest_of(roce("c", {{3, Fabric::roce_v2, ip("10.1.0.7")}})), "b");
    EXPECT_EQ(nearest_of(infiniband("c"), [](const Candidate&, const Candidate&) { return false; }), "a");
}

// A host whose adapters "a", "b", ... are divided among its sockets in order, and among its fabrics in turn.
struct PortedNode {
    unsigned ports;
    unsigned sockets = 1;
    unsigned fabrics = 1;
    const char* rails = "auto";
    bool deals_ranks_to_sockets = false;

    // The adapters of each rank.
    std::vector<std::string> choices(uint32_t ranks) const {
        std::vector<PortFacts> facts;
        for (unsigned index = 0; index < ports; ++index) {
            facts.push_back(infiniband(std::string(1, static_cast<char>('a' + index)).c_str()));
        }
        const auto joined = [&](const Candidate& first, const Candidate& other) {
            return (other.facts.device[0] - first.facts.device[0]) % fabrics == 0;
        };
        const std::vector<SettingValue> values{{"rails", rails}};
        std::vector<std::string> all(ranks);
        for (uint32_t rank = 0; rank < ranks; ++rank) {
            const unsigned socket = deals_ranks_to_sockets ? rank % sockets : rank * sockets / ranks;
            const auto distance = [&](const std::string& device) {
                return (device[0] - 'a') * sockets / ports == socket ? 16U : 64U;
            };
            const PortChoice choice = choose_ports(facts, parse_settings(values), {distance, joined, rank});
            for (const size_t index : choice.chosen) {
                all[rank] += facts[index].device;
            }
        }
        return all;
    }
};

std::string rails_of(const PortChoice& choice) {
    std::string names;
    for (const size_t index : choice.chosen) {
        names += (names.empty() ? "" : " ") + choice.candidates[index].facts.name();
    }
    return names;
}

unsigned all_as_near(const std::string& /*device*/) {
    return 0;
}

TEST(PortChoice, RanksOfANodeWithTwoPortsUseBothWithTheNearerFirst) {
    EXPECT_THAT(PortedNode{2}.choices(2), ElementsAre("ab", "ab"));
    EXPECT_THAT((PortedNode{2, 2}.choices(2)), ElementsAre("ab", "ba"));
    EXPECT_THAT((PortedNode{.ports = 2, .rails = "1"}.choices(2)), ElementsAre("a", "b"));
    EXPECT_THAT((PortedNode{.ports = 2, .rails = "4"}.choices(1)), ElementsAre("ab"));
}

TEST(PortChoice, RanksSpreadOverFourPorts) {
    EXPECT_THAT(PortedNode{4}.choices(2), ElementsAre("ab", "cd"));
    EXPECT_THAT((PortedNode{4, 2}.choices(4)), ElementsAre("ab", "ab", "cd", "cd"));
    EXPECT_THAT((PortedNode{.ports = 4, .sockets = 2, .rails = "3"}.choices(4)),
                ElementsAre("abc", "abd", "cdb", "cda"));
    EXPECT_THAT((PortedNode{.ports = 4, .sockets = 2, .rails = "4"}.choices(2)), ElementsAre("abcd", "cdab"));
}

TEST(PortChoice, RanksSpreadOverEightPortsHoweverTheyAreDealtToTheSockets) {
    EXPECT_THAT(PortedNode{8}.choices(4), ElementsAre("ab", "cd", "ef", "gh"));
    EXPECT_THAT((PortedNode{8, 2}.choices(4)), ElementsAre("ab", "cd", "gh", "ef"));
    EXPECT_THAT((PortedNode{.ports = 8, .sockets = 2, .deals_ranks_to_sockets = true}.choices(4)),
                ElementsAre("ab", "gh", "cd", "ef"));
    EXPECT_THAT(
        (PortedNode{.ports = 8, .sockets = 2, .rails = "1", .deals_ranks_to_sockets = true}.choices(8)),
        testing::UnorderedElementsAre("a", "b", "c", "d", "e", "f", "g", "h"));
}

TEST(PortChoice, EveryRanksFirstPortIsOnTheFabricOfTheHostsFirst) {
    EXPECT_THAT((PortedNode{2, 2, 2}.choices(2)), ElementsAre("ab", "ab"));
    EXPECT_THAT((PortedNode{.ports = 2, .fabrics = 2, .rails = "1"}.choices(2)), ElementsAre("a", "a"));
    EXPECT_THAT((PortedNode{4, 1, 2}.choices(2)), ElementsAre("ab", "cd"));
    EXPECT_THAT((PortedNode{8, 2, 2}.choices(4)), ElementsAre("ab", "cd", "gh", "ef"));
    EXPECT_THAT((PortedNode{4, 2, 4}.choices(4)), ElementsAre("ab", "ab", "ad", "ac"));
}

TEST(PortChoice, ASecondRailIsOnAnotherAdapterIfThereIsOne) {
    const std::vector ports{infiniband("a", 1), infiniband("a", 2), infiniband("b", 1), infiniband("b", 2)};
    const PortChoice choice = choose(ports, {}, all_as_near);
    EXPECT_EQ(rails_of(choice), "a:1 b:1");
    EXPECT_EQ(choice.why_no_more, "TRUNKLINE_RAILS allows 2");
    EXPECT_EQ(rails_of(choose(ports, {{"devices", "a"}})), "a:1 a:2");
}

TEST(PortChoice, TakesAFarSlowerPortOnlyWhenToldTo) {
    const std::vector ports{infiniband("a"), infiniband("b", 1, kNdr)};
    EXPECT_EQ(rails_of(choose(ports)), "b:1");
    EXPECT_THAT(choose(ports).why_no_more, HasSubstr("a:1 is far slower"));
    EXPECT_EQ(rails_of(choose(ports, {{"rails", "2"}})), "b:1 a:1");
    EXPECT_EQ(rails_of(choose({infiniband("a"), infiniband("b", 1, kHdr)})), "b:1 a:1");
}

TEST(PortChoice, ALinkLocalAddressMakesNoSecondRail) {
    const PortFacts bare = roce("a", {{0, Fabric::roce_v2, ip("fe80::1")}});
    const PortFacts other = roce("b", {{0, Fabric::roce_v2, ip("fe80::2")}});
    EXPECT_EQ(rails_of(choose({bare, many_gids()}, {{"rails", "2"}})), "mlx5_0:1");
    EXPECT_EQ(rails_of(choose({bare, other}, {}, all_as_near)), "a:1");
    EXPECT_EQ(rails_of(choose({bare, other}, {{"rails", "2"}}, all_as_near)), "a:1 b:1");
}

TEST(PortChoice, APortWithTheLeastMtuIsARanksOnlyOneOrNone) {
    for (const size_t narrow : {0, 1}) {
        std::vector ports{infiniband("a", 1), infiniband("a", 2)};
        ports[narrow].attributes.active_mtu = IBV_MTU_256;
        const PortChoice choice = choose(ports, {{"rails", "2"}});
        EXPECT_EQ(rails_of(choice), "a:1");
        EXPECT_EQ(choice.why_no_more, ports[narrow].name() + " has an MTU of only 256");
        ports[narrow].attributes.active_mtu = IBV_MTU_512;
        EXPECT_EQ(rails_of(choose(ports)), "a:1 a:2");
    }
}

// NOLINTBEGIN(concurrency-mt-unsafe)
TEST(PortChoice, TheLaunchersIndexCountsOnlyForTheRankThatItNames) {
    setenv("SLURM_PROCID", "70", 1);
    setenv("SLURM_LOCALID", "6", 1);
    EXPECT_EQ(index_on_host(Rank{70}), 6U);
    EXPECT_EQ(index_on_host(Rank{71}), 71U);
    unsetenv("SLURM_PROCID");
    unsetenv("SLURM_LOCALID");
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(PortChoice, TakesALimitedMembershipOnlyForWantOfAFullOne) {
    PortFacts port = infiniband("a");
    port.pkeys = {0x8000, 0x7fff, 0x0002};
    EXPECT_EQ(chosen(choose({port})).pkey_index, 1);
    port.pkeys.insert(port.pkeys.end(), {0x8003, 0x8004});
    EXPECT_EQ(chosen(choose({port})).pkey_index, 3);
    EXPECT_EQ(chosen(choose({port}, {{"pkey", "0xffff"}})).pkey_index, 1);
}

TEST(PortChoice, FollowsTheDevicesSetting) {
    const std::vector ports{infiniband("A", 1, kHdr), infiniband("A", 2), infiniband("b", 1, 1)};
    EXPECT_EQ(chosen(choose(ports, {{"devices", "b"}})).facts.name(), "b:1");
    EXPECT_EQ(chosen(choose(ports, {{"devices", "a:2, b"}})).facts.name(), "A:2");
    EXPECT_EQ(chosen(choose(ports, {{"devices", "^a"}})).facts.name(), "b:1");
    EXPECT_EQ(chosen(choose(ports, {{"devices", "a,^a:1"}})).facts.name(), "A:2");
}

TEST(PortChoice, FindsTheRoutableGidWhereverItIs) {
    EXPECT_EQ(chosen(choose({many_gids()})).gid.index, 7);
    EXPECT_EQ(chosen(choose({many_gids()}, {{"gid", "2"}})).gid.index, 2);
    EXPECT_EQ(chosen(choose({many_gids()}, {{"gid", "10.128.0.0/9"}})).gid.index, 9);
    EXPECT_EQ(chosen(choose({many_gids()}, {{"gid", "fd00::/64"}})).gid.index, 5);
    EXPECT_EQ(chosen(choose({many_gids()}, {{"gid", "10.128.0.0/0x9"}})).gid.index, 9);
    EXPECT_EQ(chosen(choose({many_gids()}, {{"gid", "::/0"}})).gid.index, 7);
}

TEST(PortChoice, FindsAPartitionByValueAndPrefersFullMembership) {
    PortFacts port = infiniband("a");
    port.pkeys = {0x7fff, 0, 0x0001, 0x8001};
    EXPECT_EQ(chosen(choose({port})).pkey_index, 3);
    EXPECT_EQ(chosen(choose({port}, {{"pkey", "1"}})).pkey_index, 3);
    const PortChoice missing = choose({port}, {{"pkey", "0x8002"}});
    EXPECT_EQ(missing.status, Status::bad_setting);
    EXPECT_THAT(missing.reason, AllOf(HasSubstr("TRUNKLINE_PKEY=0x8002"), HasSubstr("0x8001")));
}

TEST(PortChoice, AForcedBadChoiceListsTheGoodOnes) {
    const PortChoice port = choose({down(infiniband("a", 1)), infiniband("a", 2)}, {{"devices", "a:1"}});
    EXPECT_EQ(port.status, Status::bad_setting);
    EXPECT_THAT(port.reason, AllOf(HasSubstr("a:1 is down"), HasSubstr("would work: a:2")));
    const PortChoice gid = choose({many_gids()}, {{"gid", "4"}});
    EXPECT_EQ(gid.status, Status::bad_setting);
    EXPECT_THAT(gid.reason, AllOf(HasSubstr("TRUNKLINE_GID=4"), HasSubstr("7 = 10.1.0.7")));
    EXPECT_EQ(choose({}, {{"devices", "mlx5_0"}}).status, Status::bad_setting);
}

TEST(PortChoice, AHostWithNothingToOfferIsNoMistakeOfTheUsers) {
    EXPECT_EQ(choose({}, {{"gid", "3"}}).status, Status::device);
    EXPECT_EQ(choose({down(infiniband("a"))}).status, Status::device);
    EXPECT_EQ(choose({infiniband("a")}, {{"devices", "^a"}}).status, Status::device);
}

TEST(PortAddress, ThePathTakesTheSmallerMtu) {
    EXPECT_EQ(path_mtu_bytes({.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024}), 1024);
    EXPECT_EQ(path_mtu_bytes({.mtu = IBV_MTU_2048}, {.mtu = IBV_MTU_4096}), 2048);
}

TEST(PortAddress, SaysWhyTwoPortsCannotTalk) {
    const PortAddress own{.gid = ip("10.1.0.7"), .pkey = 0x0001, .fabric = Fabric::roce_v2};
    PortAddress theirs{.gid = ip("10.2.0.8"), .pkey = 0x8001, .fabric = Fabric::roce_v2};
    EXPECT_EQ(why_unreachable(own, theirs), "");
    theirs.pkey = 0x0001;
    EXPECT_THAT(why_unreachable(own, theirs), HasSubstr("TRUNKLINE_PKEY"));
    theirs.gid = ip("fd00::8");
    EXPECT_THAT(why_unreachable(own, theirs), AllOf(HasSubstr("fd00::8"), HasSubstr("versions of IP")));
    theirs.fabric = Fabric::infiniband;
    EXPECT_THAT(why_unreachable(own, theirs), HasSubstr("different fabrics"));
}

TEST(PortAddress, ALinkLocalAddressOfEitherVersionIsUnlikeARoutableOne) {
    const auto at = [](const char* text) { return PortAddress{.gid = ip(text), .fabric = Fabric::roce_v2}; };
    EXPECT_TRUE(is_like(at("10.1.0.7"), at("10.2.0.8")));
    EXPECT_FALSE(is_like(at("10.1.0.7"), at("169.254.0.7")));
    EXPECT_FALSE(is_like(at("fd00::7"), at("fe80::7")));
    EXPECT_TRUE(is_like({.gid = ip("fe80::7")}, {.gid = ip("fec0::7")}));
}

TEST(MemoryBudgets, FitTheLimitAndLeaveRoomForQueues) {
    const MemoryBudgets budgets = memory_budgets(parse_settings(), 256 * kKiB, 8 * kMiB);
    EXPECT_EQ(budgets.pinned, 4 * kMiB);
    EXPECT_EQ(budgets.registration, 3 * kMiB);
    EXPECT_EQ(memory_budgets(parse_settings(), 256 * kKiB, std::nullopt).pinned, 64 * kMiB);
}

TEST(MemoryBudgets, ALimitUnderTheMinimumNamesBothValuesAndTheRemedy) {
    EXPECT_THAT([] { memory_budgets(parse_settings(), 256 * kKiB, 64 * kKiB); },
                testing::ThrowsMessage<Error>(
                    AllOf(HasSubstr("is 64 KiB"), HasSubstr("least 512 KiB"), HasSubstr("ulimit -l"))));
}

}  // namespace
}  // namespace tl::verbs
