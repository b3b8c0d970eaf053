// The native API between endpoints of one process. On the software adapter, the times of the xrc cases
// include its work and are no network's; their counts per message hold for any device.
#include <benchmark/benchmark.h>

#include <thread>

#include "trunkline/trunkline.hpp"

namespace {

using namespace trunkline;
using Job = std::vector<Endpoint>;

constexpr size_t kWindow = 64;
constexpr uint32_t kLastTag = 1;

Job make_job(uint32_t ranks, const char* link) {
    Job job;
    for (uint32_t rank = 0; rank < ranks; ++rank) {
        job.push_back(Endpoint::create(Rank{rank}, ranks, {.settings = {{"links", link}}}));
        job.front().add_peer(job.back().address());
        job.back().add_peer(job.front().address());
    }
    return job;
}

// Waits for `count` completions, and returns the last one's tag.
uint32_t finish(Endpoint& endpoint, size_t count) {
    std::array<Completion, kWindow> batch;
    uint32_t tag = 0;
    while (count > 0) {
        for (const Completion& each : std::span(batch.data(), endpoint.wait({batch.data(), count}))) {
            if (each.status != Status::ok) {
                throw Error(each.status, endpoint.last_error());
            }
            tag = each.tag;
            --count;
        }
    }
    return tag;
}

// Returns whether a completion will follow.
bool accepted(const Endpoint& endpoint, Status status) {
    if (failed(status)) {
        throw Error(status, endpoint.last_error());
    }
    return status == Status::ok;
}

// Each moves `count` messages, which divide the buffer between them.
void send(Endpoint& from, Rank to, std::span<std::byte> buffer, size_t count, uint32_t tag = 0) {
    const size_t size = buffer.size() / count;
    size_t open = 0;
    for (size_t index = 0; index < count; ++index) {
        const Status status =
            from.send({to, tag}, buffer.subspan(index * size, size), Wrid{}, TL_SEND_MAY_FINISH);
        open += accepted(from, status) ? 1 : 0;
    }
    finish(from, open);
}

uint32_t receive(Endpoint& at, std::span<std::byte> buffer, size_t count) {
    const size_t size = buffer.size() / count;
    for (size_t index = 0; index < count; ++index) {
        accepted(at, at.recv({kAnySource, kAnyTag}, buffer.subspan(index * size, size), Wrid{}));
    }
    return finish(at, count);
}

// Rank 0 sends `window` messages, and rank 1 answers with one of `reply` bytes.
void converse(benchmark::State& state, Job& job, size_t window, size_t reply) {
    const auto size = static_cast<size_t>(state.range(0));
    const std::jthread answerer([&] {
        std::vector<std::byte> in(window * size);
        std::vector<std::byte> out(reply);
        while (receive(job[1], in, window) != kLastTag) {
            send(job[1], Rank{0}, out, 1);
        }
    });
    std::vector<std::byte> out(window * size);
    std::vector<std::byte> in(reply);
    for ([[maybe_unused]] auto iteration : state) {
        send(job[0], Rank{1}, out, window);
        receive(job[0], in, 1);
    }
    send(job[0], Rank{1}, out, window, kLastTag);
    state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(out.size() + reply));
}

void shm_round_trip(benchmark::State& state) {
    Job job = make_job(2, "shm");
    converse(state, job, 1, static_cast<size_t>(state.range(0)));
}

void shm_stream(benchmark::State& state) {
    Job job = make_job(2, "shm");
    converse(state, job, kWindow, 0);
    state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(kWindow));
}

BENCHMARK(shm_round_trip)->ArgName("bytes")->RangeMultiplier(32)->Range(8, 1 << 24)->UseRealTime();
BENCHMARK(shm_stream)->ArgName("bytes")->RangeMultiplier(32)->Range(8, 1 << 20)->UseRealTime();

// After every peer has been busy.
void idle_poll(benchmark::State& state, const char* link) try {
    Job job = make_job(static_cast<uint32_t>(state.range(0)) + 1, link);
    std::array<std::byte, kWindow> buffer{};
    for (Endpoint& peer : std::span(job).subspan(1)) {
        send(peer, Rank{0}, buffer, kWindow);
        receive(job[0], buffer, kWindow);
    }
    Completion none;
    // The timers that the traffic has started run out first.
    const auto settled = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (std::chrono::steady_clock::now() < settled) {
        job[0].poll({&none, 1});
    }
    for ([[maybe_unused]] auto iteration : state) {
        benchmark::DoNotOptimize(job[0].poll({&none, 1}));
    }
} catch (const Error& error) {
    state.SkipWithError(error.what());
}

BENCHMARK_CAPTURE(idle_poll, shm, "shm")->ArgName("peers")->Arg(2)->Arg(16)->Arg(64);
BENCHMARK_CAPTURE(idle_poll, xrc, "xrc")
    ->ArgName("peers")
    ->Arg(2)
    ->Arg(64)
    ->Arg(2048)
    ->Iterations(100'000'000);

// Bursts of 8-byte messages over xrc. Only the sender's part is timed, or only the receiver's.
void bursts(benchmark::State& state, bool times_sender) try {
    const auto burst = static_cast<size_t>(state.range(0));
    Job job = make_job(2, "xrc");
    std::vector<std::byte> buffer(burst * sizeof(uint64_t));
    for ([[maybe_unused]] auto iteration : state) {
        const auto start = std::chrono::steady_clock::now();
        send(job[0], Rank{1}, buffer, burst);
        job[0].poll({});
        const auto sent = std::chrono::steady_clock::now();
        receive(job[1], buffer, burst);
        const auto time = times_sender ? sent - start : std::chrono::steady_clock::now() - sent;
        state.SetIterationTime(std::chrono::duration<double>(time).count());
    }
    const int64_t messages = state.iterations() * state.range(0);
    state.SetItemsProcessed(messages);
    for (const char* key : {"work_requests", "send_completions"}) {
        state.counters[key] =
            static_cast<double>(job[0].counter(key).value()) / static_cast<double>(messages);
    }
} catch (const Error& error) {
    state.SkipWithError(error.what());
}

void shared_send_queue(benchmark::State& state) {
    bursts(state, true);
}

void receive_and_refill_pool(benchmark::State& state) {
    bursts(state, false);
}

BENCHMARK(shared_send_queue)->ArgName("burst")->Arg(1)->Arg(16)->Iterations(20'000)->UseManualTime();
BENCHMARK(receive_and_refill_pool)->ArgName("burst")->Arg(1)->Arg(16)->Iterations(20'000)->UseManualTime();

}  // namespace
