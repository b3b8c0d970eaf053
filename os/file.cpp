#include "os/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "os/descriptor.hpp"
#include "os/process.hpp"

namespace tl::os {

std::string read_small_file(const std::string& path) {
    constexpr size_t kMostBytes = 4096;
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string text(kMostBytes, '\0');
    const ssize_t count = file ? ::read(file.get(), text.data(), text.size()) : 0;
    text.resize(count < 0 ? 0 : static_cast<size_t>(count));
    return text;
}

void prepare_folder(const std::string& path) {
    for (size_t end = 0; end != std::string::npos;) {
        end = path.find('/', end + 1);
        if (::mkdir(path.substr(0, end).c_str(), ACCESSPERMS) != 0 && errno != EEXIST) {
            throw_errno("cannot make the folder " + path);
        }
    }
    if (::access((path + "/.").c_str(), W_OK | X_OK) != 0) {
        throw_errno("cannot write in " + path);
    }
}

void replace_file(const std::string& path, std::string_view contents) {
    // Two jobs may share the folder, as a spawned one does with its parent, so each draft has its own name.
    const std::string draft = path + "." + std::to_string(random_word()) + ".part";
    bool written = false;
    {
        const Descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
        ssize_t count = 0;
        while (file && !contents.empty() &&
               (count = ::write(file.get(), contents.data(), contents.size())) > 0) {
            contents.remove_prefix(static_cast<size_t>(count));
        }
        written = file && contents.empty();
    }
    if (!written || std::rename(draft.c_str(), path.c_str()) != 0) {
        const int cause = errno;
        ::unlink(draft.c_str());
        errno = cause;
        throw_errno("cannot write " + path);
    }
}

}  // namespace tl::os
