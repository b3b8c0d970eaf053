// The descriptors from which libibverbs reads events. Each shares the descriptor of one of the adapter's own
// queues of events, and puts those in Linux's form as they are read. Everything throws Refusal.
#pragma once

#include "softdev/mlx5/device_file.hpp"

namespace softdev::mlx5 {

int open_async_events(DeviceFile& device);
int open_completion_channel(DeviceFile& device);

// Each refuses a descriptor of another kind, or of another device file.
void check_async_events(const DeviceFile& device, int descriptor);
Channel& find_completion_channel(const DeviceFile& device, int descriptor);

}  // namespace softdev::mlx5
