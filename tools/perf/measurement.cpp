#include "tools/perf/measurement.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "core/base/types.hpp"
#include "tools/text.hpp"

namespace trunkline::tools::perf {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

// The window shrinks so that a rank has at most this much in flight, but it never falls below one.
constexpr uint64_t kMostInFlight = 64 * tl::kMiB;
constexpr uint64_t kLargestBuffer = uint64_t{4} << 30;

// Unless told otherwise, a size gets the iterations that reach the first of these.
constexpr uint64_t kBytesPerSize = 512 * tl::kMiB;
constexpr uint64_t kOperationsPerSize = 200'000;
constexpr uint64_t kMostDefaultIterations = 10'000;
constexpr uint64_t kFewestDefaultIterations = 10;

constexpr uint64_t kIterationsPerWarmUp = 10;
constexpr double kMegabyte = 1e6;

// Sizes and counts for one row, which every rank works out alike.
struct Load {
    uint64_t size;
    uint64_t window = 1;
    uint64_t iterations;
    uint64_t buffer_length;

    Load(const Plan& plan, uint64_t message_size, uint32_t job_size) : size(message_size) {
        const Mode& mode = all_modes()[plan.mode];
        const uint64_t peers = mode.peers_of_busiest(job_size);
        const uint64_t bytes_per_slot = std::max<uint64_t>(size, 1) * peers;
        if (mode.figure == Figure::throughput) {
            window = std::clamp<uint64_t>(kMostInFlight / bytes_per_slot, 1, plan.window);
        }
        const uint64_t enough =
            std::min({kBytesPerSize / (bytes_per_slot * window), kOperationsPerSize / (peers * window),
                      kMostDefaultIterations, mode.most_default_iterations});
        iterations = plan.iterations != 0 ? plan.iterations : std::max(enough, kFewestDefaultIterations);
        buffer_length = plan.check != 0 ? bytes_per_slot * window : size;
    }
};

// A client's plan comes from another process, perhaps of another version.
bool makes_sense(const Plan& plan) {
    return plan.mode < all_modes().size() && plan.window >= 1 && plan.window <= kLargestWindow &&
           plan.iterations <= kMostIterations && plan.size_count <= plan.sizes.size() &&
           std::ranges::max(plan.sizes) <= kLargestSize;
}

// Down a binary tree, so that rank 0 does not contact everyone before the measurement.
Plan share(Participant& member, Plan plan) {
    const uint32_t rank = member.rank();
    if (rank != 0) {
        plan = member.hear<Plan>((rank - 1) / 2);
    }
    if (!makes_sense(plan)) {
        throw std::runtime_error("rank 0's options make no sense; it may run another version");
    }
    for (const uint32_t child : {2 * rank + 1, 2 * rank + 2}) {
        if (child < member.job_size()) {
            member.tell(child, plan);
        }
    }
    return plan;
}

Times summarize(std::vector<Clock::duration> samples, double scale) {
    std::ranges::sort(samples);
    const auto count = static_cast<double>(samples.size());
    const auto microseconds = [=](Clock::duration time) { return Microseconds(time).count() * scale; };
    // The nearest rank: the least sample that this share of them does not exceed.
    const auto at = [&](double share) {
        return microseconds(samples[static_cast<size_t>(std::ceil(share * count)) - 1]);
    };
    return {.least = microseconds(samples.front()),
            .median = at(0.5),
            .mean = microseconds(std::accumulate(samples.begin(), samples.end(), Clock::duration{})) / count,
            .p99 = at(0.99),
            .p999 = at(0.999),
            .most = microseconds(samples.back())};
}

std::vector<Clock::duration> iterate(Bench& bench, const Mode& mode, uint64_t count) {
    const bool takes_part = mode.shape != Shape::pair || partner_of(bench.member);
    std::vector<Clock::duration> samples(bench.rank() == 0 ? count : 0);
    Clock::time_point previous = Clock::now();
    for (uint64_t index = 0; takes_part && index < count; ++index, ++bench.iteration) {
        mode.iterate(bench);
        if (!samples.empty()) {
            const Clock::time_point now = Clock::now();
            samples[index] = bench.timed_part.value_or(now - previous);
            previous = now;
        }
    }
    return samples;
}

std::optional<Row> measure_size(Bench& bench, const Mode& mode, const Load& load) {
    Participant& member = bench.member;
    bench.size = load.size;
    bench.window = load.window;
    iterate(bench, mode, load.iterations / kIterationsPerWarmUp + 1);
    member.barrier();

    const std::vector<uint64_t> operations_before = operations_by_link(member.endpoint());
    std::vector<Clock::duration> samples = iterate(bench, mode, load.iterations);
    const Clock::time_point end = Clock::now();
    const std::vector<uint64_t> operations_after = operations_by_link(member.endpoint());
    member.barrier();
    if (member.rank() != 0) {
        return std::nullopt;
    }

    // Rank 0 sees only its own pair, so there the clock runs on until the slowest pair has finished.
    Clock::duration elapsed = std::accumulate(samples.begin(), samples.end(), Clock::duration{});
    if (mode.shape == Shape::halves) {
        elapsed += Clock::now() - end;
    }
    const double scale = mode.figure == Figure::half_round_trip ? 0.5 : 1;
    const double rate = static_cast<double>(mode.windows_in_job(member.job_size())) *
                        static_cast<double>(load.window * load.iterations) /
                        (std::chrono::duration<double>(elapsed).count() * scale);
    return Row{
        .size = load.size,
        .window = load.window,
        .iterations = load.iterations,
        .route = bench.route.value_or(route_between(member.endpoint(), operations_before, operations_after)),
        .times = summarize(std::move(samples), scale),
        .operations_a_second = rate,
        .megabytes_a_second = rate * static_cast<double>(load.size) / kMegabyte};
}

}  // namespace

void measure(Participant& member, const Meeting& meeting, Plan plan,
             const std::function<void(const Row&)>& report) {
    plan = share(member, plan);
    const Mode& mode = all_modes()[plan.mode];
    std::vector<Load> loads;
    uint64_t buffer_length = sizeof(uint64_t);
    for (const uint64_t size : std::span(plan.sizes).first(plan.size_count)) {
        buffer_length =
            std::max(buffer_length, loads.emplace_back(plan, size, member.job_size()).buffer_length);
    }
    if (buffer_length > kLargestBuffer) {
        throw SharedFailure(fmt::format("checking these sizes needs buffers of {}, and the limit is {}",
                                        rounded_size(buffer_length), rounded_size(kLargestBuffer)));
    }

    const std::optional<uint32_t> partner = partner_of(member);
    const size_t own_length = mode.shape == Shape::pair && !partner ? 0 : buffer_length;
    Bench bench{.member = member,
                .meeting = meeting,
                .check = plan.check != 0,
                .outgoing = member.allocate(own_length),
                .incoming = member.allocate(own_length)};
    Region region;
    if (mode.exposes_memory && partner) {
        region = member.endpoint().expose(bench.incoming);
        member.tell(*partner, region.key());
        bench.key = member.hear<Key>(*partner);
    }
    for (const Load& load : loads) {
        if (const std::optional<Row> row = measure_size(bench, mode, load)) {
            report(*row);
        }
    }
}

}  // namespace trunkline::tools::perf
