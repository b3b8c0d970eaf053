// A ring with one writer and one reader, in different processes. Neither ever waits for the other.
//
// A frame's first cache line starts with a 4-byte stamp: its length and the parity of the lap. The reader
// polls the stamp, so a frame of up to 60 bytes crosses in the one line that announces it, and the reader
// never writes to a frame's lines. A frame ends where its last line does, so a payload of whole lines is
// aligned whatever its header, which makes copying it a quarter faster. Positions count bytes and never wrap.
//
// Invariant: the line at the writer's position is the writer's own, and holds no stamp of the current lap.
#pragma once

#include "links/shm/segment.hpp"

namespace tl::shm {

namespace ring {

using Stamp = uint32_t;

inline constexpr size_t kOneLineFrame = kLine - sizeof(Stamp);
static_assert(kEagerHeaderSize + kShortPayload <= kOneLineFrame);

// In place of a length: the writer has left the ring.
inline constexpr Stamp kEnd = kRingSize - 1;

static_assert(std::has_single_bit(kRingSize) && kRingSize >= 4 * kMaxRingPayload);

// How far ahead a writer of one-line frames prefetches. Further ahead, the reader's processor takes the lines
// back before they are written.
inline constexpr size_t kPrefetchDistance = 4 * kLine;

// Longer frames are not prefetched: memcpy overwrites their lines without fetching them.
inline constexpr size_t kLongestPrefetched = kEagerHeaderSize + 2 * kKiB;
static_assert(2 * (kLongestPrefetched + 2 * kLine) <= kMaxFrame, "prefetches stay within the ring's slack");

// A stream also prefetches the lines this far ahead. Between cores that share no cache, the next
// frame's would not have come by the time that it is written.
inline constexpr size_t kStreamDistance = 4 * kKiB;

// A reader that waits for a frame of up to this footprint polls all of its lines, so that they cross
// together.
inline constexpr size_t kLongestPolled = 5 * kLine;

// Up to this one, it asks for them as soon as it has seen the stamp, and matches the message meanwhile.
inline constexpr size_t kLongestFetched = 24 * kLine;

// Never 0, so a cleared line belongs to no lap.
constexpr Stamp lap_of(uint64_t position) noexcept {
    return static_cast<Stamp>((position & kRingSize) + kRingSize);
}

constexpr size_t footprint(size_t length) noexcept {
    return (sizeof(Stamp) + length + kLine - 1) & ~(kLine - 1);
}

// A frame that ran into the slack is followed by the start of the next lap.
constexpr uint64_t after(uint64_t position, size_t length) noexcept {
    return std::min(position + footprint(length), (position | (kRingSize - 1)) + 1);
}

inline std::byte* line_at(Ring& ring, uint64_t position) noexcept {
    return ring.bytes.data() + position % kRingSize;
}

inline std::byte* frame_at(Ring& ring, uint64_t position, size_t length) noexcept {
    return line_at(ring, position) + footprint(length) - length;
}

inline std::atomic_ref<Stamp> stamp_of(std::byte* line) noexcept {
    return std::atomic_ref(*reinterpret_cast<Stamp*>(line));
}

inline std::atomic_ref<Stamp> stamp_at(Ring& ring, uint64_t position) noexcept {
    return stamp_of(line_at(ring, position));
}

}  // namespace ring

class RingWriter {
public:
    bool open() const noexcept { return ring_ != nullptr; }
    bool recalled() const noexcept { return open() && ring_->leave.load(); }

    // Carries on where the ring's last writer stopped. The reader must learn of it through a release.
    void enter(Ring& ring) noexcept {
        ring_ = &ring;
        position_ = ring.consumed.load(std::memory_order_acquire);
        stale_until_ = position_ + kRingSize;
        ring::stamp_at(ring, position_).store(0, std::memory_order_relaxed);
        refresh();
    }

    // Needs no room, by the invariant.
    void leave() noexcept {
        ring::stamp_at(*ring_, position_)
            .store(ring::lap_of(position_) | ring::kEnd, std::memory_order_release);
        *this = {};
    }

    // By what was last seen of the reader. Always false without a ring.
    bool fits(size_t length) const noexcept { return position_ + ring::footprint(length) < limit_; }

    void refresh() noexcept {
        // Acquire: the reader has finished with the lines that it gives back before they are overwritten.
        limit_ = ring_->consumed.load(std::memory_order_acquire) + kRingSize;
    }

    const std::byte* next_line() const noexcept { return ring::line_at(*ring_, position_); }

    std::byte* frame(size_t length) const noexcept {
        prefetch_frame(position_, length);
        return ring::frame_at(*ring_, position_, length);
    }

