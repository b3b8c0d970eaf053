// Sends, puts and gets under seeded breaks, loss, stops, kills and evictions. Among the living nothing may be
// lost, doubled or reordered; towards the dead everything must fail; and closing must leave nothing behind.
#include <softdev/control.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "tests/support/processes.hpp"

namespace test {
namespace {

constexpr uint32_t kRanks = 6;
constexpr uint32_t kSaboteur = 0;
constexpr uint32_t kRounds = 12;
constexpr size_t kSlice = 40'000;  // of each region, for each origin
constexpr uint32_t kKeyTag = 1;
constexpr uint32_t kDataTag = 2;
constexpr unsigned kFinished = 0;

enum class Fate { none, stopped, killed };

struct Plan {
    explicit Plan(uint64_t from_seed) : seed(from_seed) {
        std::mt19937_64 random(seed);
        const auto one_of = [&](std::initializer_list<const char*> choices) {
            return std::string(choices.begin()[random() % choices.size()]);
        };
        layout = over("xrc", kRanks, 2);
        layout.with("links", one_of({"shm,xrc", "shm,rc", "xrc", "shm,xrc,ud", "rc,ud", "ud"}));
        layout.with("qp_budget", one_of({"1", "2", "256"}));
        layout.with("unexpected_budget", one_of({"0", "32k", "32M"}));
        layout.adapter = "seed=" + std::to_string(seed) + one_of({"", ",break_qp=0.002", ",break_qp=0.02"}) +
                         one_of({"", ",ud_loss=0.03,ud_reorder=0.05,ud_duplicate=0.02"});
        fate = std::array{Fate::none, Fate::stopped, Fate::stopped, Fate::killed}[random() % 4];
        victim = 1 + random() % (kRanks - 1);
        fateful_round = random() % kRounds;
    }

    uint64_t mark(uint32_t from, uint32_t to, uint32_t round) const {
        return ((seed * kRanks + from) * kRanks + to) * kRounds + round;
    }
    size_t length(uint32_t from, uint32_t to, uint32_t round) const {
        return std::array<size_t, 5>{0, 8, 700, 8000, 300'000}[std::mt19937_64(mark(from, to, round))() % 5];
    }
    bool may_fail(uint32_t peer) const { return fate == Fate::killed && peer == victim; }

    uint64_t seed;
    Layout layout;
    Fate fate;
    uint32_t victim;
    uint32_t fateful_round;
};

class Soaker {
public:
    Soaker(const Plan& plan, Process& process) : plan_(plan), process_(process), own_(process.member()) {}

    void run() {
        const Region region = own_->expose(memory_);
        trade_keys(region.key());
        process_.barrier();
        for (uint32_t round = 0; round < kRounds; ++round) {
            std::jthread reviver;
            if (process_.rank() == kSaboteur && round == plan_.fateful_round && plan_.fate != Fate::none) {
                reviver = sabotage();
            }
            exchange(round);
            put_and_get_back((process_.rank() + 1 + round % (kRanks - 1)) % kRanks, round);
        }
        // A region must stand until the last of the living has used it. The victim waits for its end.
        if (plan_.may_fail(process_.rank())) {
            process_.await(kFinished, kRanks);
        }
        // Each learns of the death while the victim's neighbour is still there to tell of it.
        if (plan_.fate == Fate::killed) {
            EXPECT_EQ(own_.finish(own_.recv(plan_.victim, kKeyTag, {})).status, Status::peer_gone);
        }
        process_.raise(kFinished);
        process_.await(kFinished, plan_.fate == Fate::killed ? kRanks - 1 : kRanks);
    }

private:
    void trade_keys(const Key& key) {
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            sends_.emplace_back(peer, own_.send(peer, kKeyTag, std::as_bytes(std::span(&key, 1))));
        }
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            succeeds(peer, own_.recv(peer, kKeyTag, std::as_writable_bytes(std::span(&keys_[peer], 1))));
        }
        finish_sends();
    }

    std::jthread sabotage() {
        process_.signal(plan_.victim, plan_.fate == Fate::killed ? SIGKILL : SIGSTOP);
        return std::jthread([this] {
            if (plan_.fate == Fate::stopped) {
                std::this_thread::sleep_for(std::chrono::milliseconds(plan_.seed % 7 * 40));
                process_.signal(plan_.victim, SIGCONT);
            }
        });
    }

