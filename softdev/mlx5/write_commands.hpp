// The commands of the `write` interface: their framing, and which there are. Everything throws Refusal.
#pragma once

#include "softdev/mlx5/commands.hpp"

namespace softdev::mlx5 {

void run_written_command(DeviceFile& file, std::span<const std::byte> bytes);

// The same without the framing, as INVOKE_WRITE carries it.
void run_command(const Call& call, uint32_t number, std::span<const std::byte> input,
                 std::span<std::byte> output);

}  // namespace softdev::mlx5
