// Rank 0 of two gets 8 MiB from rank 1 a few times, checks the data, and prints the mean time in seconds.
#include <cstdio>
#include <cstring>
#include <numeric>

#include "trunkline/trunkline.hpp"

namespace {

using namespace trunkline;

constexpr size_t kWords = (size_t{8} << 20) / sizeof(uint64_t);
constexpr int kRounds = 3;
constexpr Wrid kWrid{1};

void finish(Endpoint& endpoint, Status started) {
    std::array<Completion, 1> completion;
    if (failed(started) || endpoint.wait(completion) != 1 || failed(completion[0].status)) {
        throw std::runtime_error(endpoint.last_error());
    }
}

void run() {
    Endpoint endpoint = Endpoint::join();
    std::vector<uint64_t> expected(kWords);
    std::iota(expected.begin(), expected.end(), 1);
    if (endpoint.rank() == Rank{1}) {
        const Region region = endpoint.expose(std::as_writable_bytes(std::span(expected)));
        finish(endpoint, endpoint.send({Rank{0}, 0}, std::as_bytes(std::span(&region.key(), 1)), kWrid));
        finish(endpoint, endpoint.recv({Rank{0}, 0}, {}, kWrid));
        return;
    }
    Key key{};
    finish(endpoint, endpoint.recv({Rank{1}, 0}, std::as_writable_bytes(std::span(&key, 1)), kWrid));
    std::vector<uint64_t> got(kWords);
    const auto buffer = std::as_writable_bytes(std::span(got));
    std::chrono::duration<double> total{};
    for (int round = 0; round < kRounds; ++round) {
        std::memset(buffer.data(), 0, buffer.size());
        const auto start = std::chrono::steady_clock::now();
        finish(endpoint, endpoint.get(key, 0, buffer, kWrid));
        total += std::chrono::steady_clock::now() - start;
        if (got != expected) {
            throw std::runtime_error("the get brought wrong data");
        }
    }
    finish(endpoint, endpoint.send({Rank{1}, 0}, {}, kWrid, TL_SEND_SYNC));
    std::printf("%.2f\n", total.count() / kRounds);
}

}  // namespace

int main() {
    try {
        run();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
