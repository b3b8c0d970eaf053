// A hub in this process, one healthy peer, and whole nodes that are stopped or killed with messages of every
// size class queued for each of their ranks. Each node is one process, to save memory.
#pragma once

#include <atomic>
#include <csignal>
#include <deque>

#include "tests/support/child_process.hpp"
#include "tests/support/member.hpp"

namespace test {

// The three classes of frames, an eager buffer's, and a rendezvous.
inline constexpr std::array<size_t, 5> kEverySizeClass{8, 2000, 8000, 20000, 100000};

class SilentNodes {
public:
    struct Plan {
        uint32_t nodes = 0;
        uint32_t ranks = 0;  // on all of them together
        int signal = SIGSTOP;
        bool warm = false;  // they have had connections and credit
    };

    // The layout's settings are the hub's.
    SilentNodes(const Layout& layout, const Plan& plan);

    Member& hub() { return *hub_; }

    void silence_and_flood();

    // A checked message to the healthy peer, and its echo.
    void exchange(size_t length);

    // The same, unchecked, for a benchmark.
    void echo_in_place(std::span<std::byte> data);

    // The stopped ranks run again, and each checks its messages.
    void resume_and_check();

private:
    static constexpr uint32_t kHealthy = 1;
    static constexpr uint32_t kFirstSilent = 2;
    static constexpr uint32_t kMostRanks = 1024;

    struct Board {
        std::array<std::array<std::byte, TL_ADDRESS_MAX>, kMostRanks> addresses;
        std::array<std::atomic<size_t>, kMostRanks> lengths;
        std::atomic<uint32_t> ready;
        std::atomic<bool> resumed;
    };

    void join(std::optional<Member>& member, Layout layout, uint32_t rank);
    int echo(const Layout& layout);
    int run_node(Layout layout, uint32_t node);
    void warm_up();

    Plan plan_;
    Shared<Board> board_;
    std::vector<Data> flood_;
    std::vector<Wrid> sends_;
    std::optional<Member> hub_;  // closes after the others have been killed
    std::optional<ChildProcess> healthy_;
    std::deque<ChildProcess> nodes_;
    uint64_t exchanges_ = 0;
};

}  // namespace test
