// The fortified header would define gethostname inline.
#undef _FORTIFY_SOURCE  // NOLINT(clang-diagnostic-reserved-macro-identifier)

#include "softdev/adapter/hostname.hpp"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "softdev/adapter/support.hpp"

namespace softdev {
namespace {

// Names are kept for ever, since another thread may be reading one.
struct Name {
    std::string text;
    Name* older;
};

std::atomic<Name*> names{nullptr};
std::atomic<const char*> process_host{nullptr};
thread_local const char* thread_host = nullptr;

const char* keep(const char* text) {
    if (text == nullptr) {
        return nullptr;
    }
    for (const Name* name = names; name != nullptr; name = name->older) {
        if (name->text == text) {
            return name->text.c_str();
        }
    }
    auto* added = new Name{text, names};
    while (!names.compare_exchange_weak(added->older, added)) {
    }
    return added->text.c_str();
}

int describe_host(utsname* description) {
    if (syscall(SYS_uname, description) != 0) {
        return -1;
    }
    const char* const candidates[] = {thread_host, process_host.load(), std::getenv("SOFTDEV_HOST")};
    for (const char* name : candidates) {
        if (name != nullptr && *name != '\0') {
            std::snprintf(description->nodename, sizeof(description->nodename), "%s", name);
            break;
        }
    }
    return 0;
}

int copy_host_name(char* name, size_t capacity) {
    utsname description{};
    describe_host(&description);
    const size_t bytes = std::strlen(description.nodename) + 1;
    std::memcpy(name, description.nodename, std::min(bytes, capacity));
    if (bytes > capacity) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return 0;
}

}  // namespace

std::string host_name() {
    utsname description{};
    describe_host(&description);
    return description.nodename;
}

void set_process_host(const char* name) {
    process_host = keep(name);
}

void set_thread_host(const char* name) {
    thread_host = keep(name);
}

}  // namespace softdev

SOFTDEV_EXPORT int uname(utsname* description) noexcept {
    return softdev::describe_host(description);
}

SOFTDEV_EXPORT int gethostname(char* name, size_t capacity) noexcept {
    return softdev::copy_host_name(name, capacity);
}

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier): what a fortified program calls instead.
SOFTDEV_EXPORT int __gethostname_chk(char* name, size_t capacity, size_t real_capacity) noexcept {
    return softdev::copy_host_name(name, std::min(capacity, real_capacity));
}
