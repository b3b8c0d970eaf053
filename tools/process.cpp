#include "tools/process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "os/descriptor.hpp"

namespace trunkline::tools {
namespace {

using tl::os::throw_errno;

constexpr int kCannotRun = 127;
constexpr int kKilledBySignal = 128;
constexpr timespec kDaemonGrace{.tv_sec = 2, .tv_nsec = 0};

sigset_t signal_set(std::initializer_list<int> signals) {
    sigset_t set;
    sigemptyset(&set);
    for (const int signal : signals) {
        sigaddset(&set, signal);
    }
    return set;
}

pid_t start_child(const std::vector<std::string>& command, const sigset_t& mask) {
    const pid_t child = fork_dependent(command.front(), SIGTERM);
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &mask, nullptr);
        become_or_exit(command);
    }
    return child;
}

int forward_signals_until_exit(pid_t child, const sigset_t& signals) {
    while (true) {
        siginfo_t info{};
        const int signal = sigwaitinfo(&signals, &info);
        int status = 0;
        if (signal == SIGCHLD) {
            for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
                if (ended == child) {
                    return WIFEXITED(status) ? WEXITSTATUS(status) : kKilledBySignal + WTERMSIG(status);
                }
            }
        } else if (signal > 0 && info.si_code != SI_KERNEL) {
            // The terminal's signals reach the child anyway, and a second makes mpirun skip its cleanup.
            kill(child, signal);
        }
    }
}

void await_orphans() {
    const sigset_t child_ended = signal_set({SIGCHLD});
    for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
        if (ended == 0 && sigtimedwait(&child_ended, nullptr, &kDaemonGrace) < 0) {
            return;
        }
    }
}

}  // namespace

std::optional<std::string> get_variable(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    if (value == nullptr || *value == '\0') {
        return std::nullopt;
    }
    return value;
}

void set_variable(const std::string& name, const std::string& value) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) {
        throw_errno("cannot set " + name);
    }
}

std::vector<std::string> variables_starting_with(const std::string& prefix) {
    std::vector<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        if (text.starts_with(prefix)) {
            names.emplace_back(text.substr(0, text.find('=')));
        }
    }
    return names;
}

pid_t fork_dependent(const std::string& what, int signal) {
    std::fflush(nullptr);
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) {
        throw_errno("cannot start " + what);
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, signal);
        // A parent that has ended already sends nothing.
        if (getppid() != parent) {
            _exit(EXIT_FAILURE);
        }
    }
    return child;
}

void become(const std::vector<std::string>& command) {
    std::vector<char*> pointers;
    pointers.reserve(command.size() + 1);
    for (const std::string& word : command) {
        pointers.push_back(const_cast<char*>(word.c_str()));
    }
    pointers.push_back(nullptr);
    execvp(pointers.front(), pointers.data());
    throw_errno("cannot run " + command.front());
}

void become_or_exit(const std::vector<std::string>& command) noexcept {
    try {
        become(command);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "trunkline: %s\n", error.what());
    }
    _exit(kCannotRun);
}

int supervise(const std::vector<std::string>& command) {
    const sigset_t signals = signal_set({SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2});
    sigset_t before;
    // An inherited SIG_IGN would make the kernel discard the child's status.
    std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    const int status = forward_signals_until_exit(start_child(command, before), signals);
    await_orphans();
    return status;
}

}  // namespace trunkline::tools
