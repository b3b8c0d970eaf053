// Descriptors whose system calls the adapter answers. Each is a real descriptor too, so that polling, mapping
// and fcntl need no help. A forked child inherits none of this, and sees only the real descriptor.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <span>

namespace softdev::mlx5 {

// Each call returns what the system call would, or an errno negated.
class VirtualFile {
public:
    virtual ~VirtualFile() = default;
    virtual ssize_t read(std::span<std::byte> /*buffer*/) { return -EINVAL; }
    virtual ssize_t write(std::span<const std::byte> /*bytes*/) { return -EINVAL; }
    virtual int ioctl(unsigned long /*request*/, void* /*argument*/) { return -ENOTTY; }

    // Corrects what fstat says of the real descriptor.
    virtual void describe(struct stat& /*status*/) const {}
};

// These three never wait for the adapter's lock, and cost one load for a process without such files.
// enter_file passes a negative descriptor through, and closes one that it has no room for.
int enter_file(int descriptor, std::shared_ptr<VirtualFile> file);
std::shared_ptr<VirtualFile> find_file(int descriptor);
void forget_file(int descriptor);

template <typename Type>
std::shared_ptr<Type> find_file_of(int descriptor) {
    return std::dynamic_pointer_cast<Type>(find_file(descriptor));
}

}  // namespace softdev::mlx5
