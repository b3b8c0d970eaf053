// Address handles. Requests share the path with the handle, to find out if it was destroyed too early.
#pragma once

#include "softdev/adapter/memory.hpp"

namespace softdev {

struct Path {
    Route route;
    ibv_grh header;
    uint8_t port;
    uint8_t sl;
    bool is_global;
    bool destroyed;
};

// The port must have no objection to the address.
std::shared_ptr<Path> make_path(Context& home, const ibv_ah_attr& address);

// On RoCE an address needs its neighbour's MAC address. If none comes, this waits without the lock, and sets
// errno to ETIMEDOUT.
bool finds_neighbour(Context& home, Lock& lock, const ibv_ah_attr& address, const char* call);

struct Ah : Object, ibv_ah {
    Ah(Context& owner, Pd& domain, const ibv_ah_attr& address);
    ~Ah() override { path->destroyed = true; }

    Use<Pd> protection;
    std::shared_ptr<Path> path;
};

}  // namespace softdev
