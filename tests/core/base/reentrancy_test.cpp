#include "core/base/reentrancy.hpp"

#include <gtest/gtest.h>

namespace tl {
namespace {

TEST(PhaseDeathTest, EachBrokenRuleIsNamed) {
    Phase<true> polling;
    EXPECT_DEATH(polling.require("only from a poll"), "broken rule: only from a poll");
    {
        const auto scope = polling.enter("no poll in a poll");
        polling.require("only from a poll");
        EXPECT_DEATH(polling.forbid("not from a poll"), "broken rule: not from a poll");
        EXPECT_DEATH((void)polling.enter("no poll in a poll"), "broken rule: no poll in a poll");
    }
    polling.forbid("not from a poll");
}

}  // namespace
}  // namespace tl
