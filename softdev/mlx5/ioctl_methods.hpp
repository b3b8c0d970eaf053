// The ioctl methods of Linux 6.12 that libibverbs and libmlx5 use. Throws Refusal.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include "softdev/mlx5/device_file.hpp"

namespace softdev::mlx5 {

void run_method(DeviceFile& file, ib_uverbs_ioctl_hdr& header);

}  // namespace softdev::mlx5
