// Shares text among a self-test's ranks through the launcher. It must not use the fabric, which is on trial.
#pragma once

#include <memory>
#include <string>

#include "api/launcher.hpp"

namespace trunkline::tools::selftest {

// Every rank makes each roll call, in the same order. Without a launcher there is one rank.
class RollCall {
public:
    // Returns once all have answered.
    explicit RollCall(const std::string& answer);

    uint32_t rank() const noexcept { return launcher_ ? tl::number(launcher_->rank()) : 0; }
    uint32_t job_size() const noexcept { return launcher_ ? launcher_->job_size() : 1; }
    std::string answer_of(uint32_t rank) const;

private:
    std::string own_answer_;
    std::unique_ptr<tl::Launcher> launcher_;
};

}  // namespace trunkline::tools::selftest
