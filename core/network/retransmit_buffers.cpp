#include "core/network/retransmit_buffers.hpp"

#include <algorithm>

namespace tl::network {

RetransmitBuffers::RetransmitBuffers(RailDevice& device, const RetransmitSizes& sizes) : device_(device) {
    for (size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
        classes_[size_class] = {.available = sizes[size_class].most_slots, .size = sizes[size_class]};
        if (!grow(size_class)) {
            throw Error(Status::no_resource,
                        "cannot pin memory for frames; check the memlock limit ('ulimit -l')");
        }
    }
}

bool RetransmitBuffers::grow_for(const Route& route, size_t size_class) noexcept {
    return within_share(route, size_class) && grow(size_class) && within_share(route, size_class);
}

bool RetransmitBuffers::empty() const noexcept {
    return std::ranges::all_of(classes_,
                               [](const Class& each) { return each.available == each.size.most_slots; });
}

bool RetransmitBuffers::grow(size_t size_class) noexcept {
    Class& slots = classes_[size_class];
    const size_t slot_size = kClassSize[size_class];
    try {
        blocks_.emplace_back(slots.size.block_slots);
    } catch (const std::bad_alloc&) {
        return false;
    }
    const auto block = device_.pin_block(slots.size.block_slots * slot_size, BlockUse::own);
    if (!block) {
        // Shares are parts of what can really be had, so the class stays at the size that it has reached.
        blocks_.pop_back();
        slots.available -= slots.size.most_slots - slots.pinned;
        slots.size.most_slots = slots.pinned;
        return false;
    }
    std::byte* data = block->data;
    for (Frame& frame : blocks_.back()) {
        frame = {.next = slots.free,
                 .data = data,
                 .local_key = block->local_key,
                 .size_class = static_cast<uint8_t>(size_class)};
        slots.free = &frame;
        data += slot_size;
    }
    slots.pinned += slots.size.block_slots;
    return true;
}

}  // namespace tl::network
