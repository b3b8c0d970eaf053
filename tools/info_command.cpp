// `trunkline info`: what an endpoint on this host would find, choose and be limited by.
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <map>

#include "api/site_settings.hpp"
#include "core/engine/counter_folder.hpp"
#include "os/file.hpp"
#include "os/process.hpp"
#include "tools/budgets.hpp"
#include "tools/command.hpp"
#include "tools/shown_settings.hpp"
#include "trunkline/trunkline.hpp"
#include "verbs/port.hpp"

namespace trunkline::tools {
namespace {

void print_section(const std::string& title, std::string_view lines) {
    fmt::print("\n{}\n", title);
    while (!lines.empty()) {
        const std::string_view line = lines.substr(0, lines.find('\n'));
        fmt::print("  {}\n", line);
        lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    }
}

std::string process_limits() {
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    return fmt::format("{:26}{}\n{:26}{}\n", "locked memory", shown_memlock(), "open files",
                       descriptors.rlim_cur);
}

// A budget that no link of this endpoint uses is 0, and is left out.
std::string budgets_in_force(const Endpoint& endpoint) {
    std::string lines;
    for (const Budget& budget : kBudgets) {
        if (const uint64_t value = endpoint.counter(budget.key).value_or(0); value != 0) {
            lines += fmt::format("{:26}{}\n", budget.subject, budget.text(value));
        }
    }
    return lines;
}

std::string settings_table(const tl::SiteSettings& site, bool with_help) {
    std::map<std::string, tl::SettingValue> winners;
    for (const tl::SettingValue& given : site.values) {
        winners[given.name] = given;
    }
    std::string lines =
        fmt::format("{:31}{}{}\n", "file", site.file, site.has_file ? "" : " (there is none)");
    for (size_t index = 0; const tl_setting_info* setting = tl_setting_at(index); ++index) {
        const std::string variable = tl::variable_name(setting->name);
        const std::string_view fallback = *setting->default_value == '\0' ? "none" : setting->default_value;
        if (const auto winner = winners.find(setting->name); winner != winners.end()) {
            const auto& [name, value, place] = winner->second;
            lines += fmt::format("{:31}{} (from {}; the default is {})\n", variable,
                                 value.empty() ? fallback : shown_value(variable, value),
                                 place.empty() ? "the environment" : place, fallback);
        } else {
            lines += fmt::format("{:31}{}\n", variable, fallback);
        }
        if (with_help) {
            lines += fmt::format("    {}\n", setting->help);
        }
    }
    return lines;
}

// An endpoint would make the folder and write to it. This leaves things as they were.
std::optional<std::string> refusal_of_stats(const std::string& pattern) {
    try {
        tl::os::try_folder(tl::counter_folder(pattern, tl::os::random_word()));
        return std::nullopt;
    } catch (const std::system_error& error) {
        return fmt::format("TRUNKLINE_STATS: {}", error.what());
    }
}

class InfoCommand final : public Command {
public:
    void declare(tools::Options& options) override {
        options.flag("-v,--verbose", verbose_, "Explain each setting");
        options.footer(
            "The settings file and the TRUNKLINE_* variables apply as they would to a job. The status is 1 "
            "if they would stop one.");
    }

    int run() override {
        const tl::SiteSettings site = tl::read_site_settings();
        const tl::Settings settings = tl::parse_settings(site.values);
        fmt::print("Trunkline {} on {}\n", tl_version(), tl::os::host_name());
        print_section("Ports", tl::verbs::survey(settings));

        // The links are those of a real endpoint, so that this cannot disagree with what a job gets.
        std::string limits = process_limits();
        std::optional<std::string> refusal =
            settings.stats.empty() ? std::nullopt : refusal_of_stats(settings.stats);
        try {
            const Endpoint endpoint = Endpoint::create(Rank{0}, 2, {.settings = {{"stats", ""}}});
            print_section("Links", endpoint.report(TL_REPORT_LINKS));
            limits += budgets_in_force(endpoint);
        } catch (const Error& error) {
            print_section("Links", "none: an endpoint cannot start");
            refusal = error.what();
        }
        print_section("Limits", limits);
        print_section("Settings", settings_table(site, verbose_));
        if (refusal) {
            std::fflush(stdout);
            throw std::runtime_error(*refusal);
        }
        return 0;
    }

private:
    bool verbose_ = false;
};

}  // namespace

std::unique_ptr<Command> make_info_command() {
    return std::make_unique<InfoCommand>();
}

}  // namespace trunkline::tools
