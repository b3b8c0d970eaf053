#include "softdev/fabric/memory_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "softdev/fabric/layout.hpp"

namespace softdev {

int create_memory_file() {
    // Growing a file beyond the limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < kFabricBytes) {
        errno = EFBIG;
        return -1;
    }
    int descriptor = memfd_create("softdev-fabric", MFD_CLOEXEC);
    // In the place of a closed standard stream, it would take what is printed.
    if (const int low = descriptor; low >= 0 && low <= STDERR_FILENO) {
        descriptor = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    if (descriptor >= 0 && ftruncate(descriptor, kFabricBytes) != 0) {
        const int error = errno;
        close(descriptor);
        errno = error;
        return -1;
    }
    return descriptor;
}

std::string explain_failed_creation(int error) {
    const std::string remedy = "; its sparse file of " + std::to_string(kFabricBytes >> 30) +
                               " GiB is beyond the limit, so raise `ulimit -f`";
    return std::string("cannot make a fabric: ") + std::strerror(error) + (error == EFBIG ? remedy : "");
}

std::string locate_memory_file(int descriptor) {
    struct stat status {};
    fstat(descriptor, &status);
    return std::to_string(getpid()) + ":" + std::to_string(descriptor) + ":" + std::to_string(status.st_ino);
}

int open_memory_file(const char* location, pid_t& keeper) {
    int number = 0;
    unsigned long long inode = 0;
    if (std::sscanf(location, "%d:%d:%llu", &keeper, &number, &inode) != 3) {
        errno = EINVAL;
        return -1;
    }
    const std::string path = "/proc/" + std::to_string(keeper) + "/fd/" + std::to_string(number);
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
        return -1;
    }
    // The keeper's process id may have gone to a stranger.
    if (status.st_ino != inode || static_cast<size_t>(status.st_size) != kFabricBytes) {
        errno = ESTALE;
        return -1;
    }
    return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace softdev
