// `trunkline mpirun`: the mpirun on PATH, with Trunkline's plugins and settings.
#include <stdexcept>

#include "tools/command.hpp"
#include "tools/installation.hpp"
#include "tools/mpirun_line.hpp"
#include "tools/plugin_selection.hpp"
#include "tools/process.hpp"
#include "tools/soft_nodes.hpp"

namespace trunkline::tools {
namespace {

void select_plugin(Plugin plugin, MpirunLine& line) {
    if (plugin == Plugin::kBtl || line.mca_value("pml") == nullptr) {
        require_plugin(plugin);
    }
    for (const Variable& variable : selecting_variables(plugin, line.mca_value("coll"))) {
        set_variable(variable.name, variable.value);
    }
    if (std::string* path = line.mca_value("mca_base_component_path")) {
        *path = with_plugin_folder(*path);
    }
}

// Open MPI refuses -x beside mca_base_env_list, so the settings join that list if there is one.
// A later entry wins, so they go first.
void forward_settings(MpirunLine& line) {
    const std::string list_variable = "OMPI_MCA_mca_base_env_list";
    const std::string* chosen_delimiter = line.mca_value("mca_base_env_list_delimiter");
    const std::string delimiter = chosen_delimiter != nullptr
                                      ? *chosen_delimiter
                                      : get_variable(list_variable + "_delimiter").value_or(";");
    for (const std::string& name : variables_starting_with("TRUNKLINE_")) {
        if (std::string* option = line.mca_value("mca_base_env_list")) {
            option->insert(0, name + delimiter);
        } else if (const auto list = get_variable(list_variable)) {
            set_variable(list_variable, name + delimiter + *list);
        } else {
            line.export_variable(name);
        }
    }
}

class MpirunCommand final : public Command {
public:
    void declare(Options& options) override {
        SoftNodes::declare(options, soft_nodes_);
        options.flag("--btl", btl_, "Use Open MPI's ob1 over Trunkline's BTL, instead of Trunkline's PML");
        options.remainder("MPIRUN-ARGS", arguments_, "Options for mpirun, the program and its arguments");
        options.footer(
            "Every TRUNKLINE_* variable reaches the ranks. Your own --mca and -x options win.\n"
            "Example: TRUNKLINE_LINKS=shm,xrc trunkline mpirun --soft-nodes 4 -n 16 ./program");
    }

    int run() override {
        MpirunLine line(arguments_);
        if (line.has_option({"soft-nodes", "btl"})) {
            throw std::runtime_error("--soft-nodes and --btl must come before mpirun's own options");
        }
        const std::optional<std::string> adapter = preloaded_adapter();
        if (soft_nodes_ > 0 && !adapter) {
            restart_on_software_fabric();
        }
        select_plugin(btl_ ? Plugin::kBtl : Plugin::kPml, line);
        forward_settings(line);
        if (adapter) {
            line.append_to_exported("LD_PRELOAD", *adapter);
        }

        std::vector<std::string> command = line.words();
        command.insert(command.begin(), "mpirun");
        if (soft_nodes_ == 0) {
            become(command);
        }
        const SoftNodes nodes(soft_nodes_, ranks_on_soft_nodes(line));
        return supervise(command);
    }

private:
    [[noreturn]] void restart_on_software_fabric() const {
        std::vector<std::string> command = {installed_path(kSoftdevLauncher), own_executable(), "mpirun",
                                            "--soft-nodes", std::to_string(soft_nodes_)};
        if (btl_) {
            command.emplace_back("--btl");
        }
        command.emplace_back("--");
        command.insert(command.end(), arguments_.begin(), arguments_.end());
        become(command);
    }

    std::uint64_t ranks_on_soft_nodes(const MpirunLine& line) const {
        if (line.has_option({"H", "host", "hostfile", "machinefile", "default-hostfile", "rf", "rankfile"})) {
            throw std::runtime_error("--soft-nodes names the hosts itself: leave out --host and host files");
        }
        if (const std::uint64_t per_node = line.total({"N", "npernode"}); per_node > 0) {
            return per_node * soft_nodes_;
        }
        const std::uint64_t ranks = line.total({"n", "np", "c"});
        return ranks > 0 ? ranks : soft_nodes_;
    }

    std::uint64_t soft_nodes_ = 0;
    bool btl_ = false;
    std::vector<std::string> arguments_;
};

}  // namespace

std::unique_ptr<Command> make_mpirun_command() {
    return std::make_unique<MpirunCommand>();
}

}  // namespace trunkline::tools
