// Parses the command line and runs the subcommand that it names.
#pragma once

#include <span>

#include "tools/command.hpp"

namespace trunkline::tools {

struct Subcommand {
    const char* name;
    const char* summary;
    std::unique_ptr<Command> (*make)();
};

// Returns the exit status: the subcommand's own, 1 if it throws, or 2 for a wrong command line.
int run_command_line(std::span<const Subcommand> subcommands, std::span<const char* const> arguments);

}  // namespace trunkline::tools
