#include "tools/study/pattern.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <utility>

namespace trunkline::tools::study {
namespace {

constexpr int kRandomShuffles = 4;

uint64_t modular_inverse(uint64_t value, uint64_t modulus) {
    auto remainder = static_cast<int64_t>(modulus);
    auto next_remainder = static_cast<int64_t>(value);
    int64_t factor = 0;
    int64_t next_factor = 1;
    while (next_remainder != 0) {
        const int64_t quotient = remainder / next_remainder;
        remainder = std::exchange(next_remainder, remainder - quotient * next_remainder);
        factor = std::exchange(next_factor, factor - quotient * next_factor);
    }
    return static_cast<uint64_t>(factor + static_cast<int64_t>(modulus)) % modulus;
}

uint64_t coprime_from(uint64_t value, uint64_t modulus) {
    while (std::gcd(value, modulus) != 1) {
        ++value;
    }
    return value;
}

void keep_distinct(std::vector<uint32_t>& values, uint32_t except) {
    std::erase(values, except);
    std::ranges::sort(values);
    values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Pattern::Pattern(PatternKind kind, uint32_t nodes, uint32_t ranks_per_node)
    : kind_(kind), ranks_per_node_(ranks_per_node), ranks_(nodes * ranks_per_node) {
    if (kind == PatternKind::halo) {
        make_halo();
    } else if (kind == PatternKind::random) {
        make_random();
    } else if (kind == PatternKind::all_to_all) {
        // Successive steps lead far apart, which spreads the load and keeps the ranks in step.
        stride_ = coprime_from(static_cast<uint64_t>(ranks_ / std::numbers::phi), ranks_);
    }
}

void Pattern::add_with_inverse(Shuffle shuffle) {
    const uint64_t factor = modular_inverse(shuffle.factor, ranks_);
    shuffles_.push_back(shuffle);
    shuffles_.push_back({factor, factor * (ranks_ - shuffle.offset % ranks_) % ranks_});
}

// A cube whose rows run on into each other, so that any number of ranks fills it.
void Pattern::make_halo() {
    const auto side = static_cast<uint64_t>(std::lround(std::cbrt(ranks_)));
    for (const uint64_t stride : {uint64_t{1}, side, side * side}) {
        add_with_inverse({1, stride});
    }
}

void Pattern::make_random() {
    // The standard fixes this generator's output, so every rank and every build agrees.
    std::mt19937_64 random(ranks_);
    for (int made = 0; made < kRandomShuffles; ++made) {
        const uint64_t factor = coprime_from(random() % ranks_, ranks_);
        add_with_inverse({factor, random() % ranks_});
    }
}

uint32_t Pattern::steps(uint32_t rank) const noexcept {
    if (!shuffles_.empty()) {
        return static_cast<uint32_t>(shuffles_.size());
    }
    return kind_ == PatternKind::incast && rank != 0 ? 1 : ranks_ - 1;
}

uint32_t Pattern::destination(uint32_t rank, uint32_t step) const noexcept {
    if (!shuffles_.empty()) {
        return static_cast<uint32_t>((shuffles_[step].factor * rank + shuffles_[step].offset) % ranks_);
    }
    const auto ahead = static_cast<uint32_t>((rank + (step + 1) * stride_) % ranks_);
    return kind_ == PatternKind::incast && rank != 0 ? 0 : ahead;
}

uint32_t Pattern::source(uint32_t rank, uint32_t step) const noexcept {
    if (!shuffles_.empty()) {
        return destination(rank, step ^ 1);
    }
    return destination(rank, kind_ == PatternKind::incast ? step : ranks_ - step - 2);
}

PatternReach Pattern::reach(uint64_t least_steps) const {
    if (shuffles_.empty()) {
        return least_steps > 1
                   ? PatternReach{}
                   : PatternReach{ranks_ - 1, ranks_ - ranks_per_node_, ranks_ / ranks_per_node_ - 1};
    }
    PatternReach most;
    std::vector<uint32_t> destinations(shuffles_.size());
    std::vector<uint32_t> found;
    for (uint32_t rank = 0; rank < std::min(ranks_, kRanksExamined); ++rank) {
        const uint32_t node = rank / ranks_per_node_;
        for (uint32_t step = 0; step < steps(rank); ++step) {
            destinations[step] = destination(rank, step);
        }
        found.clear();
        for (const uint32_t peer : destinations) {
            if (std::cmp_greater_equal(std::ranges::count(destinations, peer), least_steps)) {
                found.push_back(peer);
            }
        }
        keep_distinct(found, rank);
        most.peers = std::max<uint64_t>(most.peers, found.size());
        std::erase_if(found, [&](uint32_t peer) { return peer / ranks_per_node_ == node; });
        most.remote_peers = std::max<uint64_t>(most.remote_peers, found.size());
        for (uint32_t& peer : found) {
            peer /= ranks_per_node_;
        }
        keep_distinct(found, node);
        most.remote_nodes = std::max<uint64_t>(most.remote_nodes, found.size());
    }
    return most;
}

}  // namespace trunkline::tools::study
