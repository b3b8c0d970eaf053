// Memory that this endpoint has exposed, and the keys that name it.
//
// A key's holder checks its own accesses against the key, for a quick error. The owner checks each frame
// again here, and its adapter each RDMA request, so a revoked or altered key never reaches memory. A
// neighbour that maps the region holds the key against the terms that the owner has published.
#pragma once

#include "core/base/last_error.hpp"
#include "core/peers/link.hpp"

namespace tl {

// The public tl_key, and its own wire format.
struct Key {
    enum Flag : uint16_t { read_only = 1, adapter_atomics = 2, registered = 4 };

    uint16_t version = kWireVersion;
    uint16_t flags : 16 - kPlaceBits = 0;
    uint16_t place : kPlaceBits = 0;  // among those that its owner shares
    Rank owner{};                     // for an endpoint without a rank, the high half of its incarnation
    RecordId region{};
    uint64_t address = 0;  // what transfers call its first byte; within a page, as its virtual address
    uint64_t length = 0;
    RemoteKeys keys;
    uint32_t incarnation = 0;  // the low half of its owner's
    uint32_t checksum = 0;

    // Frames prove with it that they come from a holder of the key.
    uint32_t secret() const noexcept;

    bool has(Flag flag) const noexcept { return (flags & flag) != 0; }
    bool covers(uint64_t offset, uint64_t count) const noexcept {
        return offset <= length && count <= length - offset;
    }
    bool operator==(const Key& other) const noexcept { return std::memcmp(this, &other, sizeof other) == 0; }
    RegionTerms terms() const noexcept { return {region, length, !has(read_only)}; }
    uint32_t right_checksum() const noexcept;
    bool is_whole() const noexcept { return version == kWireVersion && checksum == right_checksum(); }
};
static_assert(sizeof(Key) == 64 && std::has_unique_object_representations_v<Key>);

// A key where the caller has it, at any alignment. Comparing it there is quicker than copying it first.
class KeyBytes {
public:
    explicit KeyBytes(const void* bytes) noexcept : bytes_(bytes) {}

    bool operator==(const Key& key) const noexcept { return std::memcmp(bytes_, &key, sizeof key) == 0; }

    Key read() const noexcept {
        Key key;
        std::memcpy(static_cast<void*>(&key), bytes_, sizeof key);
        return key;
    }

private:
    const void* bytes_;
};

class Regions {
public:
    Regions(const Address& own, LastError& error) : own_(own), error_(error) {}

    // Either may be null.
    void set_links(Link* local, Link* network) noexcept {
        local_ = local;
        network_ = network;
    }

    // A region that cannot be registered still works, through frames.
    Status expose(std::span<std::byte> memory, unsigned flags, Key& key) noexcept;

    // Likewise one that cannot be shared.
    Status allocate(size_t length, unsigned flags, std::byte*& memory, Key& key) noexcept;

    Status revoke(const Key& key) noexcept;

    // Allocated memory stays for as long as this object, since abandoned operations may use it.
    void revoke_all() noexcept;

    // For this endpoint's own accesses, as Link::map. Null unless it is the key of a region that stands.
    const std::atomic<RecordId>* holder_of(const Key& key) const noexcept;

    // The key as this side issued it, if the region still stands.
    const Key* find(RecordId region, uint32_t secret) const noexcept;

    // Null unless the region stands, covers the range and allows the access.
    std::byte* locate(RecordId region, uint32_t secret, uint64_t offset, uint64_t length,
                      bool writes) const noexcept;

private:
    struct Region : Slot {
        Key key;
        std::byte* data = nullptr;
        std::optional<Pin> pin;
        SharedRegion allocation;
        std::atomic<RecordId> holder{};
    };

    Status check_flags(const char* name, unsigned flags) noexcept;
    Key issue_key(Region& region, std::span<std::byte> memory, unsigned flags) noexcept;
    SharedRegion obtain_memory(const RegionTerms& terms);
    const Region* find_region(RecordId region, uint32_t secret) const noexcept;
    void remove(Region& region, bool discards) noexcept;

    Slab<Region> slab_;
    uint64_t usable_memory_ = 0;  // once it has been asked for
    Link* local_ = nullptr;
    Link* network_ = nullptr;
    const Address& own_;
    LastError& error_;
};

}  // namespace tl
