// `trunkline softdev`: any command, and its children, on one fresh software fabric.
#include "tools/command.hpp"
#include "tools/installation.hpp"
#include "tools/process.hpp"

namespace trunkline::tools {
namespace {

class SoftdevCommand final : public Command {
public:
    void declare(Options& options) override {
        options.remainder("COMMAND", command_, "The command and its arguments, after --");
        options.footer(
            "TRUNKLINE_SOFTDEV=key=value,... sets the adapter's limits and faults.\n"
            "Example: trunkline softdev -- ibv_devinfo");
    }

    int run() override {
        command_.insert(command_.begin(), installed_path(kSoftdevLauncher));
        become(command_);
    }

private:
    std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Command> make_softdev_command() {
    return std::make_unique<SoftdevCommand>();
}

}  // namespace trunkline::tools
