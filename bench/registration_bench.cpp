// The registration cache. A hit makes no call to the device, so its cost is the same on any.
#include <benchmark/benchmark.h>

#include "os/mapping.hpp"
#include "verbs/registrations.hpp"

namespace tl::verbs {
namespace {

void registration_cache_hit(benchmark::State& state) try {
    constexpr size_t kChunk = 4 * kKiB;
    const Settings settings = parse_settings();
    const Log log(LogLevel::none, "bench", Rank{0});
    Counters counters;
    const auto port = Port::open(settings, log);
    const auto cached = static_cast<size_t>(state.range(0));
    const os::Mapping memory = os::Mapping::anonymous(cached * kChunk);
    Registrations registrations(*port, settings, 2 * memory.size(), counters, log);
    const auto use = [&](size_t chunk) {
        const auto found = registrations.acquire({memory.data() + chunk * kChunk, kChunk}, MemoryUse::source);
        registrations.release(found.value().handle);
    };
    for (size_t chunk = 0; chunk < cached; ++chunk) {
        use(chunk);
    }
    const uint64_t before = counters.registrations;
    size_t next = 0;
    for ([[maybe_unused]] auto iteration : state) {
        use(next++ % cached);
    }
    state.counters["misses"] = static_cast<double>(counters.registrations - before);
} catch (const std::exception& error) {
    state.SkipWithError(error.what());
}

BENCHMARK(registration_cache_hit)->ArgName("cached")->Arg(1)->Arg(32)->Arg(512);

}  // namespace
}  // namespace tl::verbs
