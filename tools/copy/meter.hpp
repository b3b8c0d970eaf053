// Counts and checksums a copy's bytes, and tells of its progress and its end on standard error.
#pragma once

#include <array>
#include <chrono>

#include "tools/job/participant.hpp"

struct XXH3_state_s;

namespace trunkline::tools::copy {

// XXH3's 128 bits, the high half first, as `xxhsum -H2` prints them.
using Checksum = std::array<uint64_t, 2>;

std::string text_of(const Checksum& checksum);

class Meter {
public:
    // `verb` is "sent" or "received".
    Meter(const char* verb, std::optional<uint64_t> expected, bool shows_progress);
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter();

    void add(Participant::Bytes bytes);

    uint64_t length() const noexcept { return length_; }
    Checksum checksum() const noexcept;

    void print_summary(Participant& member);

private:
    using Clock = std::chrono::steady_clock;

    double seconds() const noexcept;
    double megabytes_a_second() const noexcept;
    void erase_progress() noexcept;

    const char* verb_;
    std::optional<uint64_t> expected_;
    bool shows_progress_;
    bool line_is_open_ = false;
    Clock::time_point start_ = Clock::now();
    Clock::time_point last_shown_ = start_;
    uint64_t length_ = 0;
    XXH3_state_s* hash_;
};

}  // namespace trunkline::tools::copy
