#include "srq/pinned_blocks.hpp"

#include <algorithm>

#include "srq/sizing.hpp"

namespace tl::srq {

PinnedBlocks::~PinnedBlocks() {
    host_.counters().pinned_bytes.subtract(pinned_);
}

bool PinnedBlocks::has_room_for(size_t size) noexcept {
    const bool has_room = pinned_ + size + os::page_size() <= budget_;  // with the FlushByte's page
    host_.counters().pinned_budget_hits += has_room ? 0 : 1;
    return has_room;
}

// Null if the device refuses. Throws std::bad_alloc.
const PinnedBlocks::Block* PinnedBlocks::add(Block block, std::byte* data, unsigned access) {
    do {
        block.registration = verbs::register_memory(port_.pd(), data, block.size, access);
    } while (!block.registration && registrations_.shed());
    if (!block.registration) {
        host_.log().info("cannot pin ", size_text(block.size),
                         " more: ", error_text(block.registration.error()));
        return nullptr;
    }
    const Block& added = blocks_.emplace_back(std::move(block));
    pinned_ += added.size;
    host_.counters().pinned_bytes.add(added.size);
    return &added;
}

void PinnedBlocks::remove(std::list<Block>::iterator block) noexcept {
    if (block != blocks_.end()) {
        pinned_ -= block->size;
        host_.counters().pinned_bytes.subtract(block->size);
        blocks_.erase(block);
    }
}

std::optional<network::PinnedBlock> PinnedBlocks::pin(size_t size, network::BlockUse use) noexcept {
    const unsigned access =
        IBV_ACCESS_LOCAL_WRITE | (use == network::BlockUse::own ? 0 : IBV_ACCESS_REMOTE_WRITE);
    size = whole_pages(size);
    if (!has_room_for(size)) {
        return std::nullopt;
    }
    try {
        os::Mapping memory = os::Mapping::anonymous(size);
        std::byte* const data = memory.data();
        if (const Block* block = add({.memory = std::move(memory), .size = size}, data, access)) {
            return network::PinnedBlock{data, block->registration->lkey, block->registration->rkey};
        }
    } catch (const std::exception&) {
        return std::nullopt;  // the host has no memory left
    }
    return std::nullopt;
}

void PinnedBlocks::unpin(const network::PinnedBlock& block) noexcept {
    remove(std::ranges::find(blocks_, block.data, [](const Block& each) { return each.memory.data(); }));
}

bool PinnedBlocks::adopt(uint32_t number, std::span<std::byte> memory) noexcept {
    const size_t size = whole_pages(memory.size());
    try {
        frame_keys_.resize(number + 1);
        const Block* block =
            has_room_for(size) ? add({.size = size, .number = number}, memory.data(), IBV_ACCESS_LOCAL_WRITE)
                               : nullptr;
        frame_keys_[number] = block != nullptr ? block->registration->lkey : 0;
        return block != nullptr;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

void PinnedBlocks::abandon(uint32_t number) noexcept {
    remove(std::ranges::find(blocks_, number, &Block::number));
}

}  // namespace tl::srq
