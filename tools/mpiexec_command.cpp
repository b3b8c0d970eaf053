// `trunkline mpiexec`: the mpiexec of MPICH or its kin on PATH, with Trunkline's libfabric provider.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>

#include "tools/command.hpp"
#include "tools/installation.hpp"
#include "tools/process.hpp"
#include "tools/soft_nodes.hpp"

namespace trunkline::tools {
namespace {

void select_provider() {
    const std::string folder = std::filesystem::path(installed_path(kFabricProvider)).parent_path();
    const std::optional<std::string> others = get_variable("FI_PROVIDER_PATH");
    set_variable("FI_PROVIDER_PATH", others ? folder + ":" + *others : folder);
    set_variable("FI_PROVIDER", "trunkline");
    // An MPICH that also has UCX would take that, without a word.
    set_variable("MPIR_CVAR_CH4_NETMOD", "ofi");
}

// Hydra tells its ranks no name of their job, from which the provider could make a key.
void give_job_a_key() {
    if (!get_variable("TRUNKLINE_JOIN_KEY")) {
        std::random_device source;
        std::uniform_int_distribution<std::uint64_t> bits;
        set_variable("TRUNKLINE_JOIN_KEY", fmt::format("{:016x}{:016x}", bits(source), bits(source)));
    }
}

class MpiexecCommand final : public Command {
public:
    void declare(Options& options) override {
        SoftNodes::declare(options, soft_nodes_);
        options.remainder("MPIEXEC-ARGS", arguments_, "Options for mpiexec, the program and its arguments");
        options.footer(
            "For MPICH and MVAPICH. Open MPI's programs run under `trunkline mpirun`.\n"
            "Example: trunkline mpiexec --soft-nodes 4 -n 16 ./program");
    }

    int run() override {
        select_provider();
        give_job_a_key();
        std::vector<std::string> command = {"mpiexec"};
        if (soft_nodes_ == 0) {
            command.insert(command.end(), arguments_.begin(), arguments_.end());
            become(command);
        }
        const SoftNodes nodes(soft_nodes_, ranks(), SoftNodes::Launcher::kHydra);
        if (!preloaded_adapter()) {
            command.insert(command.begin(), installed_path(kSoftdevLauncher));
        }
        command.insert(command.end(), {"-localhost", "127.0.0.1"});
        command.insert(command.end(), arguments_.begin(), arguments_.end());
        return supervise(command);
    }

private:
    // Those of the first program. Hydra deals any others to the nodes again, and judges a wrong number.
    std::uint64_t ranks() const {
        std::uint64_t count = 0;
        const auto option = std::ranges::find_if(
            arguments_, [](const std::string& word) { return word == "-n" || word == "-np"; });
        if (arguments_.end() - option >= 2) {
            const std::string& value = *std::next(option);
            std::from_chars(value.data(), value.data() + value.size(), count);
        }
        return count > 0 ? count : soft_nodes_;
    }

    std::uint64_t soft_nodes_ = 0;
    std::vector<std::string> arguments_;
};

}  // namespace

std::unique_ptr<Command> make_mpiexec_command() {
    return std::make_unique<MpiexecCommand>();
}

}  // namespace trunkline::tools
