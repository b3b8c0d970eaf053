// usage: silent_peers [ROUNDS]
//
// Times 1,000 exchanges with a healthy peer, of every size class in turn: alone, and beside 1,000 stopped or
// dead peers on 16 nodes that have such messages queued. "At once" starts when the last of those is queued,
// so it includes finding out who is silent; "later" starts two seconds after that. Each figure is the median
// ratio to the time alone. The times are the software adapter's, and only their ratio means anything.
//
// It fails if a later ratio is above 2.
#include <algorithm>
#include <cstdio>

#include "tests/srq/silent_nodes.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;
using test::SilentNodes;

constexpr unsigned kExchanges = 1000;
constexpr double kMostRatio = 2;
constexpr std::chrono::seconds kTimeToSettle{2};

double time_exchanges(SilentNodes& job) {
    test::Data data(test::kEverySizeClass.back());
    const auto start = Clock::now();
    for (unsigned each = 0; each < kExchanges; ++each) {
        job.echo_in_place(std::span(data).first(test::kEverySizeClass[each % test::kEverySizeClass.size()]));
    }
    return Milliseconds(Clock::now() - start).count();
}

// At once, and later.
std::pair<double, double> time_beside(const test::Layout& layout, const SilentNodes::Plan& plan) {
    SilentNodes job(layout, plan);
    time_exchanges(job);
    job.silence_and_flood();
    const auto settled = Clock::now() + kTimeToSettle;
    const double at_once = time_exchanges(job);
    while (Clock::now() < settled) {
        job.hub().poll(std::chrono::milliseconds(10));
    }
    return {at_once, time_exchanges(job)};
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

bool run_case(const std::string& link, const std::string& budget, int signal, unsigned rounds) {
    const test::Layout layout = test::over(link).with("pinned_budget", budget);
    std::vector<double> alone;
    std::vector<double> at_once;
    std::vector<double> later;
    for (unsigned round = 0; round < rounds; ++round) {
        const auto base = time_beside(layout, {});
        const auto beside = time_beside(layout, {.nodes = 16, .ranks = 1000, .signal = signal, .warm = true});
        alone.push_back(base.second);
        at_once.push_back(beside.first / base.first);
        later.push_back(beside.second / base.second);
    }
    std::printf("%-4s %-7s %-8s %8.1f %8.2f %6.2f\n", link.c_str(), budget.c_str(),
                signal == SIGSTOP ? "stopped" : "dead", median(alone), median(at_once), median(later));
    std::fflush(stdout);
    return median(later) <= kMostRatio;
}

}  // namespace

int main(int argc, char** argv) try {
    const unsigned rounds = argc > 1 ? std::max(std::stoul(argv[1]), 1UL) : 3;
    bool holds = true;
    std::printf("link budget  peers    alone ms  at once  later\n");
    for (const char* link : {"xrc", "rc", "ud"}) {
        for (const char* budget : {"auto", "512K"}) {
            for (const int signal : {SIGSTOP, SIGKILL}) {
                holds = run_case(link, budget, signal, rounds) && holds;
            }
        }
    }
    return holds ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "silent_peers: %s\n", failure.what());
    return EXIT_FAILURE;
}
