// The calls of the C library through which libibverbs, libmlx5 and UCX reach the kernel. Whatever does not
// name one of the front end's files goes on unchanged.
//
// They are defined under assembler names, since the headers declare them differently from one release and
// set of options to the next. On a 64-bit system each has the same signature as its twin that ends in 64.
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "softdev/adapter/process.hpp"
#include "softdev/mlx5/sysfs.hpp"
#include "softdev/next.hpp"

namespace softdev::mlx5 {
namespace {

constinit Next<int(int, const char*, int, mode_t)> next_openat("openat");
constinit Next<FILE*(const char*, const char*)> next_fopen("fopen");
constinit Next<int(int)> next_close("close");
constinit Next<ssize_t(int, void*, size_t)> next_read("read");
constinit Next<ssize_t(int, const void*, size_t)> next_write("write");
constinit Next<int(int, unsigned long, void*)> next_ioctl("ioctl");
constinit Next<int(int, int, int)> next_socket("socket");
constinit Next<int(const char*, int)> next_access("access");
constinit Next<char*(const char*, char*)> next_realpath("realpath");
constinit Next<DIR*(const char*)> next_opendir("opendir");
constinit Next<dirent*(DIR*)> next_readdir("readdir");
constinit Next<int(DIR*)> next_closedir("closedir");

__attribute__((constructor)) void look_up_next_definitions() {
    const auto look_up = [](auto&... calls) { (calls.address(), ...); };
    look_up(next_openat, next_fopen, next_close, next_read, next_write, next_ioctl, next_socket, next_access,
            next_realpath, next_opendir, next_readdir, next_closedir);
}

template <typename Number>
Number with_errno(Number result) {
    if (result >= 0) {
        return result;
    }
    errno = static_cast<int>(-result);
    return -1;
}

int open_path(int folder, const char* path, int flags, va_list rest) {
    if (const std::optional<Node> node = find_node(folder, path)) {
        return node->open(flags);
    }
    const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    return next_openat(folder, path, flags, has_mode ? va_arg(rest, mode_t) : 0);
}

// The old and the new hooks must not call each other: the thread sanitizer's fstat calls __fxstat.
int stat_path(const char* path, struct stat* status) {
    const std::optional<Node> node = find_node(AT_FDCWD, path);
    if (!node) {
        return fstatat(AT_FDCWD, path, status, 0);
    }
    node->describe(*status);
    return with_errno(node->kind == Node::Kind::kMissing ? -ENOENT : 0);
}

int stat_descriptor(int descriptor, struct stat* status) {
    const int result = descriptor < 0 ? with_errno(-EBADF) : fstatat(descriptor, "", status, AT_EMPTY_PATH);
    if (const std::shared_ptr<VirtualFile> file = result == 0 ? find_file(descriptor) : nullptr) {
        file->describe(*status);
    }
    return result;
}

}  // namespace

#pragma GCC visibility push(default)

int hooked_open(const char* path, int flags, ...) asm("open");
int hooked_openat(int folder, const char* path, int flags, ...) asm("openat");
FILE* hooked_fopen(const char* path, const char* mode) asm("fopen");
int hooked_close(int descriptor) asm("close");
ssize_t hooked_read(int descriptor, void* buffer, size_t length) asm("read");
ssize_t hooked_write(int descriptor, const void* bytes, size_t length) asm("write");
int hooked_ioctl(int descriptor, unsigned long request, ...) asm("ioctl");
int hooked_socket(int domain, int type, int protocol) asm("socket");
int hooked_stat(const char* path, struct stat* status) asm("stat");
int hooked_fstat(int descriptor, struct stat* status) asm("fstat");
int hooked_access(const char* path, int mode) asm("access");
char* hooked_realpath(const char* path, char* resolved) asm("realpath");
char* hooked_realpath_chk(const char* path, char* resolved, size_t capacity) asm("__realpath_chk");
DIR* hooked_opendir(const char* path) asm("opendir");
dirent* hooked_readdir(DIR* folder) asm("readdir");
int hooked_closedir(DIR* folder) asm("closedir");

// What programs call that were built for a C library before 2.33.
int hooked_xstat(int version, const char* path, struct stat* status) asm("__xstat");
int hooked_fxstat(int version, int descriptor, struct stat* status) asm("__fxstat");

[[gnu::alias("open")]] decltype(hooked_open) hooked_open64 asm("open64");
[[gnu::alias("openat")]] decltype(hooked_openat) hooked_openat64 asm("openat64");
[[gnu::alias("fopen")]] decltype(hooked_fopen) hooked_fopen64 asm("fopen64");
[[gnu::alias("stat")]] decltype(hooked_stat) hooked_stat64 asm("stat64");
[[gnu::alias("fstat")]] decltype(hooked_fstat) hooked_fstat64 asm("fstat64");
[[gnu::alias("readdir")]] decltype(hooked_readdir) hooked_readdir64 asm("readdir64");
[[gnu::alias("__xstat")]] decltype(hooked_xstat) hooked_xstat64 asm("__xstat64");
[[gnu::alias("__fxstat")]] decltype(hooked_fxstat) hooked_fxstat64 asm("__fxstat64");

#pragma GCC visibility pop

int hooked_open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int descriptor = open_path(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return descriptor;
}

int hooked_openat(int folder, const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int descriptor = open_path(folder, path, flags, rest);
    va_end(rest);
    return descriptor;
}

FILE* hooked_fopen(const char* path, const char* mode) {
    const std::optional<Node> node = find_node(AT_FDCWD, path);
    if (!node) {
        return next_fopen(path, mode);
    }
    // fclose would close any other kind behind the front end's back.
    if (node->kind != Node::Kind::kText) {
        errno = node->kind == Node::Kind::kMissing ? ENOENT : EACCES;
        return nullptr;
    }
    const int descriptor = node->open((mode[0] == 'r' ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    return descriptor < 0 ? nullptr : fdopen(descriptor, mode);
}

int hooked_close(int descriptor) {
    forget_file(descriptor);
    return next_close(descriptor);
}

ssize_t hooked_read(int descriptor, void* buffer, size_t length) {
    const std::shared_ptr<VirtualFile> file = find_file(descriptor);
    return file == nullptr ? next_read(descriptor, buffer, length)
                           : with_errno(file->read({static_cast<std::byte*>(buffer), length}));
}

ssize_t hooked_write(int descriptor, const void* bytes, size_t length) {
    const std::shared_ptr<VirtualFile> file = find_file(descriptor);
    return file == nullptr ? next_write(descriptor, bytes, length)
                           : with_errno(file->write({static_cast<const std::byte*>(bytes), length}));
}

int hooked_ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    const std::shared_ptr<VirtualFile> file = find_file(descriptor);
    const int result = file == nullptr ? -ENOTTY : file->ioctl(request, argument);
    // The real descriptor answers FIONBIO and its like.
    return result == -ENOTTY ? next_ioctl(descriptor, request, argument) : with_errno(result);
}

// libibverbs looks in sysfs only if it cannot ask through netlink.
int hooked_socket(int domain, int type, int protocol) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && settings_now().driver == Driver::kMlx5) {
        return with_errno(-EPROTONOSUPPORT);
    }
    return next_socket(domain, type, protocol);
}

