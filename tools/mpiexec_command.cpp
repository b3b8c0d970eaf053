// `trunkline mpiexec`: the mpiexec of MPICH or its kin on PATH, with Trunkline's libfabric provider.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "tools/command.hpp"
#include "tools/installation.hpp"
#include "tools/mpirun_line.hpp"
#include "tools/process.hpp"
#include "tools/soft_nodes.hpp"

namespace trunkline::tools {
namespace {

// Hydra's other options all take a value.
constexpr std::string_view kTakeNoValue =
    " debug disable-auto-cleanup disable-hostname-propagation disable-x enable-auto-cleanup"
    " enable-hostname-propagation enable-x envall envnone genvall genvnone h help hybrid-hosts info l "
    "pmi-port"
    " prepend-rank print-all-exitcodes profile skip-launch-node v verbose version ";

// The first program's -n, or 0. Hydra deals the ranks of any other program to the nodes again. It reads
// "4x" as 4, and so cannot be left to judge the number.
std::uint32_t ranks_named_in(const std::vector<std::string>& words) {
    size_t next = 0;
    const auto take = [&] { return next < words.size() ? words[next++] : std::string(); };
    for (std::string word = take(); word.starts_with('-'); word = take()) {
        const size_t equals = word.find('=');
        const std::string option = word.substr(0, equals);
        const std::string name = option.substr(std::min(option.find_first_not_of('-'), option.size()));
        if (kTakeNoValue.find(fmt::format(" {} ", name)) != std::string_view::npos) {
            continue;
        }
        const std::string value = equals == std::string::npos ? take() : word.substr(equals + 1);
        if (name == "n" || name == "np") {
            return parse_rank_count(option, value);
        }
        // A variable is given as NAME=VALUE, or in two words.
        if ((name == "env" || name == "genv") && value.find('=') == std::string::npos) {
            take();
        }
    }
    return 0;
}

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
        const std::uint64_t ranks = ranks_named_in(arguments_);
        const SoftNodes nodes(soft_nodes_, ranks > 0 ? ranks : soft_nodes_, SoftNodes::Launcher::kHydra);
        if (!preloaded_adapter()) {
            command.insert(command.begin(), installed_path(kSoftdevLauncher));
        }
        command.insert(command.end(), {"-localhost", "127.0.0.1"});
        command.insert(command.end(), arguments_.begin(), arguments_.end());
        return supervise(command);
    }

private:
    std::uint64_t soft_nodes_ = 0;
    std::vector<std::string> arguments_;
};

}  // namespace

std::unique_ptr<Command> make_mpiexec_command() {
    return std::make_unique<MpiexecCommand>();
}

}  // namespace trunkline::tools
