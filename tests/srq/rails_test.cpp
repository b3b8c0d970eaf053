// Several rails: stripes, budgets, and traffic of every kind while ports and adapters fail and come back.
#include <sys/mman.h>

#include "tests/srq/traffic.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

Layout on_two_adapters(const std::string& links, uint32_t ranks = 2, uint32_t ranks_per_host = 1) {
    Layout layout = over(links, ranks, ranks_per_host);
    layout.adapter = "adapters=2";
    return layout.with("pinned_budget", "4M").with("registration_budget", "64M");
}

// A mapping of its own. Only one endpoint of a process can watch a mapping, and so cache registrations of it.
class OwnMapping {
public:
    explicit OwnMapping(size_t length)
        : whole_(static_cast<std::byte*>(
                     ::mmap(nullptr, length + 2 * kGap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                 length + 2 * kGap) {
        EXPECT_EQ(::mprotect(bytes().data(), length, PROT_READ | PROT_WRITE), 0);
    }
    OwnMapping(const OwnMapping&) = delete;
    OwnMapping& operator=(const OwnMapping&) = delete;
    ~OwnMapping() { ::munmap(whole_.data(), whole_.size()); }

    std::span<std::byte> bytes() const { return whole_.subspan(kGap, whole_.size() - 2 * kGap); }

private:
    static constexpr size_t kGap = 64 * kKiB;

    std::span<std::byte> whole_;
};

// Uses the same buffers again and again, as stripes need.
void repeat_exchange(Job& job, size_t length, const std::function<bool()>& is_enough) {
    const OwnMapping sent(length);
    const OwnMapping received(length);
    for (int round = 0; !is_enough(); ++round) {
        ASSERT_LT(round, 200);
        std::ranges::copy(pattern(length, round), sent.bytes().begin());
        const Wrid receive = job[1].recv(0, 0, received.bytes());
        ASSERT_EQ(job.finish(0, job[0].send(1, 0, sent.bytes())).status, Status::ok);
        ASSERT_EQ(job.finish(1, receive).status, Status::ok);
        ASSERT_TRUE(has_pattern(received.bytes(), round));
    }
}

using Stripes = OverEachLink;
RUN_OVER_CONNECTIONS(Stripes);

// Only a stripe is followed by a read.
TEST_P(Stripes, ALongMessageTakesBothRailsAndShortOnesOnlyOne) {
    Job job(on_two_adapters(GetParam()));
    EXPECT_EQ(job[0].counter("ports"), 2);
    run_flows(job, all_to_all(2), std::vector<size_t>(100, 8 * kKiB));
    EXPECT_EQ(job[0].counter("connections"), 1);
    const uint64_t before = adapter_total(SOFTDEV_READ_BYTES);
    repeat_exchange(job, 2 * kMiB, [&] { return adapter_total(SOFTDEV_READ_BYTES) > before + 8; });
    EXPECT_EQ(job[0].counter("send_qps"), 2);
}

TEST_P(Stripes, SurviveBrokenConnections) {
    Layout layout = on_two_adapters(GetParam());
    layout.adapter += ",break_qp=0.01";
    Job job(layout);
    repeat_exchange(job, 2 * kMiB, [&] { return job[0].counter("reconnects") > 10; });
    EXPECT_GT(job[0].counter("send_qps_peak"), 1);
}

TEST_P(Stripes, CarryPutsAndGets) {
    Job job(on_two_adapters(GetParam()));
    Data memory(4 * kMiB);
    const Region region = job[1]->expose(memory);
    const OwnMapping mapping(memory.size());
    const std::span local = mapping.bytes();
    const auto run = [&](const std::function<Status(Wrid)>& operation) {
        return job.finish(0, job[0].start(operation)).status;
    };
    for (uint64_t round = 1, striped = 0; striped < 2; ++round) {
        ASSERT_LT(round, 100);
        striped += job[0].counter("connections") == 2 ? 1 : 0;
        std::ranges::copy(pattern(local.size(), round), local.begin());
        ASSERT_EQ(run([&](Wrid wrid) { return job[0]->put(region.key(), 0, local, wrid); }), Status::ok);
        ASSERT_EQ(run([&](Wrid wrid) { return job[0]->flush(Rank{1}, wrid); }), Status::ok);
        ASSERT_TRUE(has_pattern(memory, round));
        std::ranges::fill(local, std::byte{});
        ASSERT_EQ(run([&](Wrid wrid) { return job[0]->get(region.key(), 0, local, wrid); }), Status::ok);
        ASSERT_TRUE(has_pattern(local, round));
    }
}

TEST_P(Stripes, StayWithinTheBudgetsOfAllRailsTogether) {
    Layout layout = on_two_adapters(GetParam() + ",ud", 6);
    Job job(layout.with("pinned_budget", "1M").with("registration_budget", "4M").with("qp_budget", "4"));
    run_flows(job, all_to_all(6), mixed_lengths(4));
    run_flows(job, all_to_all(6), {kMiB, kMiB, kMiB});
    EXPECT_EQ(largest(job, "ports"), 2);
    EXPECT_LE(largest(job, "pinned_bytes_peak"), kMiB);
    EXPECT_LE(largest(job, "registered_bytes_peak"), 4 * kMiB);
    EXPECT_LE(largest(job, "send_qps_peak"), 4);
    EXPECT_EQ(largest(job, "qp_budget"), 4);
}

// Rank 0 has only the adapter that is rank 1's second, and the fabrics are apart.
TEST_P(Stripes, HostsThatDifferInTheirPortsFindThePairThatWorks) {
    std::array layouts{on_two_adapters(GetParam()), on_two_adapters(GetParam())};
    for (Layout& layout : layouts) {
        layout.adapter = "profile=two-fabrics";
    }
    layouts[0].with("devices", "softdev1");
    layouts[1].with("rails", "2");
    std::array<Address, 2> addresses;
    const auto look_up = [&](Rank peer) { return addresses.at(number(peer)); };
    std::array<Member, 2> members{Member(layouts[0], 0, look_up), Member(layouts[1], 1, look_up)};
    addresses = {members[0]->address(), members[1]->address()};
    for (const uint32_t from : {0, 1}) {
        const Data sent = pattern(kMiB, from);
        const Wrid send = members[from].send(1 - from, 0, sent);
        members[1 - from].recv_pattern(from, 0, kMiB, from);
        EXPECT_EQ(members[from].finish(send).status, Status::ok);
        EXPECT_EQ(members[from].counter("failovers"), 0);
    }
}

// ---- Failover.

// Rank 0 does something to host 0, and lets the traffic go on until its frames have changed their paths so
// often.
struct Event {
    std::function<void()> happen;
    uint64_t moves = 1;
};

// Two hosts of two ranks. Each rank trades messages with one on the other host, and uses its region by a key
// that it got at the start.
class Partner {
public:
    explicit Partner(Process& process) : own_(process.member()), peer_((process.rank() + 2) % 4) {
        const Wrid sent = own_.send(peer_, 0, std::as_bytes(std::span(&region_.key(), 1)));
        own_.finish(own_.recv(peer_, 0, std::as_writable_bytes(std::span(&key_, 1))));
        own_.finish(sent);
    }

    // `meanwhile` is called with all of it under way.
    void trade(const std::function<void()>& meanwhile) {
        std::vector<Wrid> pending;
        for (size_t index = 0; index < kLengths.size(); ++index) {
            std::ranges::copy(pattern(kLengths[index], rounds_ + index), sent_[index].begin());
            pending.push_back(own_.recv(peer_, 1, received_[index]));
            pending.push_back(own_.send(peer_, 1, sent_[index]));
        }
        uint64_t count = 0;
        const Data data = pattern(kSlice, rounds_);
        pending.push_back(own_.start([&](Wrid wrid) { return own_->fetch_add(key_, 0, 1, &count, wrid); }));
        pending.push_back(own_.start([&](Wrid wrid) { return own_->put(key_, sizeof count, data, wrid); }));
        pending.push_back(own_.start([&](Wrid wrid) { return own_->flush(Rank{peer_}, wrid); }));
        meanwhile();
        for (const Wrid wrid : pending) {
            ASSERT_EQ(own_.finish(wrid).status, Status::ok) << own_->last_error();
        }
        Data fetched(kSlice);
        const Wrid get = own_.start([&](Wrid wrid) { return own_->get(key_, sizeof count, fetched, wrid); });
        ASSERT_EQ(own_.finish(get).status, Status::ok) << own_->last_error();
        EXPECT_TRUE(fetched == data);
        EXPECT_EQ(count, rounds_);
        for (size_t index = 0; index < kLengths.size(); ++index) {
            EXPECT_TRUE(has_pattern(received_[index], rounds_ + index));
        }
        ++rounds_;
    }

private:
    static constexpr std::array<size_t, 4> kLengths{8, 600 * kKiB, 5000, 40 * kKiB};
    static constexpr size_t kSlice = 300 * kKiB;

    static std::vector<Data> buffers() { return {kLengths.begin(), kLengths.end()}; }

    Member& own_;
    uint32_t peer_;
    uint64_t rounds_ = 0;
    Data memory_ = Data(sizeof(uint64_t) + kSlice);
    Region region_ = own_->expose(memory_);
    Key key_{};
    std::vector<Data> sent_ = buffers();
    std::vector<Data> received_ = buffers();
};

// Rank 0 tells the others after each round whether there is another.
bool agree(Process& process, bool goes_on) {
    const std::span word = std::as_writable_bytes(std::span(&goes_on, 1));
    for (uint32_t rank = 1; rank < process.size(); ++rank) {
        if (process.rank() == 0) {
            process->finish(process->send(rank, 2, word));
        } else if (process.rank() == rank) {
            process->finish(process->recv(0, 2, word));
        }
    }
    return goes_on;
}

void run_through(const Layout& layout, const std::vector<Event>& events, const std::string& last_link) {
    constexpr unsigned kRoundsBeforeAnEvent = 8;
    run_processes(
        layout,
        [&](Process& process) {
            Partner partner(process);
            auto next = events.begin();
            uint64_t awaited_moves = 0;
            unsigned calm_rounds = 0;
            std::chrono::steady_clock::duration longest_round{};
            do {
                const auto start = std::chrono::steady_clock::now();
                partner.trade([&] {
                    if (process.rank() == 0 && calm_rounds == kRoundsBeforeAnEvent) {
                        awaited_moves = process->counter("failovers") + next->moves;
                        (next++)->happen();
                        calm_rounds = 0;
                    }
                });
                longest_round = std::max(longest_round, std::chrono::steady_clock::now() - start);
                calm_rounds += process->counter("failovers") >= awaited_moves ? 1 : 0;
            } while (!testing::Test::HasFailure() &&
                     agree(process, next != events.end() || calm_rounds < kRoundsBeforeAnEvent));
            const uint64_t before = process->counter("operations." + last_link);
            partner.trade([] {});
            EXPECT_TRUE(process.rank() != 0 || process->counter("operations." + last_link) > before);
            std::printf("rank %u: the longest round took %.2f s\n", process.rank(),
                        std::chrono::duration<double>(longest_round).count());
            process.barrier();
        },
        60s);
}

// Undoes all that a test has done to host 0, since the fabric outlasts it.
class Failover : public OverEachLink {
protected:
    static std::function<void()> port(softdev_port_change change, unsigned adapter = 0) {
        return [=] { ASSERT_EQ(softdev_change_port("host0", adapter, 1, change, 0, 0), 0); };
    }

    static std::function<void()> adapter(unsigned number, bool fails) {
        return [=] { ASSERT_EQ(softdev_fail_adapter("host0", number, fails ? 1 : 0), 0); };
    }

    static Layout layout(const std::string& more_links = "") {
        return on_two_adapters(GetParam() + more_links, 4, 2);
    }
    static std::string link() { return GetParam().substr(0, GetParam().find(',')); }

    void TearDown() override {
        for (const unsigned number : {0, 1}) {
            adapter(number, false)();
            port(SOFTDEV_PORT_UP, number)();
        }
    }
};
RUN_OVER_THE_NETWORK(Failover);

TEST_P(Failover, APortGoesDownAndUp) {
    run_through(layout(), {{port(SOFTDEV_PORT_DOWN), 2}, {port(SOFTDEV_PORT_UP), 2}}, link());
}

TEST_P(Failover, AnAdapterFailsAndComesBackAndThenTheOther) {
    run_through(layout(), {{adapter(0, true), 2}, {adapter(0, false), 2}, {adapter(1, true), 0}}, link());
}

TEST_P(Failover, BothAdaptersFailAndTcpTakesOver) {
    run_through(layout(",tcp"), {{adapter(0, true), 2}, {adapter(1, true), 2}}, "tcp");
}

TEST_P(Failover, TrafficReturnsFromTcp) {
    Layout one_port = layout(",tcp");
    one_port.adapter = "";
    run_through(one_port,
                {{adapter(0, true), 2},
                 {adapter(0, false), 2},
                 {port(SOFTDEV_PORT_DOWN), 2},
                 {port(SOFTDEV_PORT_UP), 2}},
                link());
}

TEST_P(Failover, AnAdaptersAtomicEndsWhileItsPortIsDown) {
    Job job(on_two_adapters(GetParam()));
    uint64_t word = 0;
    const Region region =
        job[0]->expose(std::as_writable_bytes(std::span(&word, 1)), TL_EXPOSE_ADAPTER_ATOMICS);
    port(SOFTDEV_PORT_DOWN)();
    run_flows(job, all_to_all(2), {8});
    const Wrid add =
        job[1].start([&](Wrid wrid) { return job[1]->fetch_add(region.key(), 0, 1, nullptr, wrid); });
    const bool runs_on_the_cpu = GetParam() == "ud";
    EXPECT_EQ(job.finish(1, add).status, runs_on_the_cpu ? Status::ok : Status::device);
    EXPECT_EQ(word, runs_on_the_cpu ? 1 : 0);
}

TEST_P(Failover, AnOnlyPortGetsANewLid) {
    Layout one_port = layout();
    one_port.adapter = "";
    run_through(one_port, {{port(SOFTDEV_PORT_MOVE_LID), 0}, {port(SOFTDEV_PORT_MOVE_LID), 0}}, link());
}

TEST_P(Failover, AnOnlyPortGetsANewGid) {
    Layout one_port = layout();
    one_port.adapter = "profile=roce";
    run_through(one_port, {{port(SOFTDEV_PORT_MOVE_GID), 0}, {port(SOFTDEV_PORT_MOVE_GID), 0}}, link());
}

}  // namespace
}  // namespace test
