// Keeps a SIGPIPE that the library causes from reaching the program, without installing a handler.
#pragma once

#include <pthread.h>

#include <csignal>
#include <ctime>

namespace tl::os {

// Discards the SIGPIPE that this thread raises during its life. It costs three system calls.
class PipeSignalGuard {
public:
    PipeSignalGuard() noexcept {
        sigset_t before;
        ::sigemptyset(&pipe_);
        ::sigaddset(&pipe_, SIGPIPE);
        ::pthread_sigmask(SIG_BLOCK, &pipe_, &before);
        was_blocked_ = ::sigismember(&before, SIGPIPE) == 1;
    }
    PipeSignalGuard(const PipeSignalGuard&) = delete;
    PipeSignalGuard& operator=(const PipeSignalGuard&) = delete;

    // If it was blocked already, one that is pending may be the program's own.
    ~PipeSignalGuard() {
        if (!was_blocked_) {
            const timespec at_once{};
            ::sigtimedwait(&pipe_, nullptr, &at_once);
            ::pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr);
        }
    }

private:
    sigset_t pipe_{};
    bool was_blocked_ = false;
};

}  // namespace tl::os
