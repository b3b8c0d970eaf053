// The adapter's fixture with the real libmlx5 above it.
#pragma once

#include "tests/softdev/support.hpp"

namespace softdev::test {

// The parameter is whether the kernel has ioctl methods.
class ConnectX : public Adapter, public testing::WithParamInterface<bool> {
protected:
    void SetUp() override { configure(""); }

    static void configure(const std::string& settings) {
        Adapter::configure(std::string("driver=mlx5,ioctl=") + (GetParam() ? "1," : "0,") + settings);
    }
};

inline std::string interface_name(const testing::TestParamInfo<bool>& info) {
    return info.param ? "ioctl" : "write";
}

}  // namespace softdev::test
