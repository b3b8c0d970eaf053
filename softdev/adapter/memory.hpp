// Protection domains. A domain's serial number stands for it in the fabric.
#pragma once

#include "softdev/adapter/context.hpp"

namespace softdev {

struct Pd : Object, ibv_pd {
    explicit Pd(Context& owner) : Object(owner, SOFTDEV_PDS), ibv_pd{&owner.context, 0} {}
};

}  // namespace softdev
