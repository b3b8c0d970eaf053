#include "tools/copy/source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "tools/job/test_data.hpp"

namespace trunkline::tools::copy {

Source::Source(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    struct stat status {};
    if (!file_ || ::fstat(file_.get(), &status) != 0) {
        tl::os::throw_errno("cannot read " + name_);
    }
    if (S_ISREG(status.st_mode)) {
        length_ = status.st_size;
        permissions_ = status.st_mode & ACCESSPERMS;
        ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    }
}

size_t Source::read(std::span<std::byte> buffer) {
    if (!file_) {
        const size_t length = std::min<uint64_t>(buffer.size(), length_.value_or(0) - generated_);
        fill_test_data(buffer.first(length), seed_of({generated_}));
        generated_ += length;
        return length;
    }
    size_t filled = 0;
    while (filled < buffer.size()) {
        const ssize_t count = ::read(file_.get(), &buffer[filled], buffer.size() - filled);
        if (count == 0) {
            break;
        }
        if (count < 0 && errno != EINTR) {
            tl::os::throw_errno("cannot read " + name_);
        }
        filled += count < 0 ? 0 : static_cast<size_t>(count);
    }
    return filled;
}

}  // namespace trunkline::tools::copy
