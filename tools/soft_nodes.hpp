// Pretend nodes: makes mpirun or mpiexec start one daemon for each on this host, as if it were remote.
//
// Open MPI itself must take the nodes for separate hosts, or it would use shared memory between
// them. They are named by loopback addresses, because other names would reach the resolver.
// soft-node-agent stands in for ssh, and gives each daemon its host name and its own folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tools/command.hpp"

namespace trunkline::tools {

// The software adapter's entry in LD_PRELOAD, if this process is on a software fabric.
std::optional<std::string> preloaded_adapter();

class SoftNodes {
public:
    // Open MPI's mpirun, or MPICH's mpiexec.
    enum class Launcher { kOpenMpi, kHydra };

    // Binds --soft-nodes to `nodes`.
    static void declare(Options& options, std::uint64_t& nodes);

    // Deals the ranks to the nodes in blocks that differ by at most one, and sets the environment
    // that the launcher needs. Nodes that would get no rank are left out.
    SoftNodes(std::uint64_t nodes, std::uint64_t ranks, Launcher launcher = Launcher::kOpenMpi);
    SoftNodes(const SoftNodes&) = delete;
    SoftNodes& operator=(const SoftNodes&) = delete;

private:
    static constexpr std::uint64_t kMostNodes = 1024;

    // Holds the host file and the nodes' folders, and is removed with all that is in it.
    struct Folder {
        Folder();
        ~Folder();

        std::string path;
    };

    Folder folder_;
};

}  // namespace trunkline::tools
