#include "tools/installation.hpp"

#include <filesystem>
#include <stdexcept>

namespace trunkline::tools {

namespace fs = std::filesystem;

std::string own_executable() {
    return fs::read_symlink("/proc/self/exe");
}

std::string private_path(const std::string& name) {
    return (fs::path(own_executable()).parent_path() / TRUNKLINE_PRIVATE_FROM_BIN / name).lexically_normal();
}

bool is_installed(const std::string& name) {
    return fs::exists(private_path(name));
}

std::string installed_path(const std::string& name) {
    if (!is_installed(name)) {
        throw std::runtime_error(private_path(name) + " is missing: it was not built, or not installed");
    }
    return private_path(name);
}

}  // namespace trunkline::tools
