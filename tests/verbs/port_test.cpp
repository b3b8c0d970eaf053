// Ports as sites have them, through the public API: separate fabrics, tenants' partitions, traffic classes,
// and changes under a running job. Also which options registrations get.
#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <softdev/control.h>
#include <sys/mman.h>
#include <unistd.h>

#include <set>

#include "os/mapping.hpp"
#include "os/processor.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"
#include "verbs/port_probe.hpp"

namespace test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// Standard error, as far as it has been written.
class Warnings {
public:
    Warnings() { ::dup2(::fileno(file_), STDERR_FILENO); }
    Warnings(const Warnings&) = delete;
    Warnings& operator=(const Warnings&) = delete;
    ~Warnings() {
        ::dup2(original_, STDERR_FILENO);
        ::close(original_);
        std::fclose(file_);
    }

    std::string text() const {
        std::string all(16 * kKiB, '\0');
        all.resize(static_cast<size_t>(::pread(::fileno(file_), all.data(), all.size(), 0)));
        return all;
    }
    bool has(const std::string& part) const { return text().find(part) != std::string::npos; }

private:
    int original_ = ::dup(STDERR_FILENO);
    FILE* file_ = std::tmpfile();
};

// Changes host0's first adapter, and undoes that in the end, since the fabric outlasts a test.
class Ports : public testing::Test {
protected:
    void change(softdev_port_change what, unsigned index = 0, unsigned value = 0, unsigned port = 1) {
        ASSERT_EQ(softdev_change_port("host0", 0, port, what, index, value), 0);
        lid_has_moved_ = lid_has_moved_ != (what == SOFTDEV_PORT_MOVE_LID);
    }

    void TearDown() override {
        change(SOFTDEV_PORT_UP);
        change(SOFTDEV_PORT_UP, 0, 0, 2);
        change(SOFTDEV_PORT_SET_SM_LID);
        change(SOFTDEV_PORT_RESTORE_GID, 1);
        change(SOFTDEV_PORT_RESTORE_GID, 3);
        change(SOFTDEV_PORT_RESTORE_PKEY, 0);
        change(SOFTDEV_PORT_RESTORE_PKEY, 7);
        if (lid_has_moved_) {
            change(SOFTDEV_PORT_MOVE_LID);
        }
    }

    // The peer timeout is only there to end a test that fails. A port is opened anew on the polling thread's
    // host.
    void expect_cut_off(Layout layout, const std::function<void()>& lose_address, const std::string& how) {
        Job job(layout.with("peer_timeout", "10s").with("service_delay", "0"));
        ASSERT_EQ(softdev_set_thread_host("host0"), 0);
        job.exchange(0, 1, kMiB);
        Data buffer(8);
        const Wrid receive = job[0].recv(1, 0, buffer);
        lose_address();
        EXPECT_EQ(job.finish(0, receive).status, Status::unreachable);
        EXPECT_THAT(job[0]->last_error(), AllOf(HasSubstr("lost its address"), HasSubstr(how)));
    }

private:
    bool lid_has_moved_ = false;
};

TEST_F(Ports, ARemovedGidFailsOperationsThatHaveNoOtherPath) {
    expect_cut_off(
        on("profile=roce"), [&] { change(SOFTDEV_PORT_REMOVE_GID, 3); }, "GID 3");
}

TEST_F(Ports, AReplacedPartitionFailsOperationsThatHaveNoOtherPath) {
    expect_cut_off(
        over("ud"), [&] { change(SOFTDEV_PORT_SET_PKEY, 0, 0x8009); }, "partition 0xffff");
}

TEST_F(Ports, ChangesThatLeaveTheAddressAloneAlarmNobody) {
    const Warnings warnings;
    for (const char* adapter : {"profile=roce,ports=2", "ports=2"}) {
        Job job(on(adapter, over("rc").with("log", "debug").with("rails", "1")));
        change(SOFTDEV_PORT_DOWN, 0, 0, 2);
        change(SOFTDEV_PORT_REMOVE_GID, 1);
        change(SOFTDEV_PORT_SET_PKEY, 7, 0x8009);
        const size_t before = warnings.text().size();
        change(SOFTDEV_PORT_SET_SM_LID, 0, 77);
        job.run_until([&] { return warnings.text().find("SM change", before) != std::string::npos; });
        job.exchange(0, 1, kMiB);
        change(SOFTDEV_PORT_UP, 0, 0, 2);
    }
    EXPECT_THAT(warnings.text(), AllOf(Not(HasSubstr("its address")), Not(HasSubstr("is down"))));
}

