#include "os/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tl::os {

Descriptor::~Descriptor() {
    if (number_ >= 0) {
        // Callers read errno after a failure that also destroys a descriptor.
        const int saved = errno;
        ::close(number_);
        errno = saved;
    }
}

void throw_errno(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

Descriptor off_the_streams(Descriptor made) noexcept {
    if (made && made.get() <= STDERR_FILENO) {
        return Descriptor(::fcntl(made.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    }
    return made;
}

Descriptor open_file(const char* path, int flags, unsigned mode) noexcept {
    return make_descriptor([&] { return ::open(path, flags | O_CLOEXEC, mode); });
}

Descriptor made_or_throw(Descriptor made, const char* call) {
    if (!made) {
        throw_errno(errno == EMFILE ? std::string(call) + " (raise `ulimit -n`)" : call);
    }
    return made;
}

bool set_nonblocking(int descriptor) noexcept {
    const int flags = ::fcntl(descriptor, F_GETFL);
    return flags >= 0 && ::fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) == 0;
}

}  // namespace tl::os
