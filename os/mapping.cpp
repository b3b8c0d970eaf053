#include "os/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "os/file.hpp"

namespace tl::os {
namespace {

bool describes_memory_file(const struct stat& status, size_t size) noexcept {
    return S_ISREG(status.st_mode) && status.st_nlink == 0 && status.st_uid == ::geteuid() &&
           static_cast<size_t>(status.st_size) >= size;
}

}  // namespace

Mapping::Mapping(size_t size, int flags, int file, size_t offset) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
    if (start == MAP_FAILED) {
        throw_errno("mapping " + std::to_string(size) + " bytes");
    }
    ::madvise(start, size, MADV_DONTFORK);
    data_ = static_cast<std::byte*>(start);
    size_ = size;
}

Mapping Mapping::anonymous(size_t size) {
    return {size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0};
}

Mapping Mapping::shared(const Descriptor& file, size_t size, size_t offset) {
    return {size, MAP_SHARED, file.get(), offset};
}

Mapping::~Mapping() {
    if (data_ != nullptr) {
        ::munmap(data_, size_);
    }
}

void Mapping::shorten(size_t size) noexcept {
    const size_t kept = whole_pages(size);
    if (kept < size_ && ::munmap(data_ + kept, size_ - kept) == 0) {
        size_ = kept;
    }
}

void Mapping::leave_to_children() const noexcept {
    ::madvise(data_, size_, MADV_DOFORK);
}

Descriptor make_memory_file(const char* label, size_t size) {
    Descriptor file =
        made_or_throw(make_descriptor([&] { return ::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); }),
                      "memfd_create");
    // The seal keeps another holder from shrinking the file, which would raise SIGBUS here.
    if (::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
        ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
        throw_errno("making shared memory");
    }
    grow_memory_file(file, size);
    return file;
}

void grow_memory_file(const Descriptor& file, size_t size) {
    require_file_size(size, "shared memory");
    if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
        throw_errno("making " + std::to_string(size) + " bytes of shared memory");
    }
}

void discard_pages(const Descriptor& file, uint64_t offset, uint64_t length) noexcept {
    ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                static_cast<off_t>(whole_pages(length)));
}

Descriptor open_memory_file(uint32_t process, uint32_t number, size_t size) noexcept {
    std::array<char, 48> path{};
    std::snprintf(path.data(), path.size(), "/proc/%u/fd/%u", process, number);
    // By now the number may name anything, and merely opening a device can disturb it.
    struct stat status {};
    if (::stat(path.data(), &status) != 0 || !describes_memory_file(status, size)) {
        errno = ENOENT;
        return {};
    }
    return open_file(path.data(), O_RDWR | O_NONBLOCK | O_NOCTTY);
}

bool is_memory_file(const Descriptor& file, size_t size) noexcept {
    struct stat status {};
    return ::fstat(file.get(), &status) == 0 && describes_memory_file(status, size);
}

size_t page_size() noexcept {
    return static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace tl::os
