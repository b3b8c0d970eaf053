// The library's own memory that one adapter has registered, which stays within the rail's share of the pinned
// budget. A block is either mapped here, or adopted from the network's FrameMemory.
#pragma once

#include <list>

#include "core/network/rail_device.hpp"
#include "os/mapping.hpp"
#include "verbs/registrations.hpp"

namespace tl::srq {

class PinnedBlocks {
public:
    // When the device refuses a block, `registrations` is asked to shed some of its own.
    PinnedBlocks(LinkHost& host, const verbs::Port& port, verbs::Registrations& registrations,
                 uint64_t budget)
        : host_(host), port_(port), registrations_(registrations), budget_(budget) {}
    PinnedBlocks(const PinnedBlocks&) = delete;
    PinnedBlocks& operator=(const PinnedBlocks&) = delete;
    ~PinnedBlocks();

    // As RailDevice's pin_block, unpin_block, adopt_block and abandon_block.
    std::optional<network::PinnedBlock> pin(size_t size, network::BlockUse use) noexcept;
    void unpin(const network::PinnedBlock& block) noexcept;
    bool adopt(uint32_t number, std::span<std::byte> memory) noexcept;
    void abandon(uint32_t number) noexcept;

    // As Adapter's.
    uint32_t local_key_of(uint32_t block) const noexcept { return frame_keys_[block]; }
    void set_own_frame_key(uint32_t key) noexcept { frame_keys_.front() = key; }

private:
    struct Block {
        os::Mapping memory;  // empty if it is the network's
        size_t size = 0;
        uint32_t number = 0;  // in the network's FrameMemory, if it is there
        verbs::Mr registration;
    };

    bool has_room_for(size_t size) noexcept;
    const Block* add(Block block, std::byte* data, unsigned access);
    void remove(std::list<Block>::iterator block) noexcept;

    LinkHost& host_;
    const verbs::Port& port_;
    verbs::Registrations& registrations_;
    uint64_t budget_;
    std::list<Block> blocks_;
    uint64_t pinned_ = 0;
    std::vector<uint32_t> frame_keys_{0};
};

}  // namespace tl::srq
