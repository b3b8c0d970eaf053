// What Linux's uverbs core and its mlx5 driver do for each command, in the structures of the `write`
// interface. The ioctl methods are translated into these. Everything throws Refusal.
#pragma once

#include <rdma/mlx5-abi.h>

#include <cstring>

#include "softdev/mlx5/device_file.hpp"

namespace softdev::mlx5 {

// The part of a command and of its response that only the driver understands.
struct DriverData {
    // Either side may know a longer structure than the other.
    template <typename Structure>
    Structure read(size_t least = sizeof(Structure)) const {
        require(input.size() >= least, EINVAL, "the driver's part of the command is too short");
        Structure structure{};
        std::memcpy(&structure, input.data(), std::min(input.size(), sizeof(structure)));
        return structure;
    }

    template <typename Structure>
    void answer(const Structure& structure) const {
        if (!output.empty()) {
            std::memcpy(output.data(), &structure, std::min(output.size(), sizeof(structure)));
        }
    }

    std::span<const std::byte> input;
    std::span<std::byte> output;
};

struct Call {
    DeviceFile& file;
    DriverData driver;
};

// The longest WQEs.
inline constexpr uint32_t kSendWqeBytes = 1024;
inline constexpr uint32_t kReceiveWqeBytes = 512;

// An SRQ's WQE spends one segment on its link.
inline uint32_t max_srq_sge(const Settings& settings) {
    return std::max<uint32_t>(settings.max_sge - 1, 1);
}

// The device, in device_commands.cpp.
void get_context(const Call& call);
ib_uverbs_ex_query_device_resp query_device(const Call& call, const ib_uverbs_ex_query_device& command);
ib_uverbs_query_port_resp query_port(const Call& call, const ib_uverbs_query_port& command);
ib_uverbs_alloc_pd_resp alloc_pd(const Call& call, const ib_uverbs_alloc_pd& command);
void dealloc_pd(const Call& call, const ib_uverbs_dealloc_pd& command);
ib_uverbs_reg_mr_resp reg_mr(const Call& call, const ib_uverbs_reg_mr& command);
void dereg_mr(const Call& call, const ib_uverbs_dereg_mr& command);
ib_uverbs_create_ah_resp create_ah(const Call& call, const ib_uverbs_create_ah& command);
void destroy_ah(const Call& call, const ib_uverbs_destroy_ah& command);
ib_uverbs_open_xrcd_resp open_xrcd(const Call& call, const ib_uverbs_open_xrcd& command);
void close_xrcd(const Call& call, const ib_uverbs_close_xrcd& command);

// Completion queues and SRQs, in queue_commands.cpp.
ib_uverbs_ex_create_cq_resp create_cq(const Call& call, const ib_uverbs_ex_create_cq& command);
ib_uverbs_destroy_cq_resp destroy_cq(const Call& call, const ib_uverbs_destroy_cq& command);
ib_uverbs_create_srq_resp create_srq(const Call& call, const ib_uverbs_create_xsrq& command);
void modify_srq(const Call& call, const ib_uverbs_modify_srq& command);
ib_uverbs_query_srq_resp query_srq(const Call& call, const ib_uverbs_query_srq& command);
ib_uverbs_destroy_srq_resp destroy_srq(const Call& call, const ib_uverbs_destroy_srq& command);

// Queue pairs, in qp_commands.cpp.
ib_uverbs_ex_create_qp_resp create_qp(const Call& call, const ib_uverbs_ex_create_qp& command);
ib_uverbs_create_qp_resp open_qp(const Call& call, const ib_uverbs_open_qp& command);
void modify_qp(const Call& call, const ib_uverbs_modify_qp& command);
ib_uverbs_query_qp_resp query_qp(const Call& call, const ib_uverbs_query_qp& command);
ib_uverbs_destroy_qp_resp destroy_qp(const Call& call, const ib_uverbs_destroy_qp& command);

// Linux pins a ring and its doorbell record, and so refuses memory that is not mapped.
std::byte* pinned_ring(uint64_t address, size_t bytes);
__be32* pinned_doorbell(uint64_t address);

}  // namespace softdev::mlx5
