#include "links/ud/receiver.hpp"

namespace tl::ud {
namespace {

// What malloc adds to a block, so that tiny pieces too keep within the limit.
constexpr size_t kAllocationOverhead = 32;

bool ends_frame(const Packet& packet) noexcept {
    return (packet.header.flags & Header::kEndsFrame) != 0;
}

EarlyPiece& place_of(Workbench& bench, Number number) noexcept {
    return bench.early[static_cast<uint32_t>(number) % kSpan];
}

}  // namespace

std::unique_ptr<Workbench> Stock::take_workbench() noexcept {
    if (left_.workbenches == 0) {
        return nullptr;
    }
    std::unique_ptr<Workbench> bench = std::move(spare_);
    if (bench) {
        spare_ = std::move(bench->next_spare);
    } else {
        bench.reset(new (std::nothrow) Workbench);
    }
    left_.workbenches -= bench ? 1 : 0;
    return bench;
}

void Stock::give_back(std::unique_ptr<Workbench> bench) noexcept {
    bench->next_spare = std::move(spare_);
    spare_ = std::move(bench);
    ++left_.workbenches;
}

bool Stock::keep(const Packet& packet, EarlyPiece& place) noexcept {
    const size_t length = packet.piece.size();
    if (length + kAllocationOverhead > left_.early_bytes) {
        return false;
    }
    place.data.reset(new (std::nothrow) std::byte[length]);
    if (!place.data) {
        return false;
    }
    std::memcpy(place.data.get(), packet.piece.data(), length);
    place.length = static_cast<uint16_t>(length);
    place.ends_frame = ends_frame(packet);
    left_.early_bytes -= length + kAllocationOverhead;
    return true;
}

void Stock::discard(EarlyPiece& piece) noexcept {
    if (piece.data) {
        left_.early_bytes += piece.length + kAllocationOverhead;
        piece.data.reset();
    }
}

Receiver::Arrival Receiver::accept(const Packet& packet, Stock& stock, FrameSink& sink) noexcept {
    const int place = packet.number - expected_;
    if (place >= kSpan || packet.piece.size() > kLongestFrame) {
        return Arrival::malformed;
    }
    echo_ = packet.header.stamp;
    if (place < 0) {
        return Arrival::duplicate;
    }
    if (!bench_ && place == 0 && ends_frame(packet)) [[likely]] {
        expected_ = expected_ + 1;
        sink.deliver(packet.piece);
        return Arrival::in_turn;
    }
    if (!bench_) {
        bench_ = stock.take_workbench();
        if (!bench_) {
            return Arrival::dropped;
        }
    }
    Arrival arrival = Arrival::in_turn;
    if (place > 0) {
        arrival = hold(packet, place, stock);
    } else {
        arrival = bench_->held == 0 ? Arrival::in_turn : Arrival::out_of_turn;
        bool fits = join(packet.piece, ends_frame(packet), sink);
        while ((bench_->held & 1) != 0) {
            EarlyPiece& early = place_of(*bench_, expected_);
            fits = join({early.data.get(), early.length}, early.ends_frame, sink) && fits;
            stock.discard(early);
        }
        arrival = fits ? arrival : Arrival::malformed;
    }
    if (bench_->held == 0 && bench_->length == 0) {
        stock.give_back(std::move(bench_));
    }
    return arrival;
}

Receiver::Arrival Receiver::hold(const Packet& packet, int place, Stock& stock) noexcept {
    const uint64_t bit = uint64_t{1} << place;
    if ((bench_->held & bit) != 0) {
        return Arrival::duplicate;
    }
    if (!stock.keep(packet, place_of(*bench_, packet.number))) {
        return Arrival::dropped;
    }
    bench_->held |= bit;
    return Arrival::out_of_turn;
}

// Returns false for a frame that is too long. Its length stays past the limit, so none of it is delivered.
bool Receiver::join(Bytes piece, bool ends_frame, FrameSink& sink) noexcept {
    Workbench& bench = *bench_;
    expected_ = expected_ + 1;
    bench.held >>= 1;
    const size_t length = bench.length + piece.size();
    const bool fits = length <= kLongestFrame;
    if (fits) {
        std::memcpy(&bench.frame[bench.length], piece.data(), piece.size());
    }
    bench.length = ends_frame ? 0 : length;
    if (fits && ends_frame) {
        sink.deliver({bench.frame.data(), length});
    }
    return fits;
}

void Receiver::describe(Header& header) const noexcept {
    header.held = bench_ ? bench_->held : 0;
    header.expected = expected_;
    header.echo = echo_;
}

void Receiver::clear(Stock& stock) noexcept {
    if (bench_) {
        for (EarlyPiece& piece : bench_->early) {
            stock.discard(piece);
        }
        bench_->held = 0;
        bench_->length = 0;
        stock.give_back(std::move(bench_));
    }
}

}  // namespace tl::ud
