#include "tools/command_line.hpp"

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cstdio>

namespace trunkline::tools {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

// CLI11 would wrap a negative number around.
std::string refuse_negative(const std::string& text) {
    return text.find('-') == std::string::npos ? "" : text + " is negative";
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
        CLI::Option* option = add(name, &variable, help)->check(CLI::Range(least, most));
        if (variable < least) {
            option->default_str("");
        }
    }

    void size(const std::string& name, std::uint64_t& variable, const std::string& help) override {
        add(name, &variable, help)->transform(CLI::AsSizeValue(false).description(""))->type_name("SIZE");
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
        if (std::holds_alternative<std::uint64_t*>(variable)) {
            option->check(refuse_negative);
        }
        return option->capture_default_str();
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

void print_overview(std::span<const Subcommand> subcommands, std::FILE* stream) {
    fmt::print(stream, "Usage: trunkline COMMAND [OPTIONS]\n\nCommands:\n");
    for (const Subcommand& subcommand : subcommands) {
        fmt::print(stream, "  {:10}{}\n", subcommand.name, subcommand.summary);
    }
    fmt::print(stream, "\nEach command has --help. `trunkline --version` prints the version.\n");
}

int run_subcommand(const Subcommand& subcommand, std::span<const char* const> arguments) {
    const std::string name = fmt::format("trunkline {}", subcommand.name);
    try {
        const std::unique_ptr<Command> command = subcommand.make();
        Parser parser(name, subcommand.summary);
        command->declare(parser);
        return parser.parse({arguments.begin(), arguments.end()}) ? command->run() : 0;
    } catch (const CLI::ParseError& error) {
        fmt::print(stderr, "{}: {}; see `{} --help`\n", name, error.what(), name);
        return kMisused;
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}: {}\n", name, error.what());
        return kFailed;
    }
}

int dispatch(std::span<const Subcommand> subcommands, std::span<const char* const> arguments) {
    if (arguments.empty()) {
        print_overview(subcommands, stderr);
        return kMisused;
    }
    const std::string_view word = arguments.front();
    if (word == "--help" || word == "-h" || word == "help") {
        print_overview(subcommands, stdout);
        return 0;
    }
    if (word == "--version") {
        fmt::print("trunkline {}\n", TRUNKLINE_TOOL_VERSION);
        return 0;
    }
    for (const Subcommand& subcommand : subcommands) {
        if (word == subcommand.name) {
            return run_subcommand(subcommand, arguments.subspan(1));
        }
    }
    fmt::print(stderr, "trunkline: there is no command '{}'; see `trunkline --help`\n", word);
    return kMisused;
}

}  // namespace

int run_command_line(std::span<const Subcommand> subcommands, std::span<const char* const> arguments) {
    const int status = dispatch(subcommands, arguments);
    if (std::fflush(stdout) != 0) {
        std::perror("trunkline: cannot write the output");
        return kFailed;
    }
    return status;
}

}  // namespace trunkline::tools
