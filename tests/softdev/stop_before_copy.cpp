// The adapter copies through libc's syscall(), so this test program puts its own in front of that one.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdarg>

namespace {

using Syscall = long (*)(long, ...);

std::atomic<Syscall> libc_syscall{nullptr};
std::atomic<bool> stop_is_due{false};

}  // namespace

namespace softdev::test {

void stop_before_next_copy() {
    stop_is_due = true;
}

}  // namespace softdev::test

// Like libc's, it passes on six arguments whatever the caller gave.
extern "C" __attribute__((no_sanitize("address"))) long syscall(long number, ...) noexcept {
    // Not a local static, whose guard waits through syscall().
    if (libc_syscall == nullptr) {
        libc_syscall = reinterpret_cast<Syscall>(dlsym(RTLD_NEXT, "syscall"));
    }
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (long& word : words) {
        word = va_arg(arguments, long);
    }
    va_end(arguments);
    if (number == SYS_process_vm_writev && stop_is_due.exchange(false)) {
        raise(SIGSTOP);
    }
    return libc_syscall.load()(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
