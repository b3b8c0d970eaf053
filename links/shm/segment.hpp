// The shared memory of one endpoint: all that its neighbours write to it. Frames live with their receiver, so
// they outlast their sender, and a stopped receiver holds nobody's memory but its own.
//
// All zeroes is the initial state, and a page becomes resident only when it is first used. Changing anything
// here changes kWireVersion.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/base/prefetch.hpp"
#include "core/peers/link.hpp"
#include "os/process_memory.hpp"

namespace tl::shm {

// Processors fetch lines in pairs, so words with different writers stand two lines apart.
inline constexpr size_t kApart = 2 * kLine;

// Beyond this, overlapping the two sides' copies gains more than a rendezvous costs.
inline constexpr size_t kMaxPayload = 12 * kKiB;
inline constexpr size_t kMaxFrame = kMaxHeaderSize + kMaxPayload;

// The number of a neighbour's seat in this segment, from 1 on.
using SenderId = uint16_t;
inline constexpr SenderId kNobody = 0;
inline constexpr size_t kSenderIds = 8192;

inline constexpr size_t kWordBits = 64;

template <size_t Bits>
struct SharedBits {
    std::array<std::atomic<uint64_t>, Bits / kWordBits> words;

    // Returns whether the bit was clear.
    bool set(size_t bit) noexcept { return (words[bit / kWordBits].fetch_or(mask(bit)) & mask(bit)) == 0; }
    void clear(size_t bit) noexcept { words[bit / kWordBits].fetch_and(~mask(bit)); }
    bool has(size_t bit) const noexcept { return (words[bit / kWordBits].load() & mask(bit)) != 0; }

    // Clears every bit, and visits those that were set.
    template <typename Visit>
    void take(Visit visit) noexcept {
        for (size_t index = 0; index < words.size(); ++index) {
            uint64_t word = words[index].load() == 0 ? 0 : words[index].exchange(0);
            for (; word != 0; word &= word - 1) {
                visit(index * kWordBits + static_cast<size_t>(std::countr_zero(word)));
            }
        }
    }

    static constexpr uint64_t mask(size_t bit) noexcept { return uint64_t{1} << (bit % kWordBits); }
};

// ---- Seats: see seats.hpp.

// Why the owner takes no frames from a seat.
enum class Refusal : uint8_t { none, stranger, restarted, given_up };

// Why its holder will never write to the segment again.
enum class Farewell : uint8_t { none, closed, given_up };

struct Seat {
    std::atomic<uint64_t> holder;  // its incarnation, or 0
    std::atomic<Refusal> refusal;
    std::atomic<Farewell> farewell;
    PackedAddress address;  // whole before the holder's first frame
};

// ---- Rings: see ring.hpp.

inline constexpr size_t kRings = 16;
inline constexpr size_t kRingSize = 256 * kKiB;
inline constexpr size_t kMaxRingPayload = 32 * kKiB;
inline constexpr size_t kMaxRingFrame = kMaxHeaderSize + kMaxRingPayload;
inline constexpr uint8_t kNoRing = UINT8_MAX;

struct Ring {
    alignas(kApart) std::atomic<uint64_t> consumed;
    std::atomic<bool> leave;  // the receiver wants the ring for a busier neighbour

    // A frame that starts near the end runs on into the slack, and so is never split.
    alignas(kApart) std::array<std::byte, kRingSize + kMaxRingFrame> bytes;
};

// ---- The shared queue: see shared_queue.hpp.

inline constexpr size_t kSmallCells = 192;
inline constexpr size_t kLargeCells = 64;
inline constexpr size_t kCells = kSmallCells + kLargeCells;

struct CellHeader {
    uint32_t length;
    uint16_t sequence;  // counts one sender's cells
    uint8_t then_ring;  // the sender's next frames are in this ring, or kNoRing
};

template <size_t Capacity>
struct alignas(kApart) Cell {
    CellHeader header;
    std::array<std::byte, Capacity> frame;
};

inline constexpr size_t kSmallFrame = 8 * kLine - sizeof(CellHeader);

// ---- Shared regions: see shared_regions.hpp.

struct RegionPlace {
    std::atomic<RecordId> holder;  // none while the place is free
    std::atomic<uint64_t> offset;  // in the segment's file
    std::atomic<uint64_t> length;
    std::atomic<bool> is_writable;
};

inline constexpr size_t kRegionPlaces = size_t{1} << kPlaceBits;

// One spare cell for each seat follows this structure.
struct Segment {
    // Read on every send, and written only around a sleep: see doorbell.hpp.
    alignas(kApart) std::atomic<uint32_t> nap;
    std::atomic<bool> closed;
    std::atomic<bool> bypasses;  // the owner reaches some neighbour by another link
    uint64_t job_key;
    uint64_t join_key;
    uint64_t incarnation;
    uint64_t mapped_at;  // in its owner's address space

    // `news` is read on every poll, and says that cells are ready.
    alignas(kApart) std::atomic<uint32_t> news;
    std::atomic<bool> room_wanted;
    std::atomic<uint32_t> rounds;  // odd while the owner reads the queue
    SharedBits<kCells> ready;

    // The incarnation into whose memory the owner is copying, or 0: see direct_copy.hpp.
    alignas(kApart) std::atomic<uint64_t> writing_to;
    std::atomic<uint32_t> writing_thread;
    os::WriteTarget write_target;

    alignas(kApart) std::atomic<SenderId> last_seat;  // none beyond it has ever been taken
    SharedBits<kSenderIds> ready_spares;
    alignas(kApart) std::array<std::atomic<SenderId>, kRings> ring_holders;
    alignas(kApart) std::array<std::atomic<SenderId>, kCells> cell_holders;
    alignas(kApart) SharedBits<kSenderIds> waiting_for_room;

    PackedAddress owner;  // whole before it answers a handshake, for those who know only its name

    std::array<Cell<kSmallFrame>, kSmallCells> small_cells;
    std::array<Seat, kSenderIds> seats;
    alignas(kApart) std::array<RegionPlace, kRegionPlaces> regions;
    std::array<Cell<kMaxFrame>, kLargeCells> large_cells;
    std::array<Ring, kRings> rings;
};

// A few more than the job has ranks, so that a process that must be refused can be told why. One that takes
// guests has all.
constexpr SenderId seats_for(const AddressHead& owner, uint32_t job_size) noexcept {
    constexpr size_t kForStrangers = 16;
    return static_cast<SenderId>(
        std::min(owner.circle != 0 ? kSenderIds : job_size + kForStrangers, kSenderIds - 1));
}

// Up to the end of that seat's spare cell.
constexpr size_t segment_size(SenderId seats) noexcept {
    return sizeof(Segment) + seats * sizeof(Cell<kMaxFrame>);
}

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock would not be shared between processes");
static_assert(sizeof(Segment) < 31 * kMiB / 4);

}  // namespace tl::shm
