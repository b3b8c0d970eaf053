// Regions that neighbours map, so that their puts, gets and atomics are loads and stores.
//
// They lie in the segment's file, behind the segment, and so cost no descriptor. No part of the file is used
// twice: a neighbour that is stopped in the middle of an access to a region that is then revoked can reach
// no later one.
#pragma once

#include "links/shm/doorbell.hpp"
#include "links/shm/neighbour.hpp"

namespace tl::shm {

class SharedRegions {
public:
    SharedRegions(const os::Descriptor& file, const os::Mapping& segment) noexcept
        : file_(file),
          segment_(segment_in(segment)),
          first_offset_(os::whole_pages(segment.size())),
          next_offset_(first_offset_) {}
    SharedRegions(const SharedRegions&) = delete;
    SharedRegions& operator=(const SharedRegions&) = delete;

    // A neighbour that is stopped would keep the file, and with it all of their pages.
    ~SharedRegions() { os::discard_pages(file_, first_offset_, next_offset_ - first_offset_); }

    // As in Link.
    SharedRegion share(const RegionTerms& terms) noexcept;
    void unshare(uint16_t place, bool discards) noexcept;

private:
    uint16_t find_free_place() noexcept;

    const os::Descriptor& file_;
    Segment& segment_;
    uint64_t first_offset_;
    uint64_t next_offset_;
    size_t last_place_ = 0;
};

// As Link::map, for an attached neighbour. It needs nothing of that neighbour, but only works through /proc.
MappedRegion map_region(const Address& own, const Neighbour& neighbour, uint16_t place,
                        const RegionTerms& terms, Doorbell& doorbell) noexcept;

}  // namespace tl::shm
