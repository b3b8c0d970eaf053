// A job of forked processes, one for each rank. A failed expectation or an exception in any of them fails
// the test, a watchdog ends a hang, and no process outlives the call.
#pragma once

#include <sys/types.h>

#include "tests/support/member.hpp"

namespace test {

struct Noticeboard;

// One rank's view. The barrier and the flags go through shared memory, not through the library.
class Process {
public:
    Process(const Layout& layout, uint32_t rank, Noticeboard& board);

    uint32_t rank() const { return rank_; }
    uint32_t size() const { return size_; }
    Member& member() { return *member_; }
    Member* operator->() { return member_.get(); }
    void close() { member_.reset(); }

    // These sleep without polling, as a rank that computes would.
    void barrier();
    void await(unsigned flag, uint64_t at_least = 1) const;

    // Every rank calls it, and gets the key that `owner` gave. It travels as a message with tag 0.
    Key key_of(uint32_t owner, Key own = {});

    // There are 16 flags, which count up from 0.
    void raise(unsigned flag);
    uint64_t count_of(unsigned flag) const;

    // Sends a signal to a rank. After SIGSTOP it returns once the rank has stopped; after SIGKILL that
    // rank's death is no failure.
    void signal(uint32_t rank, int number);

private:
    uint32_t rank_;
    uint32_t size_;
    uint64_t barriers_ = 0;
    Noticeboard& board_;
    std::unique_ptr<Member> member_;
};

// Every rank has its endpoint before any body starts. There are at most 64 ranks.
void run_processes(const Layout& layout, const std::function<void(Process&)>& body,
                   std::chrono::seconds watchdog = 2 * kTimeLimit);

}  // namespace test