TEST_F(Ports, AnOutageIsAWarningAndFailsNothing) {
    for (const char* link : {"xrc", "rc", "ud"}) {
        const Warnings warnings;
        Job job(on("profile=roce", over(link).with("fabric_timeout", "8").with("peer_timeout", "3s")));
        job.exchange(0, 1, kMiB);
        const Data sent = pattern(kMiB, 1);
        // An interface that is taken down loses its addresses, and gets them back after its link.
        change(SOFTDEV_PORT_DOWN);
        change(SOFTDEV_PORT_REMOVE_GID, 3);
        const Wrid send = job[0].send(1, 0, sent);
        job.run_until([&] { return warnings.has("is down") || job[0].is_complete(send); });
        change(SOFTDEV_PORT_UP);
        job.run_until([&] { return warnings.has("is up again") || job[0].is_complete(send); });
        change(SOFTDEV_PORT_RESTORE_GID, 3);
        ASSERT_FALSE(job[0].is_complete(send)) << job[0]->last_error();
        job[1].recv_pattern(0, 0, kMiB, 1);
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
    }
}

TEST_F(Ports, SubnetManagersThatDifferRefuseNoWorkingPair) {
    change(SOFTDEV_PORT_SET_SM_LID, 0, 77);
    const Warnings warnings;
    Job(over("xrc")).exchange(0, 1, kMiB);
    EXPECT_THAT(warnings.text(), IsEmpty());
}

TEST_F(Ports, AProbeTellsFabricsApartWhoseManagersHaveOneLid) {
    const auto are_joined = [](const std::string& adapter) {
        const Member sets_host_and_adapter(on(adapter), 0, nullptr);
        const tl::verbs::DeviceList devices;
        const auto choice = tl::verbs::choose_ports(devices.read_ports(false), tl::parse_settings(),
                                                    {[](const std::string&) { return 0U; }});
        const auto& ports = choice.candidates;
        EXPECT_EQ(ports.at(0).facts.attributes.sm_lid, ports.at(1).facts.attributes.sm_lid);
        return tl::verbs::share_a_fabric(devices, ports.at(0), ports.at(1), 0, std::chrono::seconds(1));
    };
    EXPECT_TRUE(are_joined("profile=two-adapters"));
    change(SOFTDEV_PORT_SET_SM_LID, 0, 3);
    EXPECT_FALSE(are_joined("profile=two-fabrics"));
}

// Rank 1 is on the other fabric. Ranks 2 and 3 never poll, and rank 3 has no service thread either.
TEST(FirstContact, WarnsOnceOfAPeerOnAnotherFabricAndNotOfOnesThatCompute) {
    const Warnings warnings;
    const Layout usual =
        on("profile=two-fabrics", over("xrc", 4).with("peer_timeout", "7s").with("rails", "1"));
    std::array<Address, 4> addresses;
    const auto look_up = [&](Rank peer) { return addresses.at(number(peer)); };
    std::array<Member, 4> members{
        Member(usual, 0, look_up), Member(Layout(usual).with("devices", "^softdev0,^mlx5_0"), 1, look_up),
        Member(usual, 2, look_up), Member(Layout(usual).with("service_delay", "0"), 3, look_up)};
    std::ranges::transform(members, addresses.begin(), [](Member& each) { return each->address(); });
    Data buffer(8);
    members[0].recv(3, 0, buffer);
    members[0].recv(2, 0, buffer);
    EXPECT_EQ(members[0].finish(members[0].recv(1, 0, buffer)).status, Status::unreachable);
    const std::string text = warnings.text();
    EXPECT_THAT(text, AllOf(HasSubstr("rank 1 on host1"), HasSubstr("0:1, InfiniBand LID"),
                            HasSubstr("subnet manager"), HasSubstr("TRUNKLINE_DEVICES")));
    EXPECT_EQ(std::ranges::count(text, '\n'), 1) << text;
}

TEST(Partitions, TheDefaultIsTheFirstFullMembership) {
    Job job(on("profile=limited-first", over("xrc", 3)));
    EXPECT_THAT(job[0]->report(TL_REPORT_LINKS), HasSubstr("partition 0x8001"));
    job.exchange(0, 1, kMiB);
    job.exchange(1, 2, kMiB);
}

