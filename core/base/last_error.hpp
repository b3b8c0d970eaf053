// The words for the latest call or completion that failed. The data path itself returns only a Status.
#pragma once

#include "core/base/text.hpp"

namespace tl {

class LastError {
public:
    template <typename... Parts>
    [[gnu::cold, gnu::noinline]] Status set(Status status, const Parts&... parts) noexcept {
        try {
            text_ = concat(parts...);
        } catch (const std::bad_alloc&) {
            text_.clear();
        }
        return status;
    }

    Status out_of_memory(const char* operation) noexcept {
        return set(Status::no_resource, operation,
                   ": out of memory; collect completions before starting more");
    }

    const std::string& text() const noexcept { return text_; }

private:
    std::string text_;
};

}  // namespace tl
