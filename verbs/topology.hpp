// How far each device is from this thread's processors, by hwloc.
#pragma once

#include <infiniband/verbs.h>

#include "verbs/handle.hpp"

struct hwloc_topology;

namespace tl::verbs {

class Topology {
public:
    // The processors under the smallest part of the machine that holds both, so smaller is nearer. All
    // devices are equally far if hwloc cannot tell. The first call loads the topology, which is slow.
    unsigned distance_to(ibv_device* device) noexcept;

private:
    static void destroy(hwloc_topology* topology) noexcept;

    bool load() noexcept;

    Handle<hwloc_topology, destroy> topology_;
};

}  // namespace tl::verbs
