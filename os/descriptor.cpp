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

Descriptor own_or_throw(int number, const char* call) {
    if (number < 0) {
        throw_errno(errno == EMFILE ? std::string(call) + " (raise `ulimit -n`)" : call);
    }
    return Descriptor(number);
}

void set_nonblocking(int descriptor) {
    const int flags = ::fcntl(descriptor, F_GETFL);
    if (flags < 0 || ::fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) < 0) {
        throw_errno("fcntl");
    }
}

}  // namespace tl::os
