#include "softdev/mlx5/ioctl_attributes.hpp"

namespace softdev::mlx5 {

Attributes::Attributes(ib_uverbs_ioctl_hdr& header, uint16_t first, uint16_t count)
    : attributes_(&header.attrs[0], header.num_attrs) {
    for (const ib_uverbs_attr& attribute : attributes_) {
        const uint16_t id = attribute.attr_id;
        const bool is_known =
            (id >= first && id < first + count) || id == UVERBS_ATTR_UHW_IN || id == UVERBS_ATTR_UHW_OUT;
        require(is_known || (attribute.flags & UVERBS_ATTR_F_MANDATORY) == 0, EPROTONOSUPPORT,
                "the method does not know a mandatory attribute");
        require(find(id) == &attribute && attribute.attr_data.reserved == 0, EINVAL,
                "an attribute comes twice, or has a reserved field set");
    }
}

ib_uverbs_attr* Attributes::find(uint16_t id) const {
    const auto found = std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
    return found == attributes_.end() ? nullptr : &*found;
}

ib_uverbs_attr& Attributes::required(uint16_t id) const {
    ib_uverbs_attr* attribute = find(id);
    require(attribute != nullptr, EINVAL, "a mandatory attribute is missing");
    return *attribute;
}

void Attributes::require_all(std::initializer_list<uint16_t> ids) const {
    for (const uint16_t id : ids) {
        required(id);
    }
}

// Up to 8 bytes lie in the attribute itself.
std::span<const std::byte> Attributes::input(uint16_t id) const {
    const ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr) {
        return {};
    }
    const bool is_inline = attribute->len <= sizeof(attribute->data);
    const void* start = is_inline ? &attribute->data : reinterpret_cast<const void*>(attribute->data);
    return {static_cast<const std::byte*>(start), attribute->len};
}

std::span<std::byte> Attributes::output(uint16_t id) const {
    ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr) {
        return {};
    }
    require(attribute->data != 0 || attribute->len == 0, EFAULT, "an attribute has no place for its output");
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    return {reinterpret_cast<std::byte*>(attribute->data), attribute->len};
}

uint64_t Attributes::number_or_zero(uint16_t id) const {
    if (!has(id)) {
        return 0;
    }
    return required(id).len == sizeof(uint32_t) ? value<uint32_t>(id) : value<uint64_t>(id);
}

}  // namespace softdev::mlx5
