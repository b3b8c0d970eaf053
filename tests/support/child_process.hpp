// How a test forks. The child dies with its object or with the thread that made it, and no wait for it
// outlasts its watchdog. This needs neither the library nor GoogleTest.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <new>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace test {

template <typename Condition>
void sleep_until(Condition condition) {
    while (!condition()) {
        std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
}

class ChildProcess {
public:
    enum class Event { none, stopped, ended };

    // The child exits with what `body` returns, or with 1 if it throws. The watchdog counts from now.
    explicit ChildProcess(const std::function<int()>& body,
                          std::chrono::milliseconds watchdog = std::chrono::minutes(4))
        : deadline_(std::chrono::steady_clock::now() + watchdog) {
        const pid_t parent = ::getpid();
        // Or the child would print it again.
        std::fflush(nullptr);
        pid_ = ::fork();
        if (pid_ < 0) {
            throw std::system_error(errno, std::generic_category(), "fork");
        }
        if (pid_ == 0) {
            die_with(parent);
            run(body);
        }
    }
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;
    ~ChildProcess() { kill(); }

    pid_t pid() const { return pid_; }
    bool is_overdue() const { return std::chrono::steady_clock::now() > deadline_; }

    // As from waitpid, once it has ended.
    int wait_status() const { return wait_status_; }

    // Never waits. Each stop is reported once.
    Event poll() { return has_ended_ ? Event::ended : collect(WNOHANG | WUNTRACED); }

    void stop() {
        send_signal(SIGSTOP);
        await_stop();
    }

    // Throws if it ends instead.
    void await_stop() {
        if (!wait_for(Event::stopped)) {
            throw std::runtime_error("the child has ended");
        }
    }

    void resume() const { send_signal(SIGCONT); }

    // Returns when it has ended.
    void kill() {
        send_signal(SIGKILL);
        while (!has_ended_) {
            collect(0);
        }
    }

    // Its exit status, or -1 after a signal, such as the watchdog's.
    int join() {
        wait_for(Event::ended);
        return WIFEXITED(wait_status_) ? WEXITSTATUS(wait_status_) : -1;
    }

private:
    static void die_with(pid_t parent) {
        if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) {
            ::_exit(EXIT_FAILURE);
        }
        // The parent may have died before the signal was asked for. From a new PID namespace it looks like 0.
        if (const pid_t present = ::getppid(); present != parent && present != 0) {
            ::_exit(EXIT_FAILURE);
        }
    }

    // It must never unwind into its copy of the test.
    [[noreturn]] static void run(const std::function<int()>& body) noexcept {
        int status = EXIT_FAILURE;
        try {
            status = body();
        } catch (const std::exception& failure) {
            std::fprintf(stderr, "in a child: %s\n", failure.what());
        }
        std::fflush(nullptr);
        ::_exit(status);
    }

    // Once it has been reaped, its id may be another process's.
    void send_signal(int number) const {
        if (!has_ended_) {
            ::kill(pid_, number);
        }
    }

    Event collect(int options) {
        const pid_t changed = ::waitpid(pid_, &wait_status_, options);
        if (changed == 0 || (changed < 0 && errno == EINTR)) {
            return Event::none;
        }
        has_ended_ = changed < 0 || !WIFSTOPPED(wait_status_);
        return has_ended_ ? Event::ended : Event::stopped;
    }

    // False if it ends otherwise, or the watchdog has to end it.
    bool wait_for(Event wanted) {
        Event event = Event::none;
        sleep_until([&] {
            event = poll();
            return event == wanted || has_ended_ || is_overdue();
        });
        if (event != wanted && !has_ended_) {
            std::fprintf(stderr, "the watchdog kills process %d\n", pid_);
            kill();
        }
        return event == wanted;
    }

    std::chrono::steady_clock::time_point deadline_;
    pid_t pid_ = 0;
    int wait_status_ = -1;
    bool has_ended_ = false;
};

// A value that a test shares with the children that it forks afterwards.
template <typename Value>
class Shared {
public:
    Shared() {
        void* memory =
            ::mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) {
            throw std::system_error(errno, std::generic_category(), "mmap");
        }
        value_ = new (memory) Value{};
    }
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() { ::munmap(value_, sizeof(Value)); }

    Value& operator*() const { return *value_; }
    Value* operator->() const { return value_; }

private:
    Value* value_;
};

}  // namespace test
