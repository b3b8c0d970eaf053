// Copying a long payload into a neighbour's memory, in whichever of two ways is faster just now.
//
// Between cores that share a cache, ordinary stores are best. Between those that do not, each line must first
// be won back from the reader, and stores that bypass the cache take half the time. The topology does not
// tell which holds, since processes migrate and hypervisors hide it. So one copy in many is a trial, whose
// two halves are timed in the two ways.
#pragma once

#include "core/base/types.hpp"

namespace tl::shm {

// Weighs the trials. One that was disturbed changes nothing, and a real change is followed within a few
// copies.
class CopyVotes {
public:
    bool bypasses() const noexcept { return votes_ > 0; }

    // Counts a copy, and returns whether it is to be a trial.
    bool trial_due() noexcept { return copies_to_trial_-- == 0; }

    void record(uint64_t cached_time, uint64_t bypassing_time) noexcept {
        // Bypassing must win clearly, because the reader then has to fetch from memory.
        const int votes = votes_ + (2 * cached_time > 3 * bypassing_time ? 1 : -1);
        const bool settled = votes > kMostVotes || votes < -kMostVotes;
        votes_ = settled ? votes_ : static_cast<int8_t>(votes);
        copies_to_trial_ = settled ? kCopiesWhenSettled : kCopiesInDoubt;
    }

private:
    static constexpr int kMostVotes = 3;
    static constexpr uint8_t kCopiesWhenSettled = 127;
    static constexpr uint8_t kCopiesInDoubt = 3;

    int8_t votes_ = 0;
    uint8_t copies_to_trial_ = 0;
};

// For kBulkCopyFrom bytes or more: a shorter trial would time its fences. Afterwards the bytes are ordered
// like ordinary stores, so a release publishes them.
void copy_bulk(CopyVotes& votes, std::byte* into, Bytes from) noexcept;

}  // namespace tl::shm
