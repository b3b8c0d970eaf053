// The thread-safe endpoint.
#include <atomic>
#include <set>
#include <thread>

#include "tests/support/job.hpp"

namespace test {
namespace {

using Threads = OverEachLink;
RUN_OVER_EACH_LINK(Threads);

// A WRID is the address of a flag, which whichever thread gets the completion sets.
void wait_for(Endpoint& endpoint, const std::atomic<bool>& done) {
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
    std::array<Completion, 4> batch;
    while (!done) {
        ASSERT_LT(std::chrono::steady_clock::now(), deadline) << endpoint.report(TL_REPORT_PENDING);
        for (const Completion& each :
             std::span(batch).first(endpoint.wait(batch, std::chrono::milliseconds(1)))) {
            EXPECT_EQ(each.status, Status::ok);
            *reinterpret_cast<std::atomic<bool>*>(each.wrid) = true;
        }
    }
}

Wrid wrid_of(std::atomic<bool>& done) {
    return Wrid{reinterpret_cast<uintptr_t>(&done)};
}

TEST_P(Threads, EachOfEightThreadsKeepsItsOrder) {
    constexpr uint32_t kThreads = 8;
    constexpr uint32_t kMessages = 200;
    Layout layout = over(GetParam());
    layout.thread_safe = true;
    Job job(layout);
    const auto size_of = [](uint32_t index) { return index % 50 == 49 ? 100'000 : 8 + index; };
    std::vector<std::jthread> threads;
    for (uint32_t tag = 0; tag < kThreads; ++tag) {
        threads.emplace_back([&, tag] {
            for (uint32_t index = 0; index < kMessages; ++index) {
                const Data data = pattern(size_of(index), tag * kMessages + index);
                std::atomic<bool> done = false;
                ASSERT_EQ(job[0]->send({Rank{1}, tag}, data, wrid_of(done)), Status::ok);
                wait_for(job[0].endpoint(), done);
            }
        });
        threads.emplace_back([&, tag] {
            for (uint32_t index = 0; index < kMessages; ++index) {
                Data buffer(size_of(index));
                std::atomic<bool> done = false;
                ASSERT_EQ(job[1]->recv({Rank{0}, tag}, buffer, wrid_of(done)), Status::ok);
                wait_for(job[1].endpoint(), done);
                ASSERT_TRUE(has_pattern(buffer, tag * kMessages + index));
            }
        });
    }
}

TEST_P(Threads, EightThreadsAddToOneWord) {
    constexpr size_t kThreads = 8;
    constexpr size_t kAdds = 50;
    Layout layout = over(GetParam());
    layout.thread_safe = true;
    Job job(layout);
    uint64_t word = 0;
    const Region region = job[1]->expose(std::as_writable_bytes(std::span(&word, 1)));
    job.exchange(0, 1);
    std::vector<uint64_t> fetched(kThreads * kAdds);
    std::vector<std::jthread> threads;
    for (size_t thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([&, thread] {
            Endpoint& endpoint = job[thread % 2].endpoint();
            for (uint64_t& previous : std::span(fetched).subspan(thread * kAdds, kAdds)) {
                std::atomic<bool> done = false;
                ASSERT_EQ(endpoint.fetch_add(region.key(), 0, 1, &previous, wrid_of(done)), Status::ok);
                wait_for(endpoint, done);
            }
        });
    }
    threads.clear();
    EXPECT_EQ(std::set(fetched.begin(), fetched.end()).size(), fetched.size());
    EXPECT_EQ(std::atomic_ref(word).load(), fetched.size());
}

TEST_P(Threads, AnotherThreadsCallWakesASleeper) {
    Layout layout = over(GetParam(), 1);
    layout.thread_safe = true;
    Job job(layout);
    ASSERT_EQ(job[0]->recv({kAnySource}, {}, Wrid{1}), Status::ok);
    const std::jthread canceller([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        EXPECT_EQ(job[0]->cancel(Wrid{1}), Status::ok);
    });
    EXPECT_EQ(job[0].finish(Wrid{1}).status, Status::cancelled);
}

TEST_P(Threads, TheCallerAndTheServiceThreadHandOverThousandsOfTimes) {
    Job job(over(GetParam()).with("service_delay", "20us"));
    for (uint32_t round = 0; round < 1000; ++round) {
        const Data data = pattern(round % 16 == 0 ? 50'000 : 16, round);
        const Wrid send = job[0].send(1, 0, data);
        std::this_thread::sleep_for(std::chrono::microseconds(round % 200));
        job[1].recv_pattern(0, 0, data.size(), round);
        ASSERT_EQ(job[0].finish(send).status, Status::ok);
    }
    EXPECT_GT(job[0].counter("service_takeovers") + job[1].counter("service_takeovers"), 0U);
}

}  // namespace
}  // namespace test
