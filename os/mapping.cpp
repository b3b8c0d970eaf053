#include "os/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tl::os {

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

Descriptor make_memory_file(const char* label, size_t size) {
    Descriptor file = own_or_throw(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
    // The seal keeps another holder from shrinking the file, which would raise SIGBUS here.
    if (::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
        ::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
        ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
        throw_errno("making " + std::to_string(size) + " bytes of shared memory");
    }
    return file;
}

size_t page_size() noexcept {
    return static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace tl::os
