#include "tests/support/processes.hpp"

#include <softdev/control.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <deque>

#include "tests/support/child_process.hpp"

namespace test {

struct Noticeboard {
    struct Entry {
        std::atomic<pid_t> pid;
        std::atomic<bool> doomed;
        std::atomic<bool> stopped;
        size_t address_length;
        std::array<std::byte, TL_ADDRESS_MAX> address;
    };

    std::array<Entry, 64> ranks;
    std::array<std::atomic<uint64_t>, 16> flags;
    std::atomic<uint64_t> arrivals;
};

namespace {

int run_rank(const Layout& layout, uint32_t rank, Noticeboard& board,
             const std::function<void(Process&)>& body) {
    try {
        if (layout.before_start) {
            layout.before_start();
        }
        Process process(layout, rank, board);
        try {
            body(process);
        } catch (const std::exception& error) {
            ADD_FAILURE() << "rank " << rank << ": " << error.what();
        }
        // Closing could wait for ranks that wait for this one.
        if (testing::Test::HasFailure()) {
            std::fflush(nullptr);
            ::_exit(1);
        }
    } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << " did not start: " << error.what();
    }
    return testing::Test::HasFailure() ? 1 : 0;
}

// Returns false once the rank has ended, and fails the test if it ended badly.
bool still_runs(uint32_t rank, ChildProcess& child, Noticeboard::Entry& entry) {
    const ChildProcess::Event event = child.poll();
    if (event == ChildProcess::Event::stopped) {
        entry.stopped = true;
    }
    if (event != ChildProcess::Event::ended) {
        return true;
    }
    const int status = child.wait_status();
    const bool was_killed = entry.doomed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    EXPECT_TRUE(status == 0 || was_killed) << "rank " << rank << " ended with wait status " << status;
    return false;
}

}  // namespace

Process::Process(const Layout& layout, uint32_t rank, Noticeboard& board)
    : rank_(rank), size_(layout.ranks), board_(board) {
    // The service thread, too, may open a device.
    EXPECT_EQ(softdev_set_host(layout.host_of(rank).c_str()), 0) << softdev_last_error();
    member_ = std::make_unique<Member>(layout, rank, [&board](Rank peer) {
        const Noticeboard::Entry& entry = board.ranks.at(number(peer));
        return Address(entry.address.begin(), entry.address.begin() + entry.address_length);
    });
    const Address address = member_->endpoint().address();
    std::ranges::copy(address, board.ranks[rank].address.begin());
    board.ranks[rank].address_length = address.size();
    board.ranks[rank].pid = ::getpid();
    barrier();
}

void Process::barrier() {
    ++board_.arrivals;
    ++barriers_;
    sleep_until([&] { return board_.arrivals >= barriers_ * size_; });
}

void Process::await(unsigned flag, uint64_t at_least) const {
    sleep_until([&] { return count_of(flag) >= at_least; });
}

Key Process::key_of(uint32_t owner, Key own) {
    const auto bytes = std::as_writable_bytes(std::span(&own, 1));
    if (rank_ != owner) {
        member_->finish(member_->recv(owner, 0, bytes));
        return own;
    }
    for (uint32_t rank = 0; rank < size_; ++rank) {
        if (rank != owner) {
            member_->finish(member_->send(rank, 0, bytes));
        }
    }
    return own;
}

void Process::raise(unsigned flag) {
    ++board_.flags.at(flag);
}

uint64_t Process::count_of(unsigned flag) const {
    return board_.flags.at(flag);
}

void Process::signal(uint32_t rank, int number) {
    Noticeboard::Entry& entry = board_.ranks.at(rank);
    entry.doomed = entry.doomed || number == SIGKILL;
    entry.stopped = entry.stopped && number != SIGCONT;
    ::kill(entry.pid, number);
    sleep_until([&] { return number != SIGSTOP || entry.stopped; });
}

void run_processes(const Layout& layout, const std::function<void(Process&)>& body,
                   std::chrono::seconds watchdog) {
    ASSERT_EQ(softdev_attach(), 0) << softdev_last_error();
    const Shared<Noticeboard> board;
    ASSERT_LE(layout.ranks, board->ranks.size());
    std::deque<ChildProcess> children;
    std::vector<uint32_t> running;
    for (uint32_t rank = 0; rank < layout.ranks && !testing::Test::HasFailure(); ++rank) {
        children.emplace_back([&] { return run_rank(layout, rank, *board, body); }, watchdog);
        running.push_back(rank);
    }
    sleep_until([&] {
        std::erase_if(running,
                      [&](uint32_t rank) { return !still_runs(rank, children[rank], board->ranks[rank]); });
        return running.empty() || testing::Test::HasFailure() || children.back().is_overdue();
    });
    EXPECT_TRUE(running.empty() || testing::Test::HasFailure())
        << "the watchdog found these ranks still running: " << testing::PrintToString(running);
}

}  // namespace test
