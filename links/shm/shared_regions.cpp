#include "links/shm/shared_regions.hpp"

#include "links/shm/presence.hpp"

namespace tl::shm {
namespace {

// Empty on failure.
os::Mapping map_part_of_file(const Address& owner, uint64_t offset, uint64_t length) noexcept {
    const os::Descriptor file =
        os::open_memory_file(owner.process.pid, owner.local.as<LocalDetails>().segment_file, offset + length);
    try {
        // The owner may have died, and left its process id to another.
        if (file && segment_in(os::Mapping::shared(file, kApart)).incarnation == owner.incarnation) {
            return os::Mapping::shared(file, length, offset);
        }
    } catch (const std::exception&) {
        // Its accesses go in frames.
    }
    return {};
}
static_assert(offsetof(Segment, incarnation) < kApart);

}  // namespace

uint16_t SharedRegions::find_free_place() noexcept {
    for (size_t tries = 1; tries < kRegionPlaces; ++tries) {
        last_place_ = last_place_ % (kRegionPlaces - 1) + 1;
        if (segment_.regions[last_place_].holder.load() == RecordId{}) {
            return static_cast<uint16_t>(last_place_);
        }
    }
    return 0;
}

SharedRegion SharedRegions::share(const RegionTerms& terms) noexcept {
    SharedRegion shared{.place = find_free_place()};
    if (shared.place == 0) {
        return {};
    }
    const uint64_t offset = next_offset_;
    try {
        os::grow_memory_file(file_, offset + terms.length);
        next_offset_ += os::whole_pages(terms.length);
        shared.mapping = os::Mapping::shared(file_, terms.length, offset);
    } catch (const std::exception&) {
        return {};
    }
    RegionPlace& place = segment_.regions[shared.place];
    place.offset = offset;
    place.length = terms.length;
    place.is_writable = terms.is_writable;
    place.holder = terms.id;
    return shared;
}

// The place is taken again first, so that the table's resident part stays as small as the regions are few.
void SharedRegions::unshare(uint16_t place, bool discards) noexcept {
    RegionPlace& freed = segment_.regions[place];
    freed.holder = RecordId{};
    if (discards) {
        os::discard_pages(file_, freed.offset, freed.length);
    }
    last_place_ = std::min<size_t>(last_place_, place - 1);
}

// Should the place change hands meanwhile, no access will find its holder there.
MappedRegion map_region(const Address& own, const Neighbour& neighbour, uint16_t place,
                        const RegionTerms& terms, Doorbell& doorbell) noexcept {
    const RegionPlace& offered = neighbour.segment().regions[place];
    if (offered.holder != terms.id || offered.length != terms.length ||
        offered.is_writable != terms.is_writable) {
        return {};
    }
    MappedRegion mapped{.holder = &offered.holder};
    const Address& owner = neighbour.peer->address;
    if (os::see_each_other(own.process, owner.process)) {
        doorbell.lend_descriptor(
            [&] { mapped.mapping = map_part_of_file(owner, offered.offset, terms.length); });
    }
    return mapped;
}

}  // namespace tl::shm
