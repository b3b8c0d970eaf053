// What the software adapter has counted in this process.
#pragma once

#include <gtest/gtest.h>
#include <softdev/control.h>

namespace test {

inline softdev_census adapter_census() {
    softdev_census counts{};
    EXPECT_EQ(softdev_process_census(&counts), 0) << softdev_last_error();
    return counts;
}

inline uint64_t adapter_total(softdev_total kind) {
    return adapter_census().total[kind];
}

}  // namespace test
