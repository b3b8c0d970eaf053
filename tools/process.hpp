// This process's environment, and starting other programs in it. Failures throw.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace trunkline::tools {

// An empty variable counts as unset.
std::optional<std::string> get_variable(const std::string& name);
void set_variable(const std::string& name, const std::string& value);
std::vector<std::string> variables_starting_with(const std::string& prefix);

// Replaces this process with the command, which is looked up on PATH.
[[noreturn]] void become(const std::vector<std::string>& command);

// Runs the command as a stand-in for this process, for a caller that must clean up after it: passes
// signals on, gives its daemons a moment to end, and returns its status as a shell would.
int supervise(const std::vector<std::string>& command);

}  // namespace trunkline::tools
