// The whole library over shm, on hosts that restrict it. Each rank is a process, which exits 0 if all went
// well.
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>

#include "tests/links/shm/child.hpp"
#include "trunkline/trunkline.hpp"

namespace tl::shm_test {
namespace {

using namespace std::chrono_literals;
using trunkline::Completion;
using trunkline::Endpoint;
using trunkline::Rank;
using trunkline::Status;
using trunkline::Wrid;

constexpr int kNotAllowed = 77;
constexpr size_t kLarge = (size_t{5} << 20) + 3;
constexpr uint32_t kMostRanks = 16;

struct Listing {
    std::array<std::byte, TL_ADDRESS_MAX> address;
    std::atomic<size_t> length;
};

void require(bool condition, const std::string& what) {
    if (!condition) {
        throw std::runtime_error(what);
    }
}

std::vector<std::byte> payload(Rank from, size_t length) {
    std::vector<std::byte> bytes(length);
    std::byte* byte = bytes.data();
    for (size_t position = 0; position < length; ++position) {
        byte[position] = static_cast<std::byte>(position % 251 + position / 4096 + number(from));
    }
    return bytes;
}

Completion next_completion(Endpoint& endpoint) {
    Completion completion;
    require(endpoint.wait({&completion, 1}, 60s) == 1, "hung: " + endpoint.report(TL_REPORT_PENDING));
    return completion;
}

void finish(Endpoint& endpoint, size_t operations) {
    for (; operations > 0; --operations) {
        const Status status = next_completion(endpoint).status;
        require(status == Status::ok, endpoint.last_error());
    }
}

// Sends to one peer while it receives from another. `midway` runs while both are under way.
void shift(Endpoint& endpoint, Rank to, Rank from, size_t length, const std::function<void()>& midway = {}) {
    const std::vector<std::byte> out = payload(endpoint.rank(), length);
    std::vector<std::byte> in(length);
    require(endpoint.recv({from}, in, Wrid{}) == Status::ok && endpoint.send({to}, out, Wrid{}) == Status::ok,
            "refused at once");
    if (midway) {
        endpoint.poll({});
        midway();
    }
    finish(endpoint, 2);
    const std::vector<std::byte> expected = payload(from, length);
    require(std::memcmp(in.data(), expected.data(), length) == 0, "wrong data");
}

Rank other_than(const Endpoint& endpoint) {
    return Rank{1 - number(endpoint.rank())};
}

void swap_each_size(Endpoint& endpoint) {
    for (const size_t length : {size_t{8}, size_t{100'000}, kLarge}) {
        shift(endpoint, other_than(endpoint), other_than(endpoint), length);
    }
}

// The first send to the other rank fails, and the error gives the reason.
void expect_refusal(Endpoint& endpoint, std::string_view reason) {
    Status status = endpoint.send({other_than(endpoint)}, {}, Wrid{});
    status = status == Status::ok ? next_completion(endpoint).status : status;
    const std::string error = endpoint.last_error();
    require(status == Status::unreachable && error.find(reason) != std::string::npos,
            "the error is: " + error);
}

bool write_file(const char* path, const std::string& text) {
    std::ofstream file(path);
    return static_cast<bool>(file << text << std::flush);
}

// Runs `body` in new namespaces, as root of a new user namespace.
int contained(int namespaces, const std::function<int()>& body) {
    const std::string user = "0 " + std::to_string(::geteuid()) + " 1";
    const std::string group = "0 " + std::to_string(::getegid()) + " 1";
    if (::unshare(CLONE_NEWUSER | namespaces) != 0 || !write_file("/proc/self/uid_map", user) ||
        !write_file("/proc/self/setgroups", "deny") || !write_file("/proc/self/gid_map", group)) {
        return kNotAllowed;
    }
    return Child(body).join();
}

struct Host : testing::Test {
    using Body = std::function<void(Endpoint&)>;

    int run_rank(uint32_t rank, uint32_t ranks, const Body& body) {
        const auto look_up = [this](Rank peer) {
            const Listing& listing = (*board)[number(peer)];
            await([&] { return listing.length != 0; });
            return trunkline::Address(listing.address.begin(), listing.address.begin() + listing.length);
        };
        try {
            Endpoint endpoint =
                Endpoint::create(Rank{rank}, ranks, {.settings = {{"links", "shm"}}, .lookup = look_up});
            (*board)[rank].length = tl_own_address(endpoint.handle(), (*board)[rank].address.data());
            body(endpoint);
            ++*finished;
            await([&] { return *finished == ranks; });
            return 0;
        } catch (const std::exception& error) {
            std::fprintf(stderr, "rank %u: %s\n", rank, error.what());
            return 1;
        }
    }

    static void await(const std::function<bool()>& condition) {
        const auto limit = std::chrono::steady_clock::now() + 60s;
        while (!condition()) {
            require(std::chrono::steady_clock::now() < limit, "another rank has failed");
            ::usleep(1000);
        }
    }

    // The first exit status that is not 0.
    static int run_each(uint32_t ranks, const std::function<int(uint32_t)>& process) {
        std::list<Child> children;
        for (uint32_t rank = 0; rank < ranks; ++rank) {
            children.emplace_back([&] { return process(rank); });
        }
        for (Child& child : children) {
            if (const int status = child.join(); status != 0) {
                return status;
            }
        }
        return 0;
    }

    int run(uint32_t ranks, const Body& body) {
        return run_each(ranks, [&](uint32_t rank) { return run_rank(rank, ranks, body); });
    }

    int run_in_containers(int namespaces, const Body& body) {
        return run_each(
            2, [&](uint32_t rank) { return contained(namespaces, [&] { return run_rank(rank, 2, body); }); });
    }

    static void expect_success(int status) {
        if (status == kNotAllowed) {
            GTEST_SKIP() << "this host does not let the test make its namespaces";
        }
        EXPECT_EQ(status, 0);
    }

    Shared<std::array<Listing, kMostRanks>> board;
    Shared<std::atomic<uint32_t>> finished;
};

TEST_F(Host, ProcessVmIsRefusedFromTheStart) {
    expect_success(run(2, [](Endpoint& endpoint) {
        require(refuse_process_vm(), "seccomp");
        swap_each_size(endpoint);
    }));
}

TEST_F(Host, ProcessVmIsRefusedLaterToOneSideAndThenToBoth) {
    expect_success(run(2, [](Endpoint& endpoint) {
        swap_each_size(endpoint);
        for (const Rank refused : {Rank{0}, Rank{1}}) {
            shift(endpoint, other_than(endpoint), other_than(endpoint), kLarge,
                  [&] { require(endpoint.rank() != refused || refuse_process_vm(), "seccomp"); });
        }
    }));
}

TEST_F(Host, EachRankHasItsOwnUserAndMountNamespaces) {
    expect_success(run_in_containers(CLONE_NEWNS, swap_each_size));
}

// Each is process 1, so a rank that trusted the other's id would copy within itself.
TEST_F(Host, EachRankHasItsOwnPidNamespace) {
    expect_success(run_in_containers(CLONE_NEWPID, swap_each_size));
}

TEST_F(Host, ADeathInAnotherPidNamespaceIsNoticed) {
    expect_success(run_in_containers(CLONE_NEWPID, [this](Endpoint& endpoint) {
        shift(endpoint, other_than(endpoint), other_than(endpoint), 8);
        if (endpoint.rank() == Rank{1}) {
            ++*finished;
            ::_exit(0);
        }
        require(endpoint.recv({Rank{1}}, {}, Wrid{}) == Status::ok, "refused at once");
        require(next_completion(endpoint).status == Status::peer_gone, "no error");
    }));
}

TEST_F(Host, AnotherNetworkNamespaceIsNamedAsTheObstacle) {
    expect_success(run_in_containers(
        CLONE_NEWNET, [](Endpoint& endpoint) { expect_refusal(endpoint, "another network namespace"); }));
}

TEST_F(Host, AnotherUserCannotAttach) {
    if (::geteuid() != 0) {
        GTEST_SKIP() << "only root can start processes of two users";
    }
    constexpr uid_t kNobody = 65534;
    expect_success(run_each(2, [this](uint32_t rank) {
        if (rank == 1 && ::setuid(kNobody) != 0) {
            return kNotAllowed;
        }
        return run_rank(rank, 2, [](Endpoint& endpoint) { expect_refusal(endpoint, "another user"); });
    }));
}

TEST_F(Host, SixteenRanksNeedNoDevShmAndLeaveNoFileWhenKilled) {
    const auto all_to_all = [this](Endpoint& endpoint) {
        const uint32_t rank = number(endpoint.rank());
        for (uint32_t step = 1; step < kMostRanks; ++step) {
            shift(endpoint, Rank{(rank + step) % kMostRanks}, Rank{(rank - step) % kMostRanks}, 200'000);
        }
        ++*finished;
        await([] { return false; });
    };
    expect_success(contained(CLONE_NEWNS, [&] {
        const std::array<const char*, 2> folders{"/dev/shm", "/tmp"};
        for (const char* folder : folders) {
            if (::mount("none", folder, "tmpfs", 0, "size=16m") != 0 || ::chdir(folder) != 0) {
                return kNotAllowed;
            }
        }
        std::list<Child> ranks;
        for (uint32_t rank = 0; rank < kMostRanks; ++rank) {
            ranks.emplace_back([&] { return run_rank(rank, kMostRanks, all_to_all); });
        }
        await([this] { return *finished == kMostRanks; });
        ranks.clear();
        return std::filesystem::is_empty(folders[0]) && std::filesystem::is_empty(folders[1]) ? 0 : 1;
    }));
}

TEST_F(Host, AChildForkedDuringATransferClosesNothing) {
    expect_success(run(2, [](Endpoint& endpoint) {
        swap_each_size(endpoint);
        shift(endpoint, other_than(endpoint), other_than(endpoint), kLarge, [&] {
            Child child([&] {
                tl_close(endpoint.handle());
                return 0;
            });
            require(child.join() == 0, "the child has crashed");
        });
        swap_each_size(endpoint);
    }));
}

// Processor time, unlike the clock's, does not depend on the machine's load.
std::chrono::microseconds processor_time() {
    return std::chrono::microseconds(std::clock());
}

TEST_F(Host, EightRanksOnOneCoreBurnNoTimeSlices) {
    constexpr uint32_t kRanks = 8;
    constexpr int kLaps = 200;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    expect_success(run(kRanks, [&](Endpoint& endpoint) {
        require(::sched_setaffinity(0, sizeof one, &one) == 0, "binding");
        const uint32_t rank = number(endpoint.rank());
        const auto start = processor_time();
        for (int lap = 0; lap < kLaps; ++lap) {
            shift(endpoint, Rank{(rank + 1) % kRanks}, Rank{(rank - 1) % kRanks}, 8);
        }
        require(processor_time() - start < kLaps * 700us, "spins through its time slices");
    }));
}

TEST_F(Host, AnIdleWaitUsesAlmostNoProcessorTime) {
    expect_success(run(2, [](Endpoint& endpoint) {
        shift(endpoint, other_than(endpoint), other_than(endpoint), 8);
        Completion none;
        const auto start = processor_time();
        require(endpoint.wait({&none, 1}, 500ms) == 0, "a completion from nowhere");
        require(processor_time() - start < 25ms, "spins");
    }));
}

}  // namespace
}  // namespace tl::shm_test
