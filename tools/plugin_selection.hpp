// The variables that make Open MPI load and choose Trunkline's plugins.
//
// They are variables rather than options so that any launcher can carry them, and so that a user's
// own --mca, which outranks the environment, wins.
#pragma once

#include <string>
#include <vector>

namespace trunkline::tools {

enum class Plugin { kPml, kBtl };

struct Variable {
    std::string name;
    std::string value;
};

// Throws if the plugin is not installed.
void require_plugin(Plugin plugin);

// `coll_option` is the value of the user's --mca coll, if there is one.
std::vector<Variable> selecting_variables(Plugin plugin, const std::string* coll_option = nullptr);

// A value of mca_base_component_path, with the plugins' folder in it.
std::string with_plugin_folder(const std::string& component_path);

}  // namespace trunkline::tools