    // A frame is part of a stream if it is no answer to another.
    void commit(size_t length, bool is_streaming = false) noexcept {
        uint64_t next = position_ + kLine;
        if (length > ring::kOneLineFrame) {
            next = ring::after(position_, length);
            stale_until_ = next + kRingSize;
        }
        publish(*ring_, position_, next, length);
        // The next frame is often as long as this one.
        prefetch_frame(position_, length);
        // But lines that the reader has yet to read are left to it.
        if (is_streaming && fits(ring::kStreamDistance + length)) {
            prefetch_frame(position_ + ring::kStreamDistance, length);
        }
    }

    // A frame of one line, which `write` puts at the address that it is given.
    template <typename Write>
    void send_line(size_t length, Write write) noexcept {
        Ring& ring = *ring_;
        const uint64_t position = position_;
        std::byte* line = ring::line_at(ring, position);
        write(line + kLine - length);
        publish(ring, position, position + kLine, length);
        prefetch_for_writing(line + ring::kPrefetchDistance, kLine);
    }

private:
    // The lines that a frame there would write, but for the first, which the reader may be polling.
    void prefetch_frame(uint64_t position, size_t length) const noexcept {
        if (length <= ring::kLongestPrefetched) {
            prefetch_for_writing(ring::line_at(*ring_, position) + kLine, ring::footprint(length));
        }
    }

    void publish(Ring& ring, uint64_t position, uint64_t next, size_t length) noexcept {
        // Payload of the last lap could pass for a stamp. After a lap of one-line frames there is none, and
        // the next line is left alone.
        if (next < stale_until_) {
            ring::stamp_at(ring, next).store(0, std::memory_order_relaxed);
        }
        position_ = next;
        // Release: whoever sees the stamp sees the frame, and the cleared stamp after it.
        ring::stamp_at(ring, position)
            .store(ring::lap_of(position) | static_cast<ring::Stamp>(length), std::memory_order_release);
    }

    Ring* ring_ = nullptr;
    uint64_t position_ = 0;
    uint64_t limit_ = 0;
    uint64_t stale_until_ = 0;
};

class RingReader {
public:
    RingReader() = default;
    explicit RingReader(Ring& ring) noexcept : ring_(&ring) {
        go_to(ring.consumed.load(std::memory_order_relaxed));
    }

    // The next frame's length. Above kMaxRingFrame it is none: ask empty().
    size_t peek() const noexcept {
        // Acquire: pairs with the release in commit.
        return ring::stamp_of(line_).load(std::memory_order_acquire) ^ lap_;
    }

    // A length that is neither a frame's nor empty ends the ring, so damage cannot lead outside it.
    static bool empty(size_t peeked) noexcept { return peeked >= kRingSize; }

    // For a reader that is behind, so that the next frame crosses while this one is delivered.
    void fetch_next_stamp() const noexcept { __builtin_prefetch(line_); }

    // After an empty peek. The next frame is often as long as the last.
    void look_ahead() const noexcept {
        if (last_footprint_ > kLine && last_footprint_ <= ring::kLongestPolled) [[unlikely]] {
            fetch_rest(last_footprint_);
        }
    }

    // Moves past the next frame, which stays valid until `release`.
    Bytes take(size_t length) noexcept {
        const size_t footprint = ring::footprint(length);
        const Bytes frame{line_ + footprint - length, length};
        if (footprint > kLine && footprint <= ring::kLongestFetched) [[unlikely]] {
            fetch_rest(footprint);
        }
        last_footprint_ = footprint;
        line_ += footprint;
        position_ += footprint;
        if (line_ >= ring_->bytes.data() + kRingSize) [[unlikely]] {
            go_to(position_ & ~(kRingSize - 1));
        }
        return frame;
    }

    void release() noexcept {
        // Release: the frame has been read before the writer may use its lines again.
        ring_->consumed.store(position_, std::memory_order_release);
    }

    uint64_t position() const noexcept { return position_; }

private:
    void fetch_rest(size_t footprint) const noexcept {
        for (size_t offset = kLine; offset < footprint; offset += kLine) {
            __builtin_prefetch(line_ + offset);
        }
    }

    void go_to(uint64_t position) noexcept {
        position_ = position;
        line_ = ring::line_at(*ring_, position);
        lap_ = ring::lap_of(position);
    }

    std::byte* line_ = nullptr;
    size_t last_footprint_ = 0;
    ring::Stamp lap_ = 0;
    uint64_t position_ = 0;
    Ring* ring_ = nullptr;
};

}  // namespace tl::shm
