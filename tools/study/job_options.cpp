#include "tools/study/job_options.hpp"

#include <fmt/core.h>

#include "api/site_settings.hpp"
#include "core/base/setting_syntax.hpp"
#include "srq/sizing.hpp"
#include "tools/notes.hpp"
#include "verbs/memory_limits.hpp"

namespace trunkline::tools::study {
namespace {

template <typename Parse>
uint64_t parse_option(std::string_view option, std::string_view text, Parse parse) {
    try {
        return parse(text);
    } catch (const std::invalid_argument& expected) {
        throw std::invalid_argument(fmt::format("{} is '{}', but must be {}", option, text, expected.what()));
    }
}

}  // namespace

uint64_t parse_size(std::string_view option, std::string_view text) {
    return parse_option(option, text, tl::parse_size);
}

uint64_t parse_count(std::string_view option, std::string_view text, uint64_t most) {
    return parse_option(option, text, [=](std::string_view each) { return tl::parse_number(each, 1, most); });
}

uint64_t parse_qp_budget(std::string_view option, std::string_view text) {
    return tl::normalized(text) == "none" ? kNoBudget : parse_count(option, text, kNoBudget);
}

void JobOptions::declare(Options& options) {
    options.count("--messages", messages_, 1, kMostMessages, "Messages from a rank to each of its peers");
    options.option("--size", &size_, "Bytes in a message, such as 64 or 4k");
    options.option("--incoming-budget", &incoming_budget_, "In place of TRUNKLINE_INCOMING_BUDGET");
    options.option("--pinned-budget", &pinned_budget_, "In place of TRUNKLINE_PINNED_BUDGET");
    options.option("--unexpected-budget", &unexpected_budget_, "In place of TRUNKLINE_UNEXPECTED_BUDGET");
    options.choice("--mtu", mtu_, {"256", "512", "1024", "2048", "4096"}, "The MTU that predictions assume");
    options.flag("--unpaced", unpaced_, "Has no effect: ranks always send as fast as they can");
}

Job JobOptions::job() const {
    const tl::SiteSettings site = tl::read_site_settings();
    tl::Settings settings = tl::parse_settings(site.values);
    for (const std::string& warning : site.warnings) {
        print_note("trunkline: {}\n", warning);
    }
    if (!incoming_budget_.empty()) {
        settings.incoming_budget = parse_qp_budget("--incoming-budget", incoming_budget_);
    }
    if (!pinned_budget_.empty()) {
        settings.pinned_budget = parse_size("--pinned-budget", pinned_budget_);
    }
    if (!unexpected_budget_.empty()) {
        settings.unexpected_budget = parse_size("--unexpected-budget", unexpected_budget_);
    }
    // As in the library.
    constexpr uint64_t kLeastMtu = 256;
    const bool keeps_to_one_rail = settings.eager_buffer_to != 0 || std::stoul(mtu_) == kLeastMtu;
    return {.messages = messages_,
            .message_bytes = parse_size("--size", size_),
            .qp_budget = settings.qp_budget,
            .incoming_budget = settings.incoming_budget,
            .pinned_budget = tl::verbs::memory_budgets(settings, tl::srq::kLeastPinned).pinned,
            .unexpected_budget = settings.unexpected_budget,
            .mtu = std::stoul(mtu_),
            .rails = keeps_to_one_rail ? 1 : settings.rails.value_or(1)};
}

}  // namespace trunkline::tools::study
