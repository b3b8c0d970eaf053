// Copying to and from another process's memory, and letting a neighbour do the same where Yama forbids it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tl::os {

// The kernel reads this as the write begins. So whoever shares it can call off a write that has not begun, by
// storing a length of 0.
struct WriteTarget {
    std::atomic<uintptr_t> address;
    std::atomic<size_t> length;
};

// Each returns 0 once every byte is copied, or else an errno; any part may then have been copied.
int read_process(pid_t process, uint64_t address, std::span<std::byte> into) noexcept;
int write_process(pid_t process, const WriteTarget& target, std::span<const std::byte> from) noexcept;

// With Yama's ptrace_scope at 1, a process may name one other whose descendants can reach its memory. This
// names the nearest ancestor shared with every process admitted so far (the launcher's daemon, as a rule),
// and never init. Under any other policy it does nothing.
class MemoryAccess {
public:
    MemoryAccess();
    void admit(pid_t process);

private:
    std::vector<pid_t> ancestors_;  // empty unless Yama restricts
    size_t named_ = 0;
};

// The process itself, its parent, and so on, without init.
std::vector<pid_t> ancestors_of(pid_t process);

}  // namespace tl::os
