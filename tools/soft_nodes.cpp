#include "tools/soft_nodes.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "os/descriptor.hpp"
#include "tools/installation.hpp"
#include "tools/process.hpp"

namespace trunkline::tools {
namespace {

// 127.0.0.1 is mpirun's own host, so the nodes are 127.0.X.2 to 127.0.X.251.
std::string node_name(std::uint64_t node) {
    constexpr std::uint64_t kFirst = 2;
    constexpr std::uint64_t kPerSubnet = 250;
    return fmt::format("127.0.{}.{}", node / kPerSubnet, kFirst + node % kPerSubnet);
}

void write_hostfile(const std::string& path, std::uint64_t nodes, std::uint64_t ranks,
                    const char* before_count) {
    std::ofstream file(path);
    for (std::uint64_t node = 0; node < nodes && node < ranks; ++node) {
        file << node_name(node) << before_count << ranks / nodes + (node < ranks % nodes ? 1 : 0) << "\n";
    }
    if (!file.flush()) {
        tl::os::throw_errno("cannot write " + path);
    }
}

std::uint64_t usable_processors() {
    cpu_set_t processors;
    return sched_getaffinity(0, sizeof(processors), &processors) == 0 ? CPU_COUNT(&processors) : 1;
}

// Each Open MPI ignores the other's names: 4.1 launches through ORTE, and 5.0 through PRRTE.
void set_launcher_parameter(const std::string& orte_name, const std::string& prte_name,
                            const std::string& value) {
    set_variable("OMPI_MCA_" + orte_name, value);
    set_variable("PRTE_MCA_" + prte_name, value);
}

void launch_locally(const std::string& hostfile, const std::string& agent) {
    set_launcher_parameter("orte_default_hostfile", "prte_default_hostfile", hostfile);
    set_launcher_parameter("plm", "plm", "^slurm,tm,lsf,alps,pals,isolated");
    set_launcher_parameter("ras", "ras", "^slurm,tm,lsf,alps,pals,pbs,gridengine");
    set_launcher_parameter("plm_rsh_agent", "plm_ssh_agent", agent);
    set_launcher_parameter("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", "1");
    // PRRTE's daemons refuse loopback, and reach mpirun at this host's own address.
    set_variable("OMPI_MCA_oob_tcp_if_include", "lo");
    set_variable("OMPI_MCA_btl_tcp_if_include", "lo");
    set_variable("TRUNKLINE_TCP_INTERFACES", "lo");
    // Open MPI refuses to have both lists.
    unsetenv("OMPI_MCA_oob_tcp_if_exclude");
    unsetenv("OMPI_MCA_btl_tcp_if_exclude");
}

void launch_hydra_locally(const std::string& hostfile, const std::string& agent) {
    set_variable("HYDRA_HOST_FILE", hostfile);
    set_variable("HYDRA_RMK", "user");
    set_variable("HYDRA_LAUNCHER", "rsh");
    set_variable("HYDRA_LAUNCHER_EXEC", agent);
    set_variable("TRUNKLINE_TCP_INTERFACES", "lo");
}

// Each daemon believes that it has the machine to itself: it would bind its first rank to the first
// core, and never tell its ranks to yield.
void share_processors(std::uint64_t ranks) {
    set_launcher_parameter("hwloc_base_binding_policy", "hwloc_default_binding_policy", "none");
    set_variable("OMPI_MCA_rmaps_base_oversubscribe", "1");
    set_variable("PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe");
    unsetenv("OMPI_MCA_rmaps_base_mapping_policy");
    if (ranks > usable_processors() && !get_variable("OMPI_MCA_mpi_yield_when_idle")) {
        set_variable("OMPI_MCA_mpi_yield_when_idle", "1");
    }
}

}  // namespace

std::optional<std::string> preloaded_adapter() {
    const std::string list = get_variable("LD_PRELOAD").value_or("");
    const size_t name = list.find(kSoftdevLibrary);
    if (name == std::string::npos) {
        return std::nullopt;
    }
    const size_t separator = list.find_last_of(": ", name);
    const size_t start = separator == std::string::npos ? 0 : separator + 1;
    return list.substr(start, name - start) + kSoftdevLibrary;
}

void SoftNodes::declare(Options& options, std::uint64_t& nodes) {
    options.count("--soft-nodes", nodes, 1, kMostNodes,
                  "Deal the ranks in blocks to this many pretend nodes, joined by the software adapter");
}

SoftNodes::Folder::Folder() {
    // The agent's path lies in this folder, and Open MPI splits that at spaces and colons.
    const std::string base = get_variable("TMPDIR").value_or("/tmp");
    const bool usable = base.starts_with('/') && base.find_first_of(" :,\"'") == std::string::npos;
    path = (usable ? base : "/tmp") + "/trunkline-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
        tl::os::throw_errno("cannot create " + path);
    }
}

SoftNodes::Folder::~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
}

SoftNodes::SoftNodes(std::uint64_t nodes, std::uint64_t ranks, Launcher launcher) {
    const std::string hostfile = folder_.path + "/hosts";
    const std::string agent = folder_.path + "/agent";
    std::filesystem::create_symlink(installed_path(kSoftNodeAgent), agent);
    if (launcher == Launcher::kHydra) {
        write_hostfile(hostfile, nodes, ranks, ":");
        launch_hydra_locally(hostfile, agent);
        return;
    }
    write_hostfile(hostfile, nodes, ranks, " slots=");
    launch_locally(hostfile, agent);
    share_processors(ranks);
}

}  // namespace trunkline::tools
