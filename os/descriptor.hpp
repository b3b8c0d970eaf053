// The one owner of a file descriptor. Every descriptor that os/ makes is close-on-exec, and above 2.
#pragma once

#include <string>
#include <utility>

#include "os/standard_streams.hpp"

namespace tl::os {

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) noexcept : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor();

    int get() const noexcept { return number_; }
    explicit operator bool() const noexcept { return number_ >= 0; }

private:
    int number_ = -1;
};

// Throws std::system_error for errno, as "`what`: the system's words".
[[noreturn]] void throw_errno(const std::string& what);

// Another thread may close a standard stream between a guard's look and the making of a descriptor.
Descriptor off_the_streams(Descriptor made) noexcept;

// `call` makes a descriptor and returns its number. If it fails, the result is empty and errno says why.
template <typename Call>
Descriptor make_descriptor(Call call) noexcept {
    const StandardStreamGuard guard;
    return off_the_streams(Descriptor(static_cast<int>(call())));
}

// As open(2).
Descriptor open_file(const char* path, int flags, unsigned mode = 0) noexcept;

// Throws if `call` has just failed to make it.
Descriptor made_or_throw(Descriptor made, const char* call);

// False, with errno, if it fails.
[[nodiscard]] bool set_nonblocking(int descriptor) noexcept;

}  // namespace tl::os
