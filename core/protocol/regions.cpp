#include "core/protocol/regions.hpp"

#include "os/address_space.hpp"
#include "os/usable_memory.hpp"
#include "os/valgrind.hpp"

namespace tl {
namespace {

// Every one-sided operation checks its key, so no word's product waits for another's.
uint64_t fold(uint64_t word, uint64_t salt) noexcept {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    const auto product = static_cast<__uint128_t>(word ^ (salt + 1) * kOdd) * kOdd;
    return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
}

uint32_t narrow(uint64_t hash) noexcept {
    return static_cast<uint32_t>(hash ^ hash >> 32);
}

// Empty if peers' accesses can be carried out there. Otherwise the first would crash this process.
std::string_view flaw_of(std::span<std::byte> memory, bool writable) noexcept {
    using Rights = os::MemoryRights;
    const auto begin = reinterpret_cast<uintptr_t>(memory.data());
    const Rights wanted = writable ? Rights::write : Rights::read;
    const Rights found = memory.empty() ? wanted : os::rights_to({begin, begin + memory.size()}, wanted);
    if (found == wanted) {
        return {};
    }
    if (found == Rights::read) {
        return "is read-only; expose it with TL_EXPOSE_READ_ONLY";
    }
    return found == Rights::none ? "can be neither read nor written" : "is not mapped";
}

}  // namespace

uint32_t Key::secret() const noexcept {
    return narrow(fold(static_cast<uint64_t>(region), incarnation));
}

uint32_t Key::right_checksum() const noexcept {
    const auto words = std::bit_cast<std::array<uint64_t, sizeof(Key) / sizeof(uint64_t)>>(*this);
    uint64_t hash = fold(incarnation, words.size() - 1);
    for (size_t index = 0; index + 1 < words.size(); ++index) {
        hash += fold(words[index], index);
    }
    return narrow(hash);
}

Status Regions::check_flags(const char* name, unsigned flags) noexcept {
    const bool are_known = (flags & ~unsigned{Key::read_only | Key::adapter_atomics}) == 0;
    return are_known ? Status::ok : error_.set(Status::bad_argument, name, ": unknown flags ", flags);
}

Status Regions::expose(std::span<std::byte> memory, unsigned flags, Key& key) noexcept {
    if (const Status status = check_flags("expose", flags); status != Status::ok) {
        return status;
    }
    if (const std::string_view flaw = flaw_of(memory, (flags & Key::read_only) == 0); !flaw.empty()) {
        return error_.set(Status::bad_argument, "expose: some of the memory ", flaw);
    }
    Region* region = slab_.acquire();
    if (region == nullptr) {
        return error_.out_of_memory("expose");
    }
    key = issue_key(*region, memory, flags);
    return Status::ok;
}

Status Regions::allocate(size_t length, unsigned flags, std::byte*& memory, Key& key) noexcept {
    if (const Status status = check_flags("allocate", flags); status != Status::ok) {
        return status;
    }
    Region* region = slab_.acquire();
    if (region == nullptr) {
        return error_.out_of_memory("allocate");
    }
    try {
        region->allocation = obtain_memory({region->id(), length, (flags & Key::read_only) == 0});
    } catch (const std::exception& refusal) {
        slab_.release(*region);
        return error_.set(Status::no_resource, "allocate: ", refusal.what());
    }
    memory = region->allocation.mapping.data();
    key = issue_key(*region, {memory, length}, flags);
    return Status::ok;
}

SharedRegion Regions::obtain_memory(const RegionTerms& terms) {
    if (terms.length == 0) {
        return {};
    }
    // The kernel would grant a file of any size, and kill the process that fills it.
    usable_memory_ = usable_memory_ != 0 ? usable_memory_ : os::usable_memory();
    if (terms.length > usable_memory_) {
        throw std::length_error(concat(terms.length, " bytes are more than the ", size_text(usable_memory_),
                                       " of memory that this process may use"));
    }
    SharedRegion memory = local_ != nullptr ? local_->share(terms) : SharedRegion{};
    if (memory.place == 0) {
        memory.mapping = os::Mapping::anonymous(terms.length);
    }
    // It is the program's, like any that it allocates.
    memory.mapping.leave_to_children();
    return memory;
}

Key Regions::issue_key(Region& region, std::span<std::byte> memory, unsigned flags) noexcept {
    const bool writable = (flags & Key::read_only) == 0;
    const PinUse use = writable ? PinUse::region : PinUse::read_only_region;
    region.pin = network_ == nullptr || memory.empty() ? std::nullopt : network_->pin(nullptr, memory, use);
    if (region.pin && writable) {
        os::note_written_from_outside(memory.data(), memory.size());
    }
    // Where no adapter can reach the region, the CPU runs all of its atomics, which is just as consistent.
    if (!region.pin || !network_->runs_atomics_on(region.pin->keys)) {
        flags &= ~unsigned{Key::adapter_atomics};
    }
    region.key = {.flags = static_cast<uint16_t>(flags | (region.pin ? Key::registered : 0)),
                  .place = region.allocation.place,
                  .owner = own_.key_owner(),
                  .region = region.id(),
                  .address = region.pin ? region.pin->address : reinterpret_cast<uintptr_t>(memory.data()),
                  .length = memory.size(),
                  .keys = region.pin ? region.pin->keys : RemoteKeys{},
                  .incarnation = static_cast<uint32_t>(own_.incarnation)};
    region.key.checksum = region.key.right_checksum();
    region.data = memory.data();
    region.holder = region.id();
    return region.key;
}

Status Regions::revoke(const Key& key) noexcept {
    Region* region = slab_.find(key.region);
    if (region == nullptr || !key.is_whole() || region->key.checksum != key.checksum) {
        return error_.set(Status::bad_key, "revoke: the key names no region that this endpoint has exposed");
    }
    remove(*region, true);
    region->allocation = {};
    return Status::ok;
}

void Regions::revoke_all() noexcept {
    slab_.for_each([this](Region& region) { remove(region, false); });
}

void Regions::remove(Region& region, bool discards) noexcept {
    if (region.pin) {
        network_->unpin(*region.pin);
    }
    if (region.allocation.place != 0) {
        local_->unshare(region.allocation.place, discards);
    }
    region.holder = RecordId{};
    slab_.release(region);
}

const std::atomic<RecordId>* Regions::holder_of(const Key& key) const noexcept {
    const Region* region = slab_.find(key.region);
    return region != nullptr && region->key.checksum == key.checksum ? &region->holder : nullptr;
}

const Regions::Region* Regions::find_region(RecordId region, uint32_t secret) const noexcept {
    const Region* found = slab_.find(region);
    return found != nullptr && found->key.secret() == secret ? found : nullptr;
}

const Key* Regions::find(RecordId region, uint32_t secret) const noexcept {
    const Region* found = find_region(region, secret);
    return found != nullptr ? &found->key : nullptr;
}

std::byte* Regions::locate(RecordId region, uint32_t secret, uint64_t offset, uint64_t length,
                           bool writes) const noexcept {
    const Region* found = find_region(region, secret);
    if (found == nullptr || !found->key.covers(offset, length) ||
        (writes && found->key.has(Key::read_only))) {
        return nullptr;
    }
    return found->data + offset;
}

}  // namespace tl
