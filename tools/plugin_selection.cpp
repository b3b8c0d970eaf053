#include "tools/plugin_selection.hpp"

#include <string_view>

#include "tools/installation.hpp"
#include "tools/process.hpp"

namespace trunkline::tools {
namespace {

constexpr const char* kComponentPath = "OMPI_MCA_mca_base_component_path";

// Setting the path replaces the default. Open MPI expands these two words to its own folders.
constexpr const char* kDefaultComponentPath = "SYSTEM_DEFAULT:USER_DEFAULT";

constexpr std::string_view kOpenMpiSeries = TRUNKLINE_OPEN_MPI_SERIES;

// Open MPI 5's mpirun gives PMIx the same path, unless PMIx has its own. PMIx then complains of each plugin
// that is not for it, and it crashes on an empty path.
constexpr const char* kFolderWithoutFiles = "/proc/self/task";

Variable unless_set(const std::string& name, const std::string& value) {
    return {name, get_variable(name).value_or(value)};
}

// Whether a selection of components asks for this one. A caret in front turns the whole list around.
bool selects(const std::string& selection, const std::string& component) {
    return !selection.starts_with('^') &&
           ("," + selection + ",").find("," + component + ",") != std::string::npos;
}

}  // namespace

void require_plugin(Plugin plugin) {
    installed_path(plugin == Plugin::kPml ? kPmlPlugin : kBtlPlugin);
}

std::vector<Variable> selecting_variables(Plugin plugin, const std::string* coll_option) {
    // The PML and the BTLs replace a site's choice in the environment: that is what was asked for.
    // Open MPI 5 takes vader as another name for sm. It refuses to start if a named BTL is missing.
    const bool has_btl = is_installed(kBtlPlugin);
    // Beside the PML, vader would carry nothing, and still make its files in /dev/shm.
    const std::string on_node = plugin == Plugin::kPml && has_btl ? "self" : "self,vader";
    std::vector<Variable> variables{
        {kComponentPath, with_plugin_folder(get_variable(kComponentPath).value_or(kDefaultComponentPath))},
        {"OMPI_MCA_pml", plugin == Plugin::kPml ? "trunkline" : "ob1"},
        {"OMPI_MCA_btl", has_btl ? on_node + ",trunkline" : on_node},
        // osc/pt2pt, which Debian turns off, takes the windows that Trunkline's component cannot reach.
        // Where a user chooses osc/rdma instead, it goes through the BTL.
        unless_set("OMPI_MCA_osc", "^ucx"),
        unless_set("OMPI_MCA_osc_rdma_btls", "trunkline"),
    };
    // These two carry collectives past the PML, on queue pairs of their own.
    const std::string coll =
        coll_option != nullptr ? *coll_option : get_variable("OMPI_MCA_coll").value_or("");
    for (const char* component : {"hcoll", "ucc"}) {
        if (!selects(coll, component)) {
            variables.push_back(unless_set(std::string("OMPI_MCA_coll_") + component + "_enable", "0"));
        }
    }
    if (kOpenMpiSeries.starts_with('5')) {
        variables.push_back(unless_set("PMIX_MCA_mca_base_component_path", kFolderWithoutFiles));
    }
    return variables;
}

std::string with_plugin_folder(const std::string& component_path) {
    const std::string folder = private_path(kPluginFolder);
    // Open MPI reads no further than the first folder that is missing.
    if (!is_installed(kPluginFolder) || (component_path + ":").starts_with(folder + ":")) {
        return component_path;
    }
    return folder + ":" + component_path;
}

}  // namespace trunkline::tools
