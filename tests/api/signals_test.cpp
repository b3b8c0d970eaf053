// Waits and signals, with a handler that only sets a flag.
#include <csignal>
#include <thread>

#include "tests/support/processes.hpp"

namespace test {
namespace {

std::atomic<int> signals_seen = 0;

Endpoint alone(bool interruptible) {
    struct sigaction action {};
    action.sa_handler = [](int) { ++signals_seen; };
    action.sa_flags = SA_RESTART;
    ::sigaction(SIGUSR1, &action, nullptr);
    return Endpoint::create(Rank{0}, 1, {.settings = {{"links", "shm"}}, .interruptible = interruptible});
}

void in_a_process(const std::function<void()>& body) {
    run_processes(
        over("shm", 1), [&](Process& /*process*/) { body(); }, std::chrono::seconds(30));
}

TEST(Signals, AnInterruptibleWaitReturnsWheneverAndWhereverTheHandlerRuns) {
    in_a_process([] {
        using namespace std::chrono_literals;
        Endpoint endpoint = alone(true);
        const pthread_t waiter = ::pthread_self();
        for (const auto delay : {0us, 100us, 20'000us}) {
            for (const bool to_waiter : {true, false}) {
                signals_seen = 0;
                const std::jthread sender([=] {
                    std::this_thread::sleep_for(delay);
                    ::pthread_kill(to_waiter ? waiter : ::pthread_self(), SIGUSR1);
                });
                do {
                    std::array<Completion, 1> none;
                    ASSERT_EQ(endpoint.wait(none), 0U);
                } while (signals_seen == 0);
            }
        }
    });
}

TEST(Signals, AnyOtherWaitGoesOn) {
    in_a_process([] {
        constexpr std::chrono::milliseconds kTimeout{200};
        Endpoint endpoint = alone(false);
        const std::jthread sender([waiter = ::pthread_self()](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                ::pthread_kill(waiter, SIGUSR1);
                std::this_thread::sleep_for(std::chrono::milliseconds(5));
            }
        });
        std::array<Completion, 1> none;
        const auto start = std::chrono::steady_clock::now();
        EXPECT_EQ(endpoint.wait(none, kTimeout), 0U);
        EXPECT_GE(std::chrono::steady_clock::now() - start, kTimeout);
    });
}

}  // namespace
}  // namespace test
