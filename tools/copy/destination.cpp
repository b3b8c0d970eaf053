#include "tools/copy/destination.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "os/process.hpp"

namespace trunkline::tools::copy {

using tl::os::Descriptor;

Destination::Destination(const std::string& path, mode_t permissions) : path_(path) {
    if (path.empty()) {
        return;
    }
    struct stat existing {};
    if (path == "-") {
        path_ = "standard output";
        file_ = Descriptor(::dup(STDOUT_FILENO));
    } else if (::stat(path.c_str(), &existing) != 0) {
        if (errno == ENOENT) {
            open_draft(permissions);
        }
    } else if (!S_ISREG(existing.st_mode)) {
        file_ = Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    } else if (std::array<char, PATH_MAX> target{};
               ::access(path.c_str(), W_OK) == 0 && ::realpath(path.c_str(), target.data()) != nullptr) {
        // A symbolic link stays one, and its target is replaced.
        path_ = target.data();
        open_draft(existing.st_mode & ACCESSPERMS);
        ::fchmod(file_.get(), existing.st_mode & ACCESSPERMS);
    }
    if (!file_) {
        fail();
    }
}

Destination::~Destination() {
    if (draft_has_name_) {
        ::unlink(draft_.c_str());
    }
}

// Where the file system allows it the draft has no name, so that not even kill -9 leaves it behind.
void Destination::open_draft(mode_t permissions) {
    const std::string folder = path_.substr(0, path_.rfind('/') + 1) + ".";
    draft_ = fmt::format("{}trunkline-copy-{:016x}", folder, tl::os::random_word());
    file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions));
    if (!file_) {
        file_ = Descriptor(::open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions));
        draft_has_name_ = static_cast<bool>(file_);
    }
    if (!file_) {
        fail();
    }
}

void Destination::write(std::span<const std::byte> bytes) {
    while (file_ && !bytes.empty()) {
        const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
        if (count < 0 && errno != EINTR) {
            fail();
        }
        bytes = bytes.subspan(count < 0 ? 0 : static_cast<size_t>(count));
    }
}

void Destination::commit() {
    if (draft_.empty()) {
        return;
    }
    // Some file systems report a full disk only now.
    if (::fsync(file_.get()) != 0) {
        fail();
    }
    const std::string open_file = fmt::format("/proc/self/fd/{}", file_.get());
    draft_has_name_ = draft_has_name_ ||
                      ::linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    if (!draft_has_name_ || std::rename(draft_.c_str(), path_.c_str()) != 0) {
        fail();
    }
    draft_has_name_ = false;
}

void Destination::fail() const {
    tl::os::throw_errno("cannot write " + path_);
}

}  // namespace trunkline::tools::copy
