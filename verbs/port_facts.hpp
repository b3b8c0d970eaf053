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
    // Also prepares libibverbs for forks, where the kernel needs that, since it must precede every device.
    DeviceList() noexcept;

    bool empty() const noexcept { return !list_ || *list_.get() == nullptr; }

    // Why a fork may take the queues of a device away, as an errno; or 0.
    int fork_error() const noexcept { return fork_error_; }

    // Reading a whole partition table costs a system call an entry, so the default is to stop at the first
    // full membership.
    std::vector<PortFacts> read_ports(bool all_pkeys) const;

    // Null if there is none of that name.
    ibv_device* find(const std::string& name) const noexcept;

private:
    Handle<ibv_device*, ibv_free_device_list> list_;
    int fork_error_ = 0;
};

}  // namespace tl::verbs
