// A handle on an XRC domain, which is named by its adapter and the inode of a file.
#pragma once

#include "softdev/adapter/context.hpp"

namespace softdev {

struct Xrcd : Object, ibv_xrcd {
    Xrcd(Context& owner, DomainRecord& shared, int pin);
    ~Xrcd() override;

    DomainRecord& record;
    int inode_pin;  // a descriptor that keeps the inode's number from going to another file; or -1
};

}  // namespace softdev
