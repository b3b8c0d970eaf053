#include "verbs/topology.hpp"

#include <hwloc.h>
#include <hwloc/openfabrics-verbs.h>

#include <climits>

namespace tl::verbs {

using Bitmap = Handle<hwloc_bitmap_s, hwloc_bitmap_free>;

void Topology::destroy(hwloc_topology* topology) noexcept {
    hwloc_topology_destroy(topology);
}

bool Topology::load() noexcept {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) {
        return false;
    }
    decltype(topology_) loading(topology);
    // Without the processors that the job may not use, a far device would seem to be near.
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
    if (hwloc_topology_load(topology) != 0) {
        return false;
    }
    topology_ = std::move(loading);
    return true;
}

unsigned Topology::distance_to(ibv_device* device) noexcept {
    const Bitmap own(hwloc_bitmap_alloc());
    const Bitmap both(hwloc_bitmap_alloc());
    if (!own || !both || (!topology_ && !load()) ||
        hwloc_get_cpubind(topology_.get(), own.get(), HWLOC_CPUBIND_THREAD) != 0 ||
        hwloc_ibv_get_device_cpuset(topology_.get(), device, both.get()) != 0) {
        return UINT_MAX;
    }
    hwloc_bitmap_or(both.get(), both.get(), own.get());
    const hwloc_obj* cover = hwloc_get_obj_covering_cpuset(topology_.get(), both.get());
    if (cover == nullptr) {
        cover = hwloc_get_root_obj(topology_.get());
    }
    return static_cast<unsigned>(hwloc_bitmap_weight(cover->cpuset));
}

}  // namespace tl::verbs
