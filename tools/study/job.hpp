// A job as `plan` predicts it and `study` runs it: its shape, its traffic, its link and its budgets.
#pragma once

#include <map>
#include <string>

#include "tools/study/pattern.hpp"

namespace trunkline::tools::study {

// What carries messages between nodes. `mix` is the library's default: every link.
enum class StudiedLinks : uint8_t { rc, xrc, ud, mix };

inline constexpr std::array<std::string_view, 4> kStudiedLinkNames{"rc", "xrc", "ud", "mix"};

// The largest value that the settings take. Here it stands for no budget.
inline constexpr uint64_t kNoBudget = uint64_t{1} << 24;

inline constexpr uint64_t kMostRanks = uint64_t{1} << 28;
inline constexpr uint64_t kMostMessages = 1'000'000;
inline constexpr uint64_t kLargestMessage = uint64_t{1} << 30;
inline constexpr uint64_t kLargestBudget = uint64_t{1} << 40;

// A rank has at most this many steps of its pattern under way.
inline constexpr uint32_t kWindow = 8;

struct Job {
    uint64_t nodes = 1;
    uint64_t ranks_per_node = 1;
    PatternKind pattern = PatternKind::all_to_all;
    uint64_t messages = 1;  // to each peer
    uint64_t message_bytes = 0;
    StudiedLinks link = StudiedLinks::mix;
    uint64_t qp_budget = 0;
    uint64_t incoming_budget = 0;
    uint64_t pinned_budget = 0;
    uint64_t unexpected_budget = 0;
    uint64_t mtu = 0;    // for predictions; a run uses the port's
    uint64_t rails = 1;  // likewise; a run takes the ports that it finds

    // Only a point read from a result file can be paced. Its sends were synchronous, and so slow that no pool
    // grew.
    bool paced = false;

    uint64_t ranks() const noexcept { return nodes * ranks_per_node; }
    Pattern make_pattern() const;

    // The library's settings for it, by name.
    std::map<std::string, std::string> settings() const;

    // Throws unless every field is within its limits.
    void check() const;

    bool operator==(const Job&) const = default;
};

std::string_view name_of(PatternKind pattern);
std::string_view name_of(StudiedLinks link);

// These throw for a name that is none.
PatternKind pattern_named(std::string_view name);
StudiedLinks link_named(std::string_view name);

// "xrc", or "mix, budget 256, 2 rails".
std::string link_text(const Job& job);

// "halo on 4 x 8 ranks over xrc"
std::string describe(const Job& job);

}  // namespace trunkline::tools::study
