// Sends, streams, handlers, puts and gets under seeded breaks, loss, evictions and failing allocations, while
// ranks or whole nodes are stopped or killed, and ports and adapters fail. Among the unharmed nothing may be
// lost, doubled or reordered; towards the dead everything must fail; and closing must leave nothing behind.
#include <softdev/control.h>

#include <csignal>
#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "tests/api/failing_allocations.hpp"
#include "tests/support/census.hpp"
#include "tests/support/footprint.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

constexpr uint32_t kRanks = 6;
constexpr uint32_t kRanksPerNode = 2;
constexpr uint32_t kSaboteur = 0;
constexpr uint32_t kRounds = 12;
constexpr size_t kSlice = 40'000;  // of each region, for each origin
constexpr uint32_t kKeyTag = 1;
constexpr uint32_t kDataTag = 2;
constexpr uint32_t kHandledContext = 1;
constexpr uint32_t kHandledPerRound = 3;
constexpr unsigned kFinished = 0;

enum class Fate { none, stopped, killed, starved };
enum class Outage { none, port, adapter, all_adapters, new_lid };

// As MPI passes a derived type: every other byte of `memory`.
struct Strided {
    explicit Strided(size_t length) : memory(2 * length) {}

    static void pack(void* state, uint64_t offset, void* bytes, size_t length) {
        const std::byte* from = static_cast<Strided*>(state)->memory.data() + 2 * offset;
        for (size_t index = 0; index < length; ++index) {
            static_cast<std::byte*>(bytes)[index] = from[2 * index];
        }
    }
    static void unpack(void* state, uint64_t offset, void* bytes, size_t length) {
        std::byte* to = static_cast<Strided*>(state)->memory.data() + 2 * offset;
        for (size_t index = 0; index < length; ++index) {
            to[2 * index] = static_cast<std::byte*>(bytes)[index];
        }
    }

    Data memory;
    Stream source{pack, this};
    Stream sink{unpack, this};
};

struct Plan {
    explicit Plan(uint64_t from_seed) : seed(from_seed) {
        std::mt19937_64 random(seed);
        const auto one_of = [&](std::initializer_list<const char*> choices) {
            return std::string(choices.begin()[random() % choices.size()]);
        };
        layout = over("xrc", kRanks, kRanksPerNode);
        layout.with("links", one_of({"shm,xrc", "shm,rc", "xrc", "shm,xrc,ud", "rc,ud", "ud"}));
        layout.with("qp_budget", one_of({"1", "2", "256"}));
        layout.with("unexpected_budget", one_of({"0", "32k", "32M"}));
        layout.adapter = "seed=" + std::to_string(seed) + one_of({"", ",break_qp=0.002", ",break_qp=0.02"}) +
                         one_of({"", ",ud_loss=0.03,ud_reorder=0.05,ud_duplicate=0.02"});
        layout.with("pinned_budget", one_of({"auto", "512K"}));
        layout.job_key = seed;
        fate =
            std::array{Fate::none, Fate::stopped, Fate::stopped, Fate::killed, Fate::starved}[random() % 5];
        victim = 1 + random() % (kRanks - 1);
        strikes_node = victim >= kRanksPerNode && fate != Fate::starved && random() % 2 == 0;
        fateful_round = random() % kRounds;
        failures = {.first = random() % 20, .count = 1 + random() % 3, .period = 25 + random() % 50};
        if (fate == Fate::killed && strikes_node) {
            layout.with("peer_timeout", "3s");  // nobody is left to tell of the deaths
        }
        const std::string links = layout.settings["links"];
        layout.with("links", one_of({"", "", "", "", "", "", "", "shm,tcp", "tcp"}));
        if (layout.settings["links"].empty()) {
            layout.with("links", links + one_of({"", ",tcp"}));
        }
        layout.with("tcp_budget", one_of({"2", "256"}));
        adapters = 1 + random() % 2;
        layout.adapter += ",adapters=" + std::to_string(adapters);
        outage = std::array{Outage::none, Outage::port, Outage::adapter, Outage::all_adapters,
                            Outage::new_lid}[random() % 5];
        // Neighbours whose addresses change together find each other again only by another link.
        const std::string& allowed = layout.settings["links"];
        if (!allowed.starts_with("shm") && !allowed.ends_with("tcp") && outage != Outage::none) {
            outage = Outage::port;
        }
        outage_host = "host" + std::to_string(random() % (kRanks / kRanksPerNode));
        outage_round = random() % kRounds;
        outage_delay = std::chrono::microseconds(random() % 3000);
        outage_length = std::chrono::milliseconds(std::array{0, 5, 60, 400}[random() % 4]);
    }

