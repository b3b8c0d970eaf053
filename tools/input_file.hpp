// Reading a file that anybody may have put there, without blocking on it or being overwhelmed by it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace trunkline::tools {

// Says what is wrong with a file, in words that begin with "it".
struct BadFile : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws BadFile unless it is a regular file of at most that size, and std::system_error if it cannot be
// read.
std::string read_regular_file(const std::string& path, uint64_t most_bytes);

// Throws BadFile if arrays and objects lie so deep that handling them could exhaust the stack.
void check_json_depth(std::string_view text);

}  // namespace trunkline::tools
