#include "os/process_memory.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>

#include "os/descriptor.hpp"

namespace tl::os {
namespace {

template <typename Call>
int copy(Call call, pid_t process, const iovec* there, const std::byte* local, size_t length) noexcept {
    const iovec here{.iov_base = const_cast<std::byte*>(local), .iov_len = length};
    const ssize_t copied = call(process, &here, 1, there, 1, 0);
    if (copied < 0) {
        return errno;
    }
    return static_cast<size_t>(copied) == length ? 0 : EFAULT;
}

std::string beginning_of(const std::string& path) {
    std::array<char, 256> text{};
    const Descriptor file = open_file(path.c_str(), O_RDONLY);
    return file && ::read(file.get(), text.data(), text.size() - 1) > 0 ? text.data() : "";
}

pid_t parent_of(pid_t process) {
    // The line reads "PID (COMMAND) STATE PARENT ...", and the command may hold brackets.
    constexpr size_t kToParent = std::string_view(") S ").size();
    const std::string stat = beginning_of("/proc/" + std::to_string(process) + "/stat");
    const size_t bracket = stat.rfind(')');
    if (bracket == std::string::npos || bracket + kToParent >= stat.size()) {
        return 0;
    }
    return static_cast<pid_t>(std::strtol(&stat[bracket + kToParent], nullptr, 10));
}

}  // namespace

int read_process(pid_t process, uint64_t address, std::span<std::byte> into) noexcept {
    const iovec there{.iov_base = reinterpret_cast<void*>(address), .iov_len = into.size()};
    return copy(::process_vm_readv, process, &there, into.data(), into.size());
}

int write_process(pid_t process, const WriteTarget& target, std::span<const std::byte> from) noexcept {
    static_assert(sizeof target == sizeof(iovec) &&
                  offsetof(WriteTarget, length) == offsetof(iovec, iov_len));
    return copy(::process_vm_writev, process, reinterpret_cast<const iovec*>(&target), from.data(),
                from.size());
}

std::vector<pid_t> ancestors_of(pid_t process) {
    constexpr size_t kDeepest = 64;
    std::vector<pid_t> line;
    for (; process > 1 && line.size() < kDeepest; process = parent_of(process)) {
        line.push_back(process);
    }
    return line;
}

MemoryAccess::MemoryAccess() {
    if (beginning_of("/proc/sys/kernel/yama/ptrace_scope").starts_with('1')) {
        ancestors_ = ancestors_of(::getpid());
    }
}

void MemoryAccess::admit(pid_t process) {
    if (ancestors_.empty() || process == ancestors_.front()) {
        return;
    }
    const std::vector<pid_t> theirs = ancestors_of(process);
    const auto shared =
        std::find_first_of(ancestors_.begin(), ancestors_.end(), theirs.begin(), theirs.end());
    const auto height = static_cast<size_t>(shared - ancestors_.begin()) + 1;
    if (shared != ancestors_.end() && height > named_) {
        named_ = height;
        ::prctl(PR_SET_PTRACER, static_cast<unsigned long>(*shared), 0UL, 0UL, 0UL);
    }
}

}  // namespace tl::os
