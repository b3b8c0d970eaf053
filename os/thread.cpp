#include "os/thread.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "os/descriptor.hpp"

namespace tl::os {
namespace {

constexpr size_t kStackSize = size_t{512} << 10;

void* run(void* body) {
    (*static_cast<std::function<void()>*>(body))();
    return nullptr;
}

// A fault whose signal is blocked kills the process, whatever handler the program has.
sigset_t signals_from_outside() noexcept {
    sigset_t signals;
    ::sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
        ::sigdelset(&signals, fault);
    }
    return signals;
}

}  // namespace

Thread::Thread(const char* name, std::function<void()> body) : body_(std::move(body)) {
    const sigset_t blocked = signals_from_outside();
    sigset_t before;
    ::pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_attr_t small;
    ::pthread_attr_init(&small);
    ::pthread_attr_setstacksize(&small, kStackSize);
    int error = ::pthread_create(&thread_, &small, run, &body_);
    if (error == EINVAL) {
        // The program's thread-local data comes out of the stack, and can be larger than a small one.
        error = ::pthread_create(&thread_, nullptr, run, &body_);
    }
    ::pthread_attr_destroy(&small);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error != 0) {
        errno = error;
        throw_errno(std::string("starting the thread ") + name);
    }
    // This opens a file in /proc.
    const StandardStreamGuard guard;
    ::pthread_setname_np(thread_, name);
}

Thread::~Thread() {
    ::pthread_join(thread_, nullptr);
}

bool register_for_barriers() noexcept {
    return ::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

bool barrier_all_threads() noexcept {
    return ::syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

}  // namespace tl::os