int hooked_stat(const char* path, struct stat* status) {
    return stat_path(path, status);
}

int hooked_fstat(int descriptor, struct stat* status) {
    return stat_descriptor(descriptor, status);
}

int hooked_xstat(int /*version*/, const char* path, struct stat* status) {
    return stat_path(path, status);
}

int hooked_fxstat(int /*version*/, int descriptor, struct stat* status) {
    return stat_descriptor(descriptor, status);
}

int hooked_access(const char* path, int mode) {
    const std::optional<Node> node = find_node(AT_FDCWD, path);
    return node ? with_errno(node->kind == Node::Kind::kMissing ? -ENOENT : 0) : next_access(path, mode);
}

char* hooked_realpath(const char* path, char* resolved) {
    const std::optional<Node> node = find_node(AT_FDCWD, path);
    if (!node) {
        // Before release 2.36 the C library hands out its oldest realpath here, which cannot allocate.
        return resolved == nullptr ? canonicalize_file_name(path) : next_realpath(path, resolved);
    }
    if (node->kind == Node::Kind::kMissing) {
        errno = ENOENT;
        return nullptr;
    }
    if (resolved == nullptr) {
        return strdup(node->path.c_str());
    }
    std::snprintf(resolved, PATH_MAX, "%s", node->path.c_str());
    return resolved;
}

char* hooked_realpath_chk(const char* path, char* resolved, size_t capacity) {
    if (capacity < PATH_MAX) {
        errno = ENAMETOOLONG;
        return nullptr;
    }
    return hooked_realpath(path, resolved);
}

DIR* hooked_opendir(const char* path) {
    const std::optional<Node> node = find_node(AT_FDCWD, path);
    if (!node) {
        return next_opendir(path);
    }
    if (node->kind != Node::Kind::kFolder) {
        errno = node->kind == Node::Kind::kMissing ? ENOENT : ENOTDIR;
        return nullptr;
    }
    const int descriptor = node->open(O_RDONLY);
    return descriptor < 0 ? nullptr : fdopendir(descriptor);
}

dirent* hooked_readdir(DIR* folder) {
    const auto ours = find_file_of<OpenFolder>(dirfd(folder));
    return ours == nullptr ? next_readdir(folder) : ours->next_entry();
}

int hooked_closedir(DIR* folder) {
    if (folder != nullptr) {
        forget_file(dirfd(folder));
    }
    return next_closedir(folder);
}

}  // namespace softdev::mlx5
