#include "tools/copy/meter.hpp"

#include <fmt/core.h>
#include <unistd.h>
#include <xxhash.h>

#include <fstream>

#include "tools/job/route.hpp"
#include "tools/notes.hpp"
#include "tools/text.hpp"

namespace trunkline::tools::copy {
namespace {

constexpr std::chrono::seconds kProgressPeriod{1};
constexpr double kMegabyte = 1e6;
constexpr const char* kEraseLine = "\r\x1b[K";

// Not getrusage, whose figure survives exec and so may be the launcher's.
uint64_t peak_resident_kib() {
    std::ifstream status("/proc/self/status");
    uint64_t kib = 0;
    for (std::string word; status >> word;) {
        if (word == "VmHWM:") {
            status >> kib;
        }
    }
    return kib;
}

}  // namespace

std::string text_of(const Checksum& checksum) {
    return fmt::format("{:016x}{:016x}", checksum[0], checksum[1]);
}

Meter::Meter(const char* verb, std::optional<uint64_t> expected, bool shows_progress)
    : verb_(verb), expected_(expected), shows_progress_(shows_progress), hash_(XXH3_createState()) {
    if (hash_ == nullptr) {
        throw std::bad_alloc();
    }
    XXH3_128bits_reset(hash_);
}

Meter::~Meter() {
    erase_progress();
    XXH3_freeState(hash_);
}

void Meter::add(Participant::Bytes bytes) {
    XXH3_128bits_update(hash_, bytes.data(), bytes.size());
    length_ += bytes.size();
    if (!shows_progress_ || Clock::now() - last_shown_ < kProgressPeriod) {
        return;
    }
    last_shown_ = Clock::now();
    erase_progress();
    // A file may have grown, and those of /proc claim to be empty.
    const std::string share =
        expected_ && length_ != 0 && length_ <= *expected_
            ? fmt::format(" of {} ({}%)", rounded_size(*expected_), 100 * length_ / *expected_)
            : "";
    line_is_open_ = ::isatty(STDERR_FILENO) != 0;
    print_note("{} {}{}, {:.1f} MB/s{}", verb_, rounded_size(length_), share, megabytes_a_second(),
               line_is_open_ ? "" : "\n");
}

Checksum Meter::checksum() const noexcept {
    const XXH128_hash_t digest = XXH3_128bits_digest(hash_);
    return {digest.high64, digest.low64};
}

void Meter::print_summary(Participant& member) {
    erase_progress();
    const uint64_t datagrams = member.endpoint().counter("datagrams").value_or(0);
    const uint64_t resent = member.endpoint().counter("retransmits").value_or(0);
    print_note("{} {} bytes in {:.2f} s ({:.1f} MB/s) over {}, XXH128 {}, peak resident {} KiB{}\n", verb_,
               length_, seconds(), megabytes_a_second(), route_of(member.endpoint()).text(),
               text_of(checksum()), peak_resident_kib(),
               resent == 0 ? "" : fmt::format(", {} of {} datagrams sent again", resent, datagrams));
}

double Meter::seconds() const noexcept {
    return std::chrono::duration<double>(Clock::now() - start_).count();
}

double Meter::megabytes_a_second() const noexcept {
    return static_cast<double>(length_) / kMegabyte / seconds();
}

void Meter::erase_progress() noexcept {
    if (std::exchange(line_is_open_, false)) {
        std::fputs(kEraseLine, stderr);
    }
}

}  // namespace trunkline::tools::copy
