// One peer's incoming pieces, put in order, rid of duplicates and joined into frames.
//
// A frame of one piece that comes in its turn is not copied. Anything else needs a reassembly buffer, and an
// early piece memory too, from a stock that all peers share. A piece that finds none is dropped as if it were
// lost; one that has been reported as held is dropped only by starting over.
#pragma once

#include <memory>

#include "core/network/wire.hpp"
#include "links/ud/wire.hpp"

namespace tl::ud {

using network::kLongestFrame;

struct EarlyPiece {
    std::unique_ptr<std::byte[]> data;
    uint16_t length = 0;
    bool ends_frame = false;
};

struct Reassembly {
    std::unique_ptr<Reassembly> next_spare;
    uint64_t held = 0;  // as in Header
    size_t length = 0;
    bool is_untouched = false;                   // since the last look
    std::array<EarlyPiece, kSpan> early;         // by number, modulo the span
    std::array<std::byte, kLongestFrame> frame;  // left untouched, so that only what is used is resident
};

struct StockLimits {
    uint32_t reassemblies = 256;
    size_t early_bytes = 2 * kMiB;
};

// Allocates only as it is used.
class Stock {
public:
    explicit Stock(const StockLimits& limits) : left_(limits) {}

    std::unique_ptr<Reassembly> take_reassembly() noexcept;
    void give_back(std::unique_ptr<Reassembly> reassembly) noexcept;

    bool keep(const Packet& packet, EarlyPiece& place) noexcept;
    void discard(EarlyPiece& piece) noexcept;

    const StockLimits& left() const noexcept { return left_; }

private:
    StockLimits left_;
    std::unique_ptr<Reassembly> spare_;
};

class FrameSink {
public:
    virtual void deliver(Bytes frame) noexcept = 0;

protected:
    ~FrameSink() = default;
};

class ReceiveWindow {
public:
    enum class Arrival : uint8_t { in_turn, out_of_turn, duplicate, dropped, malformed };

    // The sink may call `describe`, and nothing else here.
    Arrival accept(const Packet& packet, Stock& stock, FrameSink& sink) noexcept;

    // For a packet with no piece.
    void note(Stamp stamp) noexcept { echo_ = stamp; }

    // Fills in the receiver's part of a header, but for the window.
    void describe(Header& header) const noexcept;

    // Whether it holds something of the stock, and no piece has come since the last call.
    bool has_stood_still() noexcept { return reassembly_ && std::exchange(reassembly_->is_untouched, true); }

    void start_over(Stock& stock) noexcept;
    void clear(Stock& stock) noexcept;

private:
    Arrival hold(const Packet& packet, int place, Stock& stock) noexcept;
    bool join(Bytes piece, bool ends_frame, FrameSink& sink) noexcept;

    std::unique_ptr<Reassembly> reassembly_;
    Number expected_ = kFirstNumber;
    Stamp echo_ = kStampBeforeFirst;
};

}  // namespace tl::ud
