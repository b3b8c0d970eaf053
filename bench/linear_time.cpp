// Runs each call of the API with 10,000 and with 100,000 operations pending, and fails if ten times the work
// takes more than 15 times as long. All ranks are endpoints of this thread, so it compares processor time,
// the least of several runs. A rank that is not polled stands for a silent one.
//
// usage: linear_time [CASE...]
//        TRUNKLINE_LINKS=xrc trunkline softdev -- linear_time [CASE...]
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>

#include "bench/lost_peers.hpp"
#include "trunkline/trunkline.hpp"

namespace {

using namespace trunkline;

constexpr uint32_t kFew = 10'000;
constexpr uint32_t kMany = 100'000;
constexpr double kWorstRatio = 15;
constexpr int kRuns = 5;
constexpr unsigned kWatchdogSeconds = 30;
constexpr size_t kLong = size_t{16} * 1024;  // above every eager limit

double thread_seconds() {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// Rank 0 makes the calls, and rank 1 answers them. It lasts until its process exits.
class Bench {
public:
    explicit Bench(uint32_t count) : depth(count) {
        const char* links = std::getenv("TRUNKLINE_LINKS");
        const Options options{.settings = {{"links", links == nullptr ? "shm" : links},
                                           {"service_delay", "0"},
                                           {"unexpected_budget", "1G"}}};
        for (uint32_t number = 0; number < kJobSize; ++number) {
            ranks_.emplace_back(Endpoint::create(Rank{number}, kJobSize, options));
            rank(number).add_peer(own().address());
        }
        region_ = rank(1).expose(memory);
        key = region_.key();
        own().add_peer(rank(1).address());
        own().add_peer(rank(2).address());
        run(own().put(key, 0, word(), Wrid{}));
        drain();
    }

    Endpoint& rank(uint32_t number) { return ranks_.at(number).value(); }
    Endpoint& own() { return rank(0); }
    std::span<std::byte> word() { return std::span(memory).first(sizeof(uint64_t)); }

    // Closing needs the peers' answers, and so a thread, whose time is added.
    void close(uint32_t number) {
        std::atomic<bool> closed = false;
        const std::jthread closer([&, endpoint = std::exchange(ranks_[number], std::nullopt)]() mutable {
            endpoint.reset();
            closing_seconds += number == 0 ? thread_seconds() : 0;
            closed = true;
        });
        while (!closed) {
            poll();
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }

    void run(Status status) {
        if (failed(status)) {
            throw Error(status, own().last_error() + rank(1).last_error());
        }
        open_ += status == Status::ok ? 1 : 0;
    }

    void poll() {
        for (uint32_t number = 0; number < 2; ++number) {
            std::array<Completion, 64> batch;
            open_ -= ranks_[number] ? rank(number).poll(batch) : 0;
        }
    }

    void drain(size_t leaving = 0) {
        while (open_ > leaving) {
            poll();
        }
    }

    void each(const std::function<void(uint32_t)>& step) const {
        for (uint32_t index = 0; index < depth; ++index) {
            step(index);
        }
    }

    void newest_first(const std::function<void(uint32_t)>& step) const {
        each([&](uint32_t index) { step(depth - 1 - index); });
    }

    void post_receives() {
        each([&](uint32_t tag) { run(own().recv({Rank{1}, tag}, word(), Wrid{tag})); });
    }

    // From rank 1, and they have all arrived on return.
    void send_messages(size_t length, unsigned flags = 0) {
        each([&](uint32_t tag) {
            run(rank(1).send({Rank{0}, tag}, std::span(memory).first(length), Wrid{}, flags));
        });
        for (Message last{}; own().probe({Rank{1}, depth - 1}, last) != Status::ok;) {
            poll();
        }
    }

    const uint32_t depth;
    std::vector<std::byte> memory = std::vector<std::byte>(kLong);
    Key key{};
    const Stream stream{[](void*, uint64_t, void*, size_t) {}, nullptr};
    double closing_seconds = 0;

private:
    static constexpr uint32_t kJobSize = 3;

    size_t open_ = 0;
    std::deque<std::optional<Endpoint>> ranks_;
    Region region_;
};

void require(bool condition) {
    if (!condition) {
        throw std::runtime_error("a call gave the wrong answer");
    }
}

void receive_waiting(Bench& bench, size_t length, unsigned flags, Rank source) {
    bench.send_messages(length, flags);
    bench.newest_first([&](uint32_t tag) {
        bench.run(bench.own().recv({source, tag}, bench.memory, Wrid{}));
    });
    bench.drain();
}

void send_to_posted(Bench& bench) {
    bench.post_receives();
    bench.newest_first([&](uint32_t tag) {
        bench.run(bench.rank(1).send({Rank{0}, tag}, bench.word(), Wrid{}));
    });
    bench.drain();
}

void streams(Bench& bench) {
    bench.each([&](uint32_t tag) {
        bench.run(bench.own().recv({Rank{1}, tag}, &bench.stream, kLong, Wrid{}));
    });
    bench.newest_first([&](uint32_t tag) {
        bench.run(bench.rank(1).send({Rank{0}, tag}, &bench.stream, kLong, Wrid{}));
    });
    bench.drain();
}

void receive_inline(Bench& bench) {
    bench.send_messages(8);
    bench.newest_first([&](uint32_t tag) {
        bench.run(bench.own().recv_inline({Rank{1}, tag}, bench.word(), Wrid{}, 1));
    });
    bench.drain();
}

void probe_and_claim(Bench& bench) {
    bench.send_messages(8);
    std::vector<Message> claimed(bench.depth);
    bench.newest_first([&](uint32_t tag) {
        require(bench.own().probe({kAnySource, kAnyTag, 1}, claimed[tag]) == Status::not_found);
        require(bench.own().claim({Rank{1}, tag}, claimed[tag]) == Status::ok);
    });
    bench.each([&](uint32_t tag) {
        bench.run(tag % 2 == 0 ? bench.own().recv_claimed(claimed[tag], bench.word(), Wrid{})
                               : bench.own().recv_claimed(claimed[tag], &bench.stream, 8, Wrid{}));
    });
    bench.drain();
}

void cancel(Bench& bench) {
    bench.post_receives();
    bench.newest_first([&](uint32_t tag) {
        require(bench.own().cancel(Wrid{bench.depth}) == Status::not_found);
        require(bench.own().cancel(Wrid{tag}) == Status::ok);
    });
    bench.drain();
}

void count_message(void* count, const Message* /*message*/, const void* /*data*/) {
    ++*static_cast<uint32_t*>(count);
}

void handle(Bench& bench, size_t length) {
    uint32_t handled = 0;
    bench.send_messages(length);
    bench.own().set_handler(0, count_message, &handled);
    while (handled != bench.depth) {
        bench.poll();
    }
    bench.drain();
}

void many_handlers(Bench& bench) {
    uint32_t handled = 0;
    bench.each([&](uint32_t context) { bench.own().set_handler(context, count_message, &handled); });
    bench.newest_first([&](uint32_t context) {
        bench.run(bench.rank(1).send({Rank{0}, 0, context}, bench.word(), Wrid{}));
    });
    while (handled != bench.depth) {
        bench.poll();
    }
    bench.each([&](uint32_t context) { bench.own().set_handler(context, nullptr, nullptr); });
    bench.drain();
}

void set_handler_over_messages(Bench& bench) {
    bench.send_messages(8);
    bench.each(
        [&](uint32_t turn) { bench.own().set_handler(0, turn % 2 == 0 ? count_message : nullptr, nullptr); });
}

void expose_and_revoke(Bench& bench) {
    std::deque<Region> regions;
    bench.each([&](uint32_t /*index*/) { regions.push_back(bench.own().expose(bench.word())); });
}

Status put(Bench& bench) {
    return bench.own().put(bench.key, 0, bench.word(), Wrid{});
}

template <typename Access>
std::function<void(Bench&)> accesses(Access access) {
    return [access](Bench& bench) {
        bench.each([&](uint32_t /*index*/) { bench.run(access(bench)); });
        bench.drain();
    };
}

void flush_behind_puts(Bench& bench, Rank rank) {
    bench.each([&](uint32_t /*index*/) { bench.run(put(bench)); });
    bench.each([&](uint32_t /*index*/) { bench.run(bench.own().flush(rank, Wrid{})); });
    bench.drain();
}

void flush_between_puts(Bench& bench) {
    bench.each([&](uint32_t index) {
        bench.run(put(bench));
        bench.run(bench.own().flush(index % 2 == 0 ? Rank{1} : kAllPeers, Wrid{}));
    });
    bench.drain();
}

// A report reads every record, so it is asked for equally often at both depths.
void look_inside(Bench& bench) {
    bench.post_receives();
    const Address address = bench.rank(1).address();
    bench.each([&](uint32_t /*index*/) {
        std::array<Completion, 1> none;
        require(bench.own().poll(none) + bench.own().wait(none, std::chrono::microseconds(1)) == 0);
        bench.own().blocked();
        bench.own().add_peer(address);
        require(bench.own().counter("peers").has_value());
    });
    for (const tl_report_kind kind : {TL_REPORT_COUNTERS, TL_REPORT_PENDING, TL_REPORT_LINKS}) {
        require(!bench.own().report(kind).empty());
    }
}

void close_with_pending(Bench& bench) {
    bench.post_receives();
    bench.each([&](uint32_t /*index*/) { bench.run(bench.own().get(bench.key, 0, bench.word(), Wrid{})); });
    bench.close(2);
    bench.close(0);
}

struct Case {
    const char* name;
    std::function<void(Bench&)> run;
};

std::vector<Case> all_cases() {
    return {
        {"send", send_to_posted},
        {"recv", [](Bench& bench) { receive_waiting(bench, 8, 0, Rank{1}); }},
        {"recv_any_source", [](Bench& bench) { receive_waiting(bench, 8, 0, kAnySource); }},
        {"recv_synchronous", [](Bench& bench) { receive_waiting(bench, 8, TL_SEND_SYNC, Rank{1}); }},
        {"recv_long", [](Bench& bench) { receive_waiting(bench, kLong, 0, Rank{1}); }},
        {"recv_inline", receive_inline},
        {"streams", streams},
        {"probe_claim", probe_and_claim},
        {"cancel", cancel},
        {"handle_short", [](Bench& bench) { handle(bench, 8); }},
        {"handle_long", [](Bench& bench) { handle(bench, kLong); }},
        {"many_handlers", many_handlers},
        {"set_handler", set_handler_over_messages},
        {"expose_revoke", expose_and_revoke},
        {"put", accesses(put)},
        {"put_notify", accesses([](Bench& bench) {
             return bench.own().put_notify(bench.key, 0, bench.word(), 0, 0, Wrid{});
         })},
        {"get", accesses([](Bench& bench) { return bench.own().get(bench.key, 0, bench.word(), Wrid{}); })},
        {"atomic",
         accesses([](Bench& bench) { return bench.own().fetch_add(bench.key, 0, 1, nullptr, Wrid{}); })},
        {"flush_same", [](Bench& bench) { flush_behind_puts(bench, Rank{1}); }},
        {"flush_other", [](Bench& bench) { flush_behind_puts(bench, Rank{2}); }},
        {"flush_all", [](Bench& bench) { flush_behind_puts(bench, kAllPeers); }},
        {"flush_between", flush_between_puts},
        {"poll_wait_report", look_inside},
        {"close", close_with_pending},
        {"lost_peers", [](Bench& bench) { require(tl::lose_peers_in_turn(bench.depth) == bench.depth); }},
    };
}

// In a process of its own, so that every run gets its memory from the kernel, whatever ran before.
double seconds_for(const Case& chosen, uint32_t depth) {
    std::array<int, 2> ends{};
    require(::pipe(ends.data()) == 0);
    double seconds = 0;
    const pid_t child = ::fork();
    if (child == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::alarm(kWatchdogSeconds);
        Bench bench(depth);
        const double start = thread_seconds();
        chosen.run(bench);
        seconds = thread_seconds() - start + bench.closing_seconds;
        ::_exit(::write(ends[1], &seconds, sizeof seconds) == sizeof seconds ? 0 : 1);
    }
    ::close(ends[1]);
    const bool answered = ::read(ends[0], &seconds, sizeof seconds) == sizeof seconds;
    ::close(ends[0]);
    ::waitpid(child, nullptr, 0);
    return answered ? seconds : INFINITY;
}

bool is_linear(const Case& chosen) {
    double few = INFINITY;
    double many = INFINITY;
    int runs = 0;
    do {
        few = std::min(few, seconds_for(chosen, kFew));
        many = std::min(many, seconds_for(chosen, kMany));
    } while (++runs < kRuns && std::isfinite(many));
    const bool linear = std::isfinite(few) && many / few <= kWorstRatio;
    std::printf("%-18s %10.2f %10.2f %7.1f%s\n", chosen.name, few * 1e3, many * 1e3, many / few,
                linear ? "" : "  FAILS");
    std::fflush(stdout);
    return linear;
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<Case> cases = all_cases();
    std::vector<Case> chosen = argc == 1 ? cases : std::vector<Case>();
    for (const std::string_view name : std::span(argv + 1, argv + argc)) {
        const auto found = std::ranges::find(cases, name, &Case::name);
        if (found == cases.end()) {
            std::fprintf(stderr, "linear_time: there is no case '%s'\n", name.data());
            return 2;
        }
        chosen.push_back(*found);
    }
    std::printf("%-18s %10s %10s %7s\n", "case (ms)", "10,000", "100,000", "ratio");
    std::fflush(stdout);
    return std::ranges::count_if(chosen, std::not_fn(is_linear)) == 0 ? 0 : 1;
}
