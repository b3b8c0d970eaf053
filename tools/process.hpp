// This process's environment, and starting other programs in it. Failures throw.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace trunkline::tools {

// An empty variable counts as unset.
std::optional<std::string> get_variable(const std::string& name);
void set_variable(const std::string& name, const std::string& value);
std::vector<std::string> variables_starting_with(const std::string& prefix);

// As fork, but the child gets `signal` when this process ends. `what` names the child in an error.
pid_t fork_dependent(const std::string& what, int signal);

// Replaces this process with the command, which is looked up on PATH.
[[noreturn]] void become(const std::vector<std::string>& command);

// The same in a forked child, which has nobody to throw to: it says why it cannot, and exits.
[[noreturn]] void become_or_exit(const std::vector<std::string>& command) noexcept;

// Runs the command as a stand-in for this process, for a caller that must clean up after it: passes
// signals on, gives its daemons a moment to end, and returns its status as a shell would.
int supervise(const std::vector<std::string>& command);

}  // namespace trunkline::tools
