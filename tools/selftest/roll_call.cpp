#include "tools/selftest/roll_call.hpp"

#include <fmt/core.h>

namespace trunkline::tools::selftest {
namespace {

// To the launcher's class, fewer than two bytes mean that a rank has no answer.
constexpr std::string_view kPrefix = "answer:";

}  // namespace

RollCall::RollCall(const std::string& answer) : own_answer_(answer), launcher_(tl::Launcher::find()) {
    if (launcher_) {
        const std::string published = std::string(kPrefix) + answer;
        launcher_->publish(std::as_bytes(std::span(published)));
    }
}

std::string RollCall::answer_of(uint32_t rank) const {
    if (rank == this->rank()) {
        return own_answer_;
    }
    const std::vector<std::byte> bytes = launcher_->look_up(tl::Rank{rank});
    const std::string_view published(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (!published.starts_with(kPrefix)) {
        throw std::runtime_error(fmt::format("the launcher has no answer from rank {}", rank));
    }
    return std::string(published.substr(kPrefix.size()));
}

}  // namespace trunkline::tools::selftest
