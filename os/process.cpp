#include "os/process.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "os/clock.hpp"
#include "os/descriptor.hpp"

namespace tl::os {
namespace {

using SmallFile = std::array<char, 1024>;

bool read_small_file(const char* path, SmallFile& text) noexcept {
    text.fill(0);
    const Descriptor file = open_file(path, O_RDONLY);
    return file && ::read(file.get(), text.data(), text.size() - 1) > 0;
}

struct ProcessStat {
    uint64_t pid = 0;
    char state = 0;
    bool exited = false;
    uint64_t start_time = 0;
};

std::optional<ProcessStat> read_stat(const char* path) noexcept {
    constexpr int kStateField = 3;
    constexpr int kThreadsField = 20;
    constexpr int kStartTimeField = 22;
    SmallFile text;
    // The command's name may hold spaces and brackets, so fields are counted from its last bracket.
    const char* cursor = read_small_file(path, text) ? std::strrchr(text.data(), ')') : nullptr;
    ProcessStat stat{.pid = std::strtoull(text.data(), nullptr, 10)};
    for (int field = kStateField; cursor != nullptr && (cursor = std::strchr(cursor, ' ')) != nullptr;
         ++field) {
        ++cursor;
        if (field == kStateField) {
            stat.state = *cursor;
            stat.exited = *cursor == 'Z' || *cursor == 'X';
        } else if (field == kThreadsField) {
            // A main thread that has ended shows as a zombie while the other threads still run.
            stat.exited = stat.exited && std::strtoull(cursor, nullptr, 10) <= 1;
        } else if (field == kStartTimeField) {
            stat.start_time = std::strtoull(cursor, nullptr, 10);
            return stat;
        }
    }
    return std::nullopt;
}

}  // namespace

ProcessId own_process() noexcept {
    ProcessId own{.pid = static_cast<uint32_t>(::getpid())};
    struct stat space {};
    if (::stat("/proc/self/ns/pid", &space) == 0) {
        own.pid_namespace = static_cast<uint32_t>(space.st_ino);
    }
    // A /proc that was mounted for another PID namespace numbers processes differently, and is of no use.
    if (const auto stat = read_stat("/proc/self/stat"); stat && stat->pid == own.pid) {
        own.start_time = stat->start_time;
    }
    return own;
}

Life life_of(const ProcessId& process, const ProcessId& own) noexcept {
    if (process.pid_namespace == 0 || process.pid_namespace != own.pid_namespace || process.pid == 0 ||
        process.pid > INT_MAX) {
        return Life::unknown;
    }
    if (::kill(static_cast<pid_t>(process.pid), 0) != 0 && errno == ESRCH) {
        return Life::dead;
    }
    std::array<char, 32> path{};
    std::snprintf(path.data(), path.size(), "/proc/%u/stat", process.pid);
    const auto stat = own.start_time == 0 ? std::nullopt : read_stat(path.data());
    if (!stat) {
        return Life::unknown;
    }
    const bool reused = process.start_time != 0 && stat->start_time != process.start_time;
    return stat->exited || reused ? Life::dead : Life::alive;
}

bool see_each_other(const ProcessId& one, const ProcessId& other) noexcept {
    return one.pid_namespace != 0 && one.pid_namespace == other.pid_namespace && one.start_time != 0 &&
           other.start_time != 0;
}

uint32_t own_thread() noexcept {
    return static_cast<uint32_t>(::syscall(SYS_gettid));
}

bool is_halted(const ProcessId& process, uint32_t thread) noexcept {
    std::array<char, 48> path{};
    std::snprintf(path.data(), path.size(), "/proc/%u/task/%u/stat", process.pid, thread);
    if (const auto stat = read_stat(path.data())) {
        return std::string_view("TtZX").find(stat->state) != std::string_view::npos;
    }
    return ::syscall(SYS_tgkill, process.pid, thread, 0) != 0 && errno == ESRCH;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    ::gethostname(name.data(), name.size() - 1);
    return name.data();
}

std::string boot_id() {
    SmallFile text;
    read_small_file("/proc/sys/kernel/random/boot_id", text);
    return text.data();
}

uint64_t random_word() noexcept {
    uint64_t word = 0;
    if (::getrandom(&word, sizeof word, 0) != sizeof word) {
        // Where a sandbox refuses the call, time and pid still tell one endpoint from another.
        word = static_cast<uint64_t>(now().time_since_epoch().count()) ^ (uint64_t{own_process().pid} << 40);
    }
    return word;
}

}  // namespace tl::os
