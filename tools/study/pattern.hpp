// Who talks to whom. A pattern is a round of steps; in each, a rank sends one message and receives one.
//
// Ranks lie on nodes in blocks. Every pattern is symmetric: a rank hears from exactly those that it sends to.
// Nothing is stored per rank, so a job of any size costs the same.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace trunkline::tools::study {

enum class PatternKind : uint8_t { all_to_all, halo, incast, random };

inline constexpr std::array<std::string_view, 4> kPatternNames{"all-to-all", "halo", "incast", "random"};

// The most that any one rank has of each.
struct PatternReach {
    uint64_t peers = 0;
    uint64_t remote_peers = 0;
    uint64_t remote_nodes = 0;
};

class Pattern {
public:
    Pattern(PatternKind kind, uint32_t nodes, uint32_t ranks_per_node);

    uint32_t steps(uint32_t rank) const noexcept;
    uint32_t destination(uint32_t rank, uint32_t step) const noexcept;
    uint32_t source(uint32_t rank, uint32_t step) const noexcept;

    // An incast's root only acknowledges.
    bool sends_payload(uint32_t rank) const noexcept { return kind_ != PatternKind::incast || rank != 0; }

    // Counts the peers to which at least so many steps of a round lead. For the halo and the random pattern,
    // it looks at the first kRanksExamined ranks.
    PatternReach reach(uint64_t least_steps = 1) const;
    static constexpr uint32_t kRanksExamined = 8192;

private:
    // A permutation of the ranks: factor * rank + offset, modulo their number.
    struct Shuffle {
        uint64_t factor = 1;
        uint64_t offset = 0;
    };

    void add_with_inverse(Shuffle shuffle);
    void make_halo();
    void make_random();

    PatternKind kind_;
    uint32_t ranks_per_node_;
    uint32_t ranks_;
    uint64_t stride_ = 1;
    std::vector<Shuffle> shuffles_;  // each at an even index is followed by its inverse
};

}  // namespace trunkline::tools::study
