// The one owner of a verbs object. A device may refuse any creation at any time, so a failure is a value:
// an empty handle that remembers errno.
#pragma once

#include <cerrno>
#include <utility>

namespace tl::verbs {

template <typename Object, auto Destroy>
class Handle {
public:
    Handle() = default;

    // Takes the result of the creating call, before anything else can change errno.
    explicit Handle(Object* made) noexcept : object_(made) {
        if (made == nullptr) {
            error_ = errno != 0 ? errno : EIO;
        }
    }

    static Handle failure(int error) noexcept {
        Handle empty;
        empty.error_ = error;
        return empty;
    }

    Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)), error_(other.error_) {}
    Handle& operator=(Handle other) noexcept {
        std::swap(object_, other.object_);
        error_ = other.error_;
        return *this;
    }
    ~Handle() {
        if (object_ != nullptr) {
            Destroy(object_);
        }
    }

    explicit operator bool() const noexcept { return object_ != nullptr; }
    int error() const noexcept { return error_; }
    Object* get() const noexcept { return object_; }
    Object* operator->() const noexcept { return object_; }

private:
    Object* object_ = nullptr;
    int error_ = 0;
};

}  // namespace tl::verbs
