// Who a process and its host are, and whether a process still lives.
#pragma once

#include <cstdint>
#include <string>

namespace tl::os {

// Names a process for the host's whole uptime: a pid alone is reused, and means nothing in another namespace.
struct ProcessId {
    uint32_t pid = 0;
    uint32_t pid_namespace = 0;  // its inode number; 0 where /proc does not tell
    uint64_t start_time = 0;     // in clock ticks since boot

    bool operator==(const ProcessId&) const = default;
};

enum class Life : uint8_t { alive, dead, unknown };

ProcessId own_process() noexcept;

// For a process of this host. A stopped one is alive, a zombie dead, one in another PID namespace unknown.
Life life_of(const ProcessId& process, const ProcessId& own = own_process()) noexcept;

// Whether each of two processes of a host finds the other in its /proc, under the other's own number.
bool see_each_other(const ProcessId& one, const ProcessId& other) noexcept;

uint32_t own_thread() noexcept;

// Whether the thread has ended, or is stopped by a signal or a debugger. It is then in no copy, since the
// kernel stops a thread only on the way into or out of a system call.
bool is_halted(const ProcessId& process, uint32_t thread) noexcept;

std::string host_name();

// Differs between hosts that share a name, and between boots.
std::string boot_id();

uint64_t random_word() noexcept;

}  // namespace tl::os
