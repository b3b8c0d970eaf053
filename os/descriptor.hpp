// The one owner of a file descriptor. Every descriptor that os/ makes is close-on-exec.
#pragma once

#include <string>
#include <utility>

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

// Takes the result of a call that makes a descriptor, and throws if it failed.
Descriptor own_or_throw(int number, const char* call);

void set_nonblocking(int descriptor);

}  // namespace tl::os
