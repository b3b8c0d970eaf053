// Where a copy's bytes come from: a file, standard input, or a generator. Failures throw.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

#include "os/descriptor.hpp"

namespace trunkline::tools::copy {

class Source {
public:
    // "-" is standard input.
    explicit Source(const std::string& path);
    explicit Source(uint64_t generated_length) : length_(generated_length) {}

    // Known for a regular file and for the generator.
    std::optional<uint64_t> length() const noexcept { return length_; }
    mode_t permissions() const noexcept { return permissions_; }

    // Fills `buffer`, except at the end, and returns how much it holds.
    size_t read(std::span<std::byte> buffer);

private:
    std::string name_;
    tl::os::Descriptor file_;
    std::optional<uint64_t> length_;
    mode_t permissions_ = 0666;
    uint64_t generated_ = 0;
};

}  // namespace trunkline::tools::copy
