// What the card's rings share: their entries are big-endian, and the driver tells its position in each
// through a doorbell record in ordinary memory. That record says all that the doorbell page does.
#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softdev::mlx5 {

// Queue pair numbers, user indexes and a completion queue's positions have 24 bits.
inline constexpr uint32_t kNumberMask = (1U << 24) - 1;

// A WQE is made of segments of this size.
inline constexpr uint32_t kSegmentBytes = 16;

// Acquires what the driver wrote before it: the WQEs, or that it has finished with the CQEs.
inline uint32_t read_doorbell(__be32& record) {
    return be32toh(std::atomic_ref(record).load(std::memory_order_acquire));
}

inline ibv_sge sge_of(const mlx5_wqe_data_seg& segment) {
    return {be64toh(segment.addr), be32toh(segment.byte_count), be32toh(segment.lkey)};
}

}  // namespace softdev::mlx5
