#include "tools/study/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "srq/sizing.hpp"

namespace trunkline::tools::study {
namespace {

constexpr uint64_t kSmallestMtu = 256;
constexpr uint64_t kLargestMtu = 4096;

template <size_t Count>
size_t position_of(std::string_view name, const std::array<std::string_view, Count>& names,
                   std::string_view what) {
    const auto* found = std::ranges::find(names, name);
    if (found == names.end()) {
        std::string choices;
        for (const std::string_view choice : names) {
            choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice);
        }
        throw std::invalid_argument(fmt::format("there is no {} '{}'; there are {}", what, name, choices));
    }
    return static_cast<size_t>(found - names.begin());
}

void check_range(std::string_view what, uint64_t value, uint64_t least, uint64_t most) {
    if (value < least || value > most) {
        throw std::invalid_argument(fmt::format("{} must be {} to {}, not {}", what, least, most, value));
    }
}

}  // namespace

Pattern Job::make_pattern() const {
    return {pattern, static_cast<uint32_t>(nodes), static_cast<uint32_t>(ranks_per_node)};
}

std::map<std::string, std::string> Job::settings() const {
    return {{"links", link == StudiedLinks::mix ? "auto" : fmt::format("shm,{}", name_of(link))},
            {"qp_budget", std::to_string(qp_budget)},
            {"incoming_budget", std::to_string(incoming_budget)},
            {"pinned_budget", std::to_string(pinned_budget)},
            {"unexpected_budget", std::to_string(unexpected_budget)}};
}

void Job::check() const {
    check_range("the number of nodes", nodes, 1, kMostRanks);
    check_range("the ranks per node", ranks_per_node, 1, kMostRanks);
    check_range("the number of ranks", ranks(), 1, kMostRanks);
    check_range("the number of messages", messages, 1, kMostMessages);
    check_range("the message size", message_bytes, 0, kLargestMessage);
    check_range("the queue pair budget", qp_budget, 1, kNoBudget);
    check_range("the incoming budget", incoming_budget, 1, kNoBudget);
    check_range("the pinned budget", pinned_budget, tl::srq::kLeastPinned, kLargestBudget);
    check_range("the unexpected budget", unexpected_budget, 0, kLargestBudget);
    check_range("the MTU", mtu, kSmallestMtu, kLargestMtu);
    check_range("the number of rails", rails, 1, tl::kMostPorts);
}

std::string_view name_of(PatternKind pattern) {
    return kPatternNames[static_cast<size_t>(pattern)];
}

std::string_view name_of(StudiedLinks link) {
    return kStudiedLinkNames[static_cast<size_t>(link)];
}

PatternKind pattern_named(std::string_view name) {
    return static_cast<PatternKind>(position_of(name, kPatternNames, "pattern"));
}

StudiedLinks link_named(std::string_view name) {
    return static_cast<StudiedLinks>(position_of(name, kStudiedLinkNames, "link"));
}

std::string link_text(const Job& job) {
    std::string text(name_of(job.link));
    if (job.qp_budget != kNoBudget && job.link != StudiedLinks::ud) {
        text += fmt::format(", budget {}", job.qp_budget);
    }
    return job.rails == 1 ? text : fmt::format("{}, {} rails", text, job.rails);
}

std::string describe(const Job& job) {
    return fmt::format("{} on {} x {} ranks over {}", name_of(job.pattern), job.nodes, job.ranks_per_node,
                       link_text(job));
}

}  // namespace trunkline::tools::study
