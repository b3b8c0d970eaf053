// Where a copy's bytes go. A regular file is written as a draft beside its place, and until commit() whatever
// has its name stays as it was. Standard output, a device or a pipe is written directly. Failures throw.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>

#include "os/descriptor.hpp"

namespace trunkline::tools::copy {

class Destination {
public:
    // "-" is standard output, and an empty path discards. A file that exists keeps its permissions.
    Destination(const std::string& path, mode_t permissions);
    Destination(const Destination&) = delete;
    Destination& operator=(const Destination&) = delete;
    ~Destination();

    void write(std::span<const std::byte> bytes);
    void commit();

private:
    void open_draft(mode_t permissions);
    [[noreturn]] void fail() const;

    std::string path_;
    std::string draft_;  // empty unless there is one
    bool draft_has_name_ = false;
    tl::os::Descriptor file_;
};

}  // namespace trunkline::tools::copy
