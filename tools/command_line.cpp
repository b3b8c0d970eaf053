#include "tools/command_line.hpp"

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "core/base/setting_syntax.hpp"
#include "os/standard_streams.hpp"
#include "tools/notes.hpp"

namespace trunkline::tools {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

// Numbers are written as in the settings. CLI11 would read 010 as 8, and wrap a negative number around.
CLI::Validator read_with(const std::function<std::uint64_t(std::string_view)>& parse) {
    const auto to_decimal = [parse](std::string& text) -> std::string {
        try {
            text = std::to_string(parse(text));
            return {};
        } catch (const std::invalid_argument& expected) {
            return fmt::format("'{}' is not {}", text, expected.what());
        }
    };
    return {to_decimal, ""};
}

class Parser final : public Options {
public:
    Parser(const std::string& name, const std::string& summary) : app_(summary, name) {}

    void flag(const std::string& name, bool& variable, const std::string& help) override {
        app_.add_flag(name, variable, help);
    }

    void option(const std::string& name, Variable variable, const std::string& help) override {
        CLI::Option* option = add(name, variable, help);
        if (std::holds_alternative<std::vector<std::string>*>(variable)) {
            option->delimiter(',')->allow_extra_args(false);
        }
    }

    void count(const std::string& name, std::uint64_t& variable, std::uint64_t least, std::uint64_t most,
               const std::string& help) override {
        const auto parse = [=](std::string_view text) { return tl::parse_number(text, least, most); };
        CLI::Option* option = add_number(name, variable, help)->transform(read_with(parse));
        option->type_name(fmt::format("{}..{}", least, most));
        if (variable < least) {
            option->default_str("");
        }
    }

    void size(const std::string& name, std::uint64_t& variable, const std::string& help) override {
        add_number(name, variable, help)->transform(read_with(tl::parse_size))->type_name("SIZE");
    }

    void choice(const std::string& name, std::string& variable, const std::vector<std::string>& choices,
                const std::string& help) override {
        add(name, &variable, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
    }

    void positional(const std::string& name, Variable variable, bool required,
                    const std::string& help) override {
        add(name, variable, help)->required(required);
    }

    void remainder(const std::string& name, std::vector<std::string>& variable,
                   const std::string& help) override {
        remainder_ = &variable;
        remainder_option_ = app_.add_option(name, variable, help)->type_name("");
    }

    void footer(const std::string& text) override { app_.footer(text); }

    // Returns false if the help was asked for, and printed.
    bool parse(std::vector<std::string> arguments) {
        std::vector<std::string> rest;
        if (remainder_ != nullptr) {
            rest = split_off_remainder(arguments);
        }
        std::reverse(arguments.begin(), arguments.end());
        try {
            app_.parse(arguments);
        } catch (const CLI::CallForHelp&) {
            fmt::print("{}", app_.help());
            return false;
        }
        if (remainder_ != nullptr) {
            if (rest.empty()) {
                throw CLI::RequiredError(remainder_option_->get_name());
            }
            *remainder_ = std::move(rest);
        }
        return true;
    }

private:
    CLI::Option* add(const std::string& name, Variable variable, const std::string& help) {
        CLI::Option* option =
            std::visit([&](auto* target) { return app_.add_option(name, *target, help); }, variable);
        return option->capture_default_str();
    }

    CLI::Option* add_number(const std::string& name, std::uint64_t& variable, const std::string& help) {
        return app_.add_option(name, variable, help)->capture_default_str();
    }

    // CLI11 must not see the other program's arguments: it would read mpirun's -host as -h.
    std::vector<std::string> split_off_remainder(std::vector<std::string>& arguments) const {
        auto end = arguments.begin();
        while (end != arguments.end() && end->starts_with('-')) {
            const size_t equals = end->find('=');
            const CLI::Option* option = app_.get_option_no_throw(end->substr(0, equals));
            if (option == nullptr) {
                break;
            }
            ++end;
            if (option->get_items_expected_min() > 0 && equals == std::string::npos &&
                end != arguments.end()) {
                ++end;
            }
        }
        const bool separated = end != arguments.end() && *end == "--";
        std::vector<std::string> rest(separated ? end + 1 : end, arguments.end());
        arguments.erase(end, arguments.end());
        return rest;
    }

    CLI::App app_;
    std::vector<std::string>* remainder_ = nullptr;
    CLI::Option* remainder_option_ = nullptr;
};

std::string overview_of(std::span<const Subcommand> subcommands) {
    std::string text = "Usage: trunkline COMMAND [OPTIONS]\n\nCommands:\n";
    for (const Subcommand& subcommand : subcommands) {
        text += fmt::format("  {:10}{}\n", subcommand.name, subcommand.summary);
    }
    return text + "\nEach command has --help. `trunkline --version` prints the version.\n";
}

int run_subcommand(const Subcommand& subcommand, std::span<const char* const> arguments) {
    const std::string name = fmt::format("trunkline {}", subcommand.name);
    try {
        const std::unique_ptr<Command> command = subcommand.make();
        Parser parser(name, subcommand.summary);
        command->declare(parser);
        return parser.parse({arguments.begin(), arguments.end()}) ? command->run() : 0;
    } catch (const CLI::ParseError& error) {
        print_note("{}: {}; see `{} --help`\n", name, error.what(), name);
        return kMisused;
    } catch (const std::exception& error) {
        print_note("{}: {}\n", name, error.what());
        return kFailed;
    }
}

int dispatch(std::span<const Subcommand> subcommands, std::span<const char* const> arguments) {
    if (arguments.empty()) {
        print_note("{}", overview_of(subcommands));
        return kMisused;
    }
    const std::string_view word = arguments.front();
    if (word == "--help" || word == "-h" || word == "help") {
        std::fputs(overview_of(subcommands).c_str(), stdout);
        return 0;
    }
    if (word == "--version") {
        std::puts("trunkline " TRUNKLINE_TOOL_VERSION);
        return 0;
    }
    for (const Subcommand& subcommand : subcommands) {
        if (word == subcommand.name) {
            return run_subcommand(subcommand, arguments.subspan(1));
        }
    }
    print_note("trunkline: there is no command '{}'; see `trunkline --help`\n", word);
    return kMisused;
}

}  // namespace

int run_command_line(std::span<const Subcommand> subcommands, std::span<const char* const> arguments) {
    const tl::os::StandardStreamGuard guard;
    // A write beyond `ulimit -f` then just fails. Unlike SIG_IGN, a handler is not passed on to other
    // programs.
    if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) {
        std::signal(SIGXFSZ, SIG_IGN);
    }
    const int status = dispatch(subcommands, arguments);
    if (std::fflush(stdout) != 0 || (status == 0 && std::ferror(stdout) != 0)) {
        std::perror("trunkline: cannot write the output");
        return kFailed;
    }
    return status;
}

}  // namespace trunkline::tools