std::map<int, uint64_t> uses_by_traffic_class() {
    std::vector<softdev_path> all(softdev_paths(nullptr, 0));
    softdev_paths(all.data(), all.size());
    std::map<int, uint64_t> uses;
    for (const softdev_path& path : all) {
        uses[path.traffic_class] += path.kind == SOFTDEV_UD_QPS ? 0 : path.uses;
    }
    return uses;
}

std::set<int> traffic_classes(const Layout& layout) {
    auto before = uses_by_traffic_class();
    Job(layout).exchange(0, 1, kMiB);
    std::set<int> used;
    for (const auto& [traffic_class, uses] : uses_by_traffic_class()) {
        if (uses != before[traffic_class]) {
            used.insert(traffic_class);
        }
    }
    return used;
}

TEST(TrafficClass, HasADefaultOnRoceV2Alone) {
    const Layout one_host{.ranks_per_host = 2, .settings = {{"links", "rc"}, {"gid", "2"}}};
    EXPECT_EQ(traffic_classes(on("profile=roce")), std::set{106});
    EXPECT_EQ(traffic_classes(on("profile=roce").with("traffic_class", "0")), std::set{0});
    EXPECT_EQ(traffic_classes(on("profile=roce", one_host)), std::set{0});
    EXPECT_EQ(traffic_classes(on("roce=0,traffic_class=41")), std::set{0});
}

TEST(Mlx5TrafficClass, ThePortsOwnComesBeforeTheDefault) {
    const std::string roce = "driver=mlx5,profile=roce,ports=2,down_port=1,traffic_class=";
    EXPECT_EQ(traffic_classes(on(roce + "41")), std::set{41});
    EXPECT_EQ(traffic_classes(on(roce + "0")), std::set{0});
    EXPECT_EQ(traffic_classes(on(roce + "300")), std::set{106});
    EXPECT_EQ(traffic_classes(on(roce + "41").with("traffic_class", "8")), std::set{8});
}

// The memory is shared, so the monitor cannot watch it.
uint64_t registrations_with(unsigned access, const Layout& layout) {
    const uint64_t before = softdev_registrations_with(access);
    const tl::os::Mapping memory = tl::os::Mapping::anonymous(kMiB);
    EXPECT_NE(
        ::mmap(memory.data(), kMiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        MAP_FAILED);
    const std::span buffer(memory.data(), kMiB);
    const Data sent = pattern(kMiB, 1);
    Job job(layout);
    for (int round = 0; round < 2; ++round) {
        const Wrid receive = job[1].recv(0, 0, buffer);
        EXPECT_EQ(job.finish(0, job[0].send(1, 0, sent)).status, Status::ok);
        EXPECT_EQ(job.finish(1, receive).status, Status::ok);
        EXPECT_TRUE(has_pattern(buffer, 1));
    }
    EXPECT_GT(job[1].counter("registrations"), 0);
    return softdev_registrations_with(access) - before;
}

TEST(Registrations, ArePagedOnDemandOnlyOnRequest) {
    EXPECT_EQ(registrations_with(IBV_ACCESS_ON_DEMAND, on("odp=1")), 0);
    EXPECT_GT(registrations_with(IBV_ACCESS_ON_DEMAND, on("odp=1").with("on_demand_paging", "on")), 0);
    EXPECT_EQ(registrations_with(IBV_ACCESS_ON_DEMAND, on("odp=0").with("on_demand_paging", "on")), 0);
}

TEST(Registrations, HaveRelaxedOrderingByProcessorUnlessItIsSet) {
    const auto is_relaxed = [](const char* setting) {
        return registrations_with(IBV_ACCESS_RELAXED_ORDERING,
                                  over("rc").with("relaxed_ordering", setting)) != 0;
    };
    EXPECT_TRUE(is_relaxed("on"));
    EXPECT_FALSE(is_relaxed("off"));
    EXPECT_EQ(is_relaxed(""), tl::os::prefers_relaxed_ordering(tl::os::own_processor()));
}

TEST(Registrations, RelaxedOrderingIsForAmdServersAlone) {
    using tl::os::prefers_relaxed_ordering;
    EXPECT_TRUE(prefers_relaxed_ordering({.is_amd = true, .family = 25, .model = 17}));
    EXPECT_TRUE(prefers_relaxed_ordering({.is_amd = true, .family = 26, .model = 2}));
    EXPECT_FALSE(prefers_relaxed_ordering({.is_amd = true, .family = 25, .model = 33}));
    EXPECT_FALSE(prefers_relaxed_ordering({.is_amd = false, .family = 25, .model = 17}));
}

}  // namespace
}  // namespace test
