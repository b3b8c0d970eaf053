// The attributes of one ioctl, read and answered by Linux's rules. Everything throws Refusal.
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "softdev/mlx5/commands.hpp"

namespace softdev::mlx5 {

class Attributes {
public:
    // Besides the driver's data, the method knows `count` attributes, numbered from `first`.
    Attributes(ib_uverbs_ioctl_hdr& header, uint16_t first, uint16_t count);

    bool has(uint16_t id) const { return find(id) != nullptr; }

    // Empty if it is absent.
    std::span<const std::byte> input(uint16_t id) const;
    std::span<std::byte> output(uint16_t id) const;
    DriverData driver_data() const { return {input(UVERBS_ATTR_UHW_IN), output(UVERBS_ATTR_UHW_OUT)}; }

    template <typename Value>
    Value value(uint16_t id) const {
        require(required(id).len == sizeof(Value), EINVAL, "an attribute has the wrong length");
        return DriverData{input(id)}.read<Value>();
    }

    // A constant or a set of flags, which comes in 4 or 8 bytes. 0 if it is absent.
    uint64_t number_or_zero(uint16_t id) const;

    uint32_t handle(uint16_t id) const { return static_cast<uint32_t>(required(id).data); }
    int descriptor(uint16_t id) const { return static_cast<int>(required(id).data_s64); }

    // A method checks these before it makes anything.
    void require_all(std::initializer_list<uint16_t> ids) const;

    template <typename Value>
    void answer(uint16_t id, const Value& value) const {
        DriverData{{}, output(id)}.answer(value);
    }

    // A new object's handle or descriptor.
    void answer_handle(uint16_t id, uint32_t handle) const { required(id).data = handle; }

private:
    ib_uverbs_attr* find(uint16_t id) const;
    ib_uverbs_attr& required(uint16_t id) const;

    std::span<ib_uverbs_attr> attributes_;
};

}  // namespace softdev::mlx5