    void note_failure(uint32_t peer, Status status) {
        EXPECT_TRUE(plan_.may_fail(peer) && status == Status::peer_gone)
            << "rank " << process_.rank() << ": " << own_->last_error();
    }

    bool succeeds(uint32_t peer, Wrid wrid) {
        const Status status = own_.finish(wrid).status;
        if (status != Status::ok) {
            note_failure(peer, status);
        }
        return status == Status::ok;
    }

    std::optional<Wrid> start(uint32_t peer, const std::function<Status(Wrid)>& operation) {
        try {
            return own_.start(operation);
        } catch (const Error& error) {
            note_failure(peer, error.status());
            return std::nullopt;
        }
    }

    void finish_sends() {
        for (const auto& [peer, wrid] : std::exchange(sends_, {})) {
            succeeds(peer, wrid);
        }
    }

    void exchange(uint32_t round) {
        const uint32_t rank = process_.rank();
        std::deque<Data> sent;
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            const Data& data =
                sent.emplace_back(pattern(plan_.length(rank, peer, round), plan_.mark(rank, peer, round)));
            if (const auto wrid = start(peer, [&](Wrid id) {
                    return own_->send({Rank{peer}, kDataTag}, data, id);
                })) {
                sends_.emplace_back(peer, *wrid);
            }
        }
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            Data buffer(plan_.length(peer, rank, round));
            if (succeeds(peer, own_.recv(peer, kDataTag, buffer))) {
                EXPECT_TRUE(has_pattern(buffer, plan_.mark(peer, rank, round)))
                    << "from " << peer << " to " << rank;
            }
        }
        finish_sends();
    }

    void put_and_get_back(uint32_t owner, uint32_t round) {
        const uint64_t offset = process_.rank() * kSlice;
        const Data data = pattern(kSlice, plan_.mark(process_.rank(), owner, round));
        Data fetched(kSlice);
        const auto run = [&](const std::function<Status(Wrid)>& operation) {
            const std::optional<Wrid> wrid = start(owner, operation);
            return wrid && succeeds(owner, *wrid);
        };
        if (run([&](Wrid id) { return own_->put(keys_[owner], offset, data, id); }) &&
            run([&](Wrid id) { return own_->flush(Rank{owner}, id); }) &&
            run([&](Wrid id) { return own_->get(keys_[owner], offset, fetched, id); })) {
            EXPECT_TRUE(fetched == data) << "rank " << process_.rank() << " at " << owner;
        }
    }

    const Plan& plan_;
    Process& process_;
    Member& own_;
    Data memory_ = Data(kRanks * kSlice);
    std::array<Key, kRanks> keys_{};
    std::vector<std::pair<uint32_t, Wrid>> sends_;
};

size_t count_entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
}

void expect_nothing_left(size_t descriptors_before) {
    softdev_census census{};
    softdev_process_census(&census);
    for (size_t kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        EXPECT_EQ(census.live[kind], 0U) << "verbs objects of kind " << kind;
    }
    EXPECT_LE(count_entries("/proc/self/fd"), descriptors_before);
    std::ifstream mappings("/proc/self/maps");
    for (std::string line; std::getline(mappings, line);) {
        EXPECT_EQ(line.find("memfd:trunkline"), std::string::npos) << line;
    }
}

void soak(uint64_t first_seed, uint64_t seeds) {
    if (const char* chosen = std::getenv("SOAK_SEEDS")) {
        char* rest = nullptr;
        first_seed = std::strtoull(chosen, &rest, 10);
        seeds = *rest == '+' ? std::strtoull(rest + 1, nullptr, 10) : 1;
    }
    ASSERT_EQ(softdev_attach(), 0);
    const size_t descriptors = count_entries("/proc/self/fd");
    for (uint64_t seed = first_seed; seed < first_seed + seeds && !testing::Test::HasFailure(); ++seed) {
        const Plan plan(seed);
        SCOPED_TRACE("SOAK_SEEDS=" + std::to_string(seed) + " " +
                     testing::PrintToString(plan.layout.settings) + " " + plan.layout.adapter);
        run_processes(plan.layout, [&](Process& process) {
            Soaker(plan, process).run();
            process.close();
            expect_nothing_left(descriptors);
        });
    }
}

TEST(Soak, AFewSeeds) {
    soak(1, 8);
}

TEST(LongSoak, AThousandSeeds) {
    soak(1, 1000);
}

}  // namespace
}  // namespace test
