#include "tools/input_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/descriptor.hpp"
#include "tools/host_facts.hpp"

namespace trunkline::tools {

std::string read_regular_file(const std::string& path, uint64_t most_bytes) {
    // Opening a FIFO would otherwise wait for a writer.
    const tl::os::Descriptor file = tl::os::open_file(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status {};
    if (!file || ::fstat(file.get(), &status) != 0) {
        tl::os::throw_errno("cannot read " + path);
    }
    if (!S_ISREG(status.st_mode) || static_cast<uint64_t>(status.st_size) > most_bytes) {
        throw BadFile(fmt::format("it is not a regular file of at most {}", rounded_size(most_bytes)));
    }
    std::string text(status.st_size, '\0');
    for (size_t filled = 0; filled < text.size();) {
        const ssize_t count = ::read(file.get(), &text[filled], text.size() - filled);
        if (count < 0) {
            tl::os::throw_errno("cannot read " + path);
        }
        filled += static_cast<size_t>(count);
        if (count == 0) {
            text.resize(filled);
        }
    }
    return text;
}

void check_json_depth(std::string_view text) {
    constexpr int kDeepest = 32;
    int depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '"') {
            in_string = !in_string;
        } else if (in_string) {
            at += letter == '\\' ? 1 : 0;
        } else if (letter == ']' || letter == '}') {
            --depth;
        } else if ((letter == '[' || letter == '{') && ++depth > kDeepest) {
            throw BadFile(fmt::format("it is nested more than {} deep", kDeepest));
        }
    }
}

}  // namespace trunkline::tools
