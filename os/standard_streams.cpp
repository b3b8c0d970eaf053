#include "os/standard_streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

namespace tl::os {
namespace {

constexpr int kStreams = STDERR_FILENO + 1;

// Descriptor numbers belong to the process, so this state does too.
std::atomic<pid_t> locked_by = 0;
unsigned guards = 0;
std::array<bool, kStreams> stood_in_for{};

// It holds a process id, so that a child forked while another thread had it finds it free.
class StreamsLock {
public:
    StreamsLock() noexcept {
        const pid_t own = ::getpid();
        while (locked_by.exchange(own, std::memory_order_acquire) == own) {
            ::sched_yield();
        }
    }
    StreamsLock(const StreamsLock&) = delete;
    StreamsLock& operator=(const StreamsLock&) = delete;
    ~StreamsLock() {
        locked_by.store(0, std::memory_order_release);
        errno = error_;
    }

private:
    int error_ = errno;
};

bool all_streams_open() noexcept {
    std::array<pollfd, kStreams> streams{
        {{.fd = STDIN_FILENO}, {.fd = STDOUT_FILENO}, {.fd = STDERR_FILENO}}};
    return ::poll(streams.data(), streams.size(), 0) >= 0 &&
           std::ranges::none_of(streams, [](const pollfd& each) { return (each.revents & POLLNVAL) != 0; });
}

// The program may have put a file of its own there meanwhile, with dup2.
bool is_stand_in(int number) noexcept {
    const int flags = ::fcntl(number, F_GETFL);
    return flags >= 0 && (flags & O_PATH) != 0;
}

}  // namespace

StandardStreamGuard::StandardStreamGuard() noexcept {
    const StreamsLock lock;
    ++guards;
    if (all_streams_open()) {
        return;
    }
    int number = -1;
    while ((number = ::open("/", O_PATH | O_CLOEXEC)) >= 0 && number < kStreams) {
        stood_in_for[number] = true;
    }
    if (number >= 0) {
        ::close(number);
    }
}

StandardStreamGuard::~StandardStreamGuard() {
    const StreamsLock lock;
    if (--guards != 0) {
        return;
    }
    for (int number = 0; number < kStreams; ++number) {
        if (std::exchange(stood_in_for[number], false) && is_stand_in(number)) {
            ::close(number);
        }
    }
}

}  // namespace tl::os
