// Puts and fetch-and-adds of 8 bytes on a neighbour's allocated region, timed as ucx_perftest times its own.
//
// usage: trunkline mpirun -n 2 --bind-to core shared_accesses ITERATIONS
//
// Each case prints "CASE NANOSECONDS": the mean time of one operation, after a warm-up.
#include <atomic>
#include <iostream>

#include "trunkline/trunkline.hpp"

namespace {

using namespace trunkline;

constexpr uint64_t kWarmUp = 10'000;

class Pair {
public:
    Pair() {
        if (endpoint_.job_size() != 2) {
            throw std::runtime_error("it needs two ranks");
        }
        Endpoint::Buffer memory;
        std::tie(region_, memory) = endpoint_.allocate(sizeof(uint64_t));
        word_ = reinterpret_cast<uint64_t*>(memory.data());
        meet();
    }

    bool is_first() const { return endpoint_.rank() == Rank{0}; }

    // A barrier, which also exchanges the keys.
    void meet() {
        const Envelope other{Rank{is_first() ? 1U : 0U}};
        require(!failed(endpoint_.recv(other, std::as_writable_bytes(std::span(&key_, 1)), Wrid{})));
        require(!failed(endpoint_.send(other, std::as_bytes(std::span(&region_.key(), 1)), Wrid{})));
        for (int pending = 2; pending != 0; --pending) {
            Completion done;
            require(endpoint_.wait({&done, 1}) == 1 && done.status == Status::ok);
        }
    }

    void put(uint64_t value) {
        require(endpoint_.put(key_, 0, std::as_bytes(std::span(&value, 1)), Wrid{}) == Status::done);
    }

    void await(uint64_t value) const {
        while (std::atomic_ref(*word_).load(std::memory_order_acquire) != value) {
        }
    }

    void add_one_to(uint64_t expected) {
        uint64_t previous = 0;
        require(endpoint_.fetch_add(key_, 0, 1, &previous, Wrid{}) == Status::done && previous == expected);
    }

private:
    void require(bool holds) const {
        if (!holds) [[unlikely]] {
            throw std::runtime_error("an operation failed, or needed the region's owner: " +
                                     endpoint_.last_error());
        }
    }

    Endpoint endpoint_ = Endpoint::join({.access_may_finish = true});
    Region region_;
    uint64_t* word_ = nullptr;
    Key key_{};
};

uint64_t ticks() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
#endif
}

// `step` gets the numbers from 1. ucx_perftest reads the cycle counter after each, which can take as long as
// the operation, so this does too.
template <typename Step>
void time(Pair& pair, const char* name, uint64_t iterations, int operations, Step step) {
    for (uint64_t number = 1; number <= kWarmUp; ++number) {
        step(number);
    }
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t number = kWarmUp + 1; number <= kWarmUp + iterations; ++number) {
        step(number);
        [[maybe_unused]] const volatile uint64_t stamp = ticks();
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    if (pair.is_first()) {
        std::cout << name << ' ' << taken.count() / static_cast<double>(iterations * operations) << '\n';
    }
    pair.meet();
}

void run(uint64_t iterations) {
    Pair pair;
    const bool is_first = pair.is_first();
    time(pair, "fetch-add", iterations, 1, [&](uint64_t number) {
        if (is_first) {
            pair.add_one_to(number - 1);
        }
    });
    time(pair, "put-latency", iterations, 2, [&](uint64_t number) {
        if (!is_first) {
            pair.await(number);
        }
        pair.put(number);
        if (is_first) {
            pair.await(number);
        }
    });
    time(pair, "put-stream", iterations, 1, [&](uint64_t number) {
        if (is_first) {
            pair.put(number);
        }
    });
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc != 2) {
            throw std::runtime_error("usage: shared_accesses ITERATIONS");
        }
        run(std::stoull(argv[1]));
    } catch (const std::exception& error) {
        std::cerr << "shared_accesses: " << error.what() << '\n';
        return 1;
    }
}
