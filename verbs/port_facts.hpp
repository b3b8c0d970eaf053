// What the host's devices say about their ports, as plain values on which a choice can be made and tested.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "verbs/handle.hpp"
#include "verbs/port_address.hpp"

namespace tl::verbs {

struct Gid {
    uint8_t index = 0;
    Fabric fabric = Fabric::infiniband;
    GidBytes bytes{};
};

struct PortFacts {
    std::string device;
    uint8_t number = 0;   // 0 if the device could not be opened
    std::string failure;  // why nothing below is known
    ibv_port_attr attributes{};
    std::vector<Gid> gids;        // on iWARP, the IP addresses of its network interface
    std::vector<uint16_t> pkeys;  // by index

    std::string name() const;  // "mlx5_0:1"
    uint32_t megabits() const noexcept;
};

class DeviceList {
public:
    DeviceList() noexcept : list_(ibv_get_device_list(nullptr)) {}

    // Reading a whole partition table costs a system call an entry, so the first alone is the default.
    std::vector<PortFacts> read_ports(bool all_pkeys) const;

    // Null if there is none of that name.
    ibv_device* find(const std::string& name) const noexcept;

private:
    Handle<ibv_device*, ibv_free_device_list> list_;
};

}  // namespace tl::verbs