    uint64_t mark(uint32_t from, uint32_t to, uint32_t round) const {
        return ((seed * kRanks + from) * kRanks + to) * kRounds + round;
    }
    size_t length(uint32_t from, uint32_t to, uint32_t round) const {
        return std::array<size_t, 5>{0, 8, 700, 8000, 300'000}[std::mt19937_64(mark(from, to, round))() % 5];
    }
    bool is_strided(uint32_t from, uint32_t to, uint32_t round, bool at_sender) const {
        return std::mt19937_64(~mark(from, to, round) - (at_sender ? 1 : 0))() % 4 == 0;
    }
    size_t handled_length(uint32_t index) const {
        return std::array<size_t, 3>{8, 5000, 70'000}[std::mt19937_64(seed * kRounds + index)() % 3];
    }

    bool is_victim(uint32_t rank) const {
        return rank == victim || (strikes_node && rank / kRanksPerNode == victim / kRanksPerNode);
    }
    bool dies(uint32_t rank) const { return fate == Fate::killed && is_victim(rank); }
    uint32_t deaths() const { return fate != Fate::killed ? 0 : (strikes_node ? kRanksPerNode : 1); }

    bool allows(uint32_t rank, uint32_t peer, Status status) const {
        if (fate == Fate::starved && (rank == victim || peer == victim)) {
            return status == Status::no_resource || status == Status::unreachable ||
                   status == Status::peer_gone;
        }
        // The second of a node's ranks may outlive the first for long enough to tell of it.
        return dies(peer) && (status == Status::peer_gone || (strikes_node && status == Status::unreachable));
    }

    uint64_t seed;
    Layout layout;
    Fate fate;
    uint32_t victim;
    bool strikes_node;
    uint32_t fateful_round;
    FailingAllocations::Plan failures;
    unsigned adapters;
    Outage outage;
    std::string outage_host;
    uint32_t outage_round;
    std::chrono::microseconds outage_delay;
    std::chrono::milliseconds outage_length;
};

// It lasts for less than the second after which an endpoint without a rail gives its peers up.
void cause_outage(const Plan& plan) {
    const char* host = plan.outage_host.c_str();
    const auto set = [&](bool is_out) {
        if (plan.outage == Outage::port) {
            EXPECT_EQ(softdev_change_port(host, 0, 1, is_out ? SOFTDEV_PORT_DOWN : SOFTDEV_PORT_UP, 0, 0), 0);
        } else if (plan.outage == Outage::new_lid) {
            EXPECT_EQ(softdev_change_port(host, 0, 1, SOFTDEV_PORT_MOVE_LID, 0, 0), 0);
        } else {
            for (unsigned each = 0; each < (plan.outage == Outage::adapter ? 1 : plan.adapters); ++each) {
                EXPECT_EQ(softdev_fail_adapter(host, each, is_out ? 1 : 0), 0);
            }
        }
    };
    std::this_thread::sleep_for(plan.outage_delay);
    set(true);
    std::this_thread::sleep_for(plan.outage_length);
    set(false);
}

class Soaker {
public:
    Soaker(const Plan& plan, Process& process) : plan_(plan), process_(process), own_(process.member()) {}

    void run() {
        const Region region = own_->expose(memory_);
        trade_keys(region.key());
        process_.barrier();
        std::optional<FailingAllocations> failing;
        std::jthread outage;
        for (uint32_t round = 0; round < kRounds; ++round) {
            std::jthread reviver;
            if (round == plan_.outage_round && plan_.outage != Outage::none && process_.rank() == kSaboteur) {
                outage = std::jthread(cause_outage, std::cref(plan_));
            }
            if (round == plan_.fateful_round && plan_.fate == Fate::starved &&
                process_.rank() == plan_.victim) {
                failing.emplace(plan_.failures);
            } else if (round == plan_.fateful_round && process_.rank() == kSaboteur) {
                reviver = sabotage();
            }
            exchange(round);
            pass_through_a_handler(round);
            put_and_get_back((process_.rank() + 1 + round % (kRanks - 1)) % kRanks, round);
        }
        // A region must stand until the last of the living has used it. A victim waits for its end.
        if (plan_.dies(process_.rank())) {
            process_.await(kFinished, kRanks);
        }
        // Each learns of a death while the victim's neighbour, if any, is still there to tell of it.
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            EXPECT_FALSE(plan_.dies(peer) && succeeds(peer, own_.recv(peer, kKeyTag, {})));
        }
        process_.raise(kFinished);
        process_.await(kFinished, kRanks - plan_.deaths());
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

    void signal_victims(int number) {
        for (uint32_t rank = 0; rank < kRanks; ++rank) {
            if (plan_.is_victim(rank)) {
                process_.signal(rank, number);
            }
        }
    }

    std::jthread sabotage() {
        if (plan_.fate == Fate::killed) {
            signal_victims(SIGKILL);
        }
        if (plan_.fate != Fate::stopped) {
            return {};
        }
        signal_victims(SIGSTOP);
        // The longest pause makes them silent.
        const std::chrono::milliseconds pause(std::array{0, 40, 80, 120, 160, 240, 1600}[plan_.seed % 7]);
        return std::jthread([this, pause] {
            std::this_thread::sleep_for(pause);
            signal_victims(SIGCONT);
        });
    }

    void note_failure(uint32_t peer, Status status) {
        EXPECT_TRUE(plan_.allows(process_.rank(), peer, status))
            << "rank " << process_.rank() << ": " << name(status) << ": " << own_->last_error();
    }

    bool succeeds(uint32_t peer, Wrid wrid) {
        const Status status = own_.finish(wrid).status;
        if (status != Status::ok) {
            note_failure(peer, status);
        }
        return status == Status::ok;
    }

    // A call that lacked memory has done nothing, and is made again.
    std::optional<Wrid> start(uint32_t peer, const std::function<Status(Wrid)>& operation) {
        Status status = Status::no_resource;
        for (int tries = 0; tries < 10 && status == Status::no_resource; ++tries) {
            const Wrid wrid = own_.fresh_wrid();
            status = operation(wrid);
            if (status == Status::ok) {
                return wrid;
            }
            note_failure(peer, status);
        }
        return std::nullopt;
    }

    bool run(uint32_t peer, const std::function<Status(Wrid)>& operation) {
        const std::optional<Wrid> wrid = start(peer, operation);
        return wrid && succeeds(peer, *wrid);
    }

    void start_send(uint32_t peer, const std::function<Status(Wrid)>& operation) {
        if (const auto wrid = start(peer, operation)) {
            sends_.emplace_back(peer, *wrid);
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
        std::deque<Strided> spread;
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            Data& data =
                sent.emplace_back(pattern(plan_.length(rank, peer, round), plan_.mark(rank, peer, round)));
            const Envelope to{Rank{peer}, kDataTag};
            if (plan_.is_strided(rank, peer, round, true)) {
                Strided& strided = spread.emplace_back(data.size());
                Strided::unpack(&strided, 0, data.data(), data.size());
                start_send(peer, [&](Wrid id) { return own_->send(to, &strided.source, data.size(), id); });
            } else {
                start_send(peer, [&](Wrid id) { return own_->send(to, data, id); });
            }
        }
        for (uint32_t peer = 0; peer < kRanks; ++peer) {
            Data buffer(plan_.length(peer, rank, round));
            if (receive(peer, buffer, plan_.is_strided(peer, rank, round, false))) {
                EXPECT_TRUE(has_pattern(buffer, plan_.mark(peer, rank, round)))
                    << "from " << peer << " to " << rank;
            }
        }
        finish_sends();
    }

    bool receive(uint32_t peer, Data& buffer, bool is_strided) {
        const Envelope from{Rank{peer}, kDataTag};
        if (!is_strided) {
            return run(peer, [&](Wrid id) { return own_->recv(from, buffer, id); });
        }
        Strided strided(buffer.size());
        const bool has_arrived =
            run(peer, [&](Wrid id) { return own_->recv(from, &strided.sink, buffer.size(), id); });
        Strided::pack(&strided, 0, buffer.data(), buffer.size());
        return has_arrived;
    }

    // The handler is removed at whatever moment a few polls lead to, and receives take the rest.
    void pass_through_a_handler(uint32_t round) {
        const uint32_t next = (process_.rank() + 3) % kRanks;
        const uint32_t previous = (process_.rank() + kRanks - 3) % kRanks;
        const uint32_t end = (round + 1) * kHandledPerRound;
        std::deque<Data> sent;
        for (uint32_t index = end - kHandledPerRound; index < end; ++index) {
            const Data& data = sent.emplace_back(pattern(plan_.handled_length(index), index));
            start_send(next, [&](Wrid id) {
                return own_->send({Rank{next}, index, kHandledContext}, data, id);
            });
        }
        const auto handle = [](void* state, const Message* message, const void* data) {
            static_cast<Soaker*>(state)->pass_over_gap(*message);
            static_cast<Soaker*>(state)->check_handled(
                {static_cast<const std::byte*>(data), message->length});
        };
        if (tl_set_handler(own_->handle(), kHandledContext, handle, this) == TL_OK) {
            for (uint64_t polls = plan_.mark(0, 0, round) % 5; polls != 0; --polls) {
                own_.poll(std::chrono::microseconds(100));
            }
            ASSERT_EQ(tl_set_handler(own_->handle(), kHandledContext, nullptr, nullptr), TL_OK);
            if (plan_.allows(process_.rank(), previous, Status::peer_gone) && has_lost(previous)) {
                handled_ = kLostTrack;  // the handler may have passed over a gap
            }
        }
        while (handled_ < end) {
            Data buffer(plan_.handled_length(handled_));
            const Envelope from{Rank{previous}, kAnyTag, kHandledContext};
            if (run(previous, [&](Wrid id) { return own_->recv(from, buffer, id); })) {
                check_handled(buffer);
            } else {
                handled_ = kLostTrack;
            }
        }
        finish_sends();
    }

    bool has_lost(uint32_t peer) {
        Message none{};
        return failed(own_->probe({Rank{peer}, kKeyTag}, none));
    }

    // A handler cannot be told of a message that was lost with its sender. A receive must be.
    void pass_over_gap(const Message& message) {
        if (plan_.allows(process_.rank(), message.source, Status::peer_gone) && message.tag > handled_) {
            EXPECT_TRUE(has_lost(message.source));
            handled_ = message.tag;
        }
    }

    void check_handled(std::span<const std::byte> data) {
        if (handled_ != kLostTrack) {
            EXPECT_EQ(data.size(), plan_.handled_length(handled_));
            EXPECT_TRUE(has_pattern(data, handled_)) << "message " << handled_ << " at " << process_.rank();
            ++handled_;
        }
    }

    void put_and_get_back(uint32_t owner, uint32_t round) {
        const uint64_t offset = process_.rank() * kSlice;
        const Data data = pattern(kSlice, plan_.mark(process_.rank(), owner, round));
        Data fetched(kSlice);
        if (run(owner, [&](Wrid id) { return own_->put(keys_[owner], offset, data, id); }) &&
            run(owner, [&](Wrid id) { return own_->flush(Rank{owner}, id); }) &&
            run(owner, [&](Wrid id) { return own_->get(keys_[owner], offset, fetched, id); })) {
            EXPECT_TRUE(fetched == data) << "rank " << process_.rank() << " at " << owner;
        }
    }

    static constexpr uint32_t kLostTrack = UINT32_MAX;

    const Plan& plan_;
    Process& process_;
    Member& own_;
    Data memory_ = Data(kRanks * kSlice);
    std::array<Key, kRanks> keys_{};
    uint32_t handled_ = 0;  // messages of the handler's context that have arrived
    std::vector<std::pair<uint32_t, Wrid>> sends_;
};

void expect_nothing_left(size_t descriptors_before) {
    const softdev_census census = adapter_census();
    for (size_t kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        EXPECT_EQ(census.live[kind], 0U) << "verbs objects of kind " << kind;
    }
    EXPECT_LE(open_descriptors(), descriptors_before);
    EXPECT_EQ(count_mappings("memfd:trunkline"), 0U);
}

void soak(uint64_t first_seed, uint64_t seeds) {
    if (const char* chosen = std::getenv("SOAK_SEEDS")) {
        char* rest = nullptr;
        first_seed = std::strtoull(chosen, &rest, 10);
        seeds = *rest == '+' ? std::strtoull(rest + 1, nullptr, 10) : 1;
    }
    ASSERT_EQ(softdev_attach(), 0);
    const size_t descriptors = open_descriptors();
    for (uint64_t seed = first_seed; seed < first_seed + seeds && !testing::Test::HasFailure(); ++seed) {
        const Plan plan(seed);
        SCOPED_TRACE("SOAK_SEEDS=" + std::to_string(seed) + " " +
                     testing::PrintToString(plan.layout.settings) + " " + plan.layout.adapter + " outage " +
                     std::to_string(static_cast<int>(plan.outage)));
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
