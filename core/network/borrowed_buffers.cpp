#include "core/network/borrowed_buffers.hpp"

#include <algorithm>

namespace tl::network {
namespace {

// Frames start on cache lines, which adapters write whole.
constexpr uint32_t kAlignment = 64;

}  // namespace

BorrowedBuffers::BorrowedBuffers(LinkHost& host, const Rails& rails, FrameMemory& memory, uint32_t most)
    : shortest_(std::max<size_t>(host.settings().eager_buffer_from + kEagerHeaderSize, kClassSize[0])),
      longest_(most == 0 ? 0 : host.settings().eager_buffer_to + kEagerHeaderSize),
      most_(most),
      rails_(rails),
      memory_(memory),
      counters_(host.counters()) {}

// By age, since an idle buffer's frames may be more than half the numbers behind.
bool BorrowedBuffers::Borrowing::precedes(uint32_t index, Sequence end) const noexcept {
    const auto age = [&](Sequence each) { return static_cast<uint32_t>(distance(each, route->next_out)); };
    return age(frames[index % kEagerBufferFrames].sequence) > age(end);
}

bool BorrowedBuffers::Borrowing::retains_frames() const noexcept {
    return head != tail && !precedes(tail - 1, route->first_retained());
}

// Frees what it can, and leaves `next_offset` at the place.
bool BorrowedBuffers::Borrowing::find_place(size_t length) noexcept {
    while (head != taken && precedes(head, route->first_retained())) {
        ++head;
    }
    if (head == tail) {
        next_offset = 0;
        return true;
    }
    if (tail - head == kEagerBufferFrames) {
        return false;
    }
    const uint32_t oldest = at(head).offset;
    if (next_offset <= oldest) {
        return next_offset + length <= oldest;
    }
    if (next_offset + length > kEagerBufferSize) {
        next_offset = length <= oldest ? 0 : next_offset;
        return next_offset == 0;
    }
    return true;
}

BorrowedBuffers::Borrowing* BorrowedBuffers::loan_of(const Route& route) noexcept {
    const auto loan = std::ranges::find(loans_, &route, &Borrowing::route);
    return loan == loans_.end() ? nullptr : &*loan;
}

std::byte* BorrowedBuffers::reserve(Route& route, size_t length) noexcept {
    Borrowing* loan = loan_of(route);
    if (loan == nullptr || loan->stage != Borrowing::Stage::open ||
        !loan->find_place(length + sizeof(Notice))) {
        wish(route, loan);
        return nullptr;
    }
    reserved_ = loan;
    return loan->copy.data + loan->next_offset;
}

Frame& BorrowedBuffers::take(size_t length) noexcept {
    Borrowing& loan = *std::exchange(reserved_, nullptr);
    BufferedFrame& frame = loan.at(loan.tail++);
    frame.data = loan.copy.data + loan.next_offset;
    frame.block = loan.copy.number;
    frame.size_class = BufferedFrame::kClass;
    frame.remote_buffer = loan.remote_buffer;
    frame.remote_key = loan.remote_key;
    frame.offset = loan.next_offset;
    loan.next_offset += (length + sizeof(Notice) + kAlignment - 1) / kAlignment * kAlignment;
    counters_.eager_buffer_bytes += length;
    return frame;
}

bool BorrowedBuffers::retains_frames() const noexcept {
    return std::ranges::any_of(loans_, &Borrowing::retains_frames);
}

void BorrowedBuffers::wish(Route& route, Borrowing* loan) noexcept {
    const auto at = static_cast<uint8_t>(route.next_out);
    if (std::exchange(route.wished_at, at) == at) {
        return;
    }
    ++route.wishes;
    if (loan != nullptr && loan->stage == Borrowing::Stage::open) {
        // The word that it has room may have been lost.
        if (route.wishes % kWishesToAsk == 0) {
            tell(route, ControlKind::borrow, loan->number);
        }
        return;
    }
    if (route.wishes != kWishesToAsk ||
        (loan != nullptr && loan->stage == Borrowing::Stage::returning && !end(*loan))) {
        return;
    }
    if (loan == nullptr || loan->stage == Borrowing::Stage::unused) {
        loan = vacancy();
        if (loan == nullptr) {
            return;
        }
        loan->stage = Borrowing::Stage::asking;
        loan->route = &route;
        loan->number = ++last_number_;
    }
    tell(route, ControlKind::borrow, loan->number);
}

// A request that has had no answer keeps its place only while there are others, and a loan only while it is
// used.
BorrowedBuffers::Borrowing* BorrowedBuffers::vacancy() noexcept {
    Borrowing* unanswered = nullptr;
    for (Borrowing& loan : loans_) {
        if (loan.stage == Borrowing::Stage::unused ||
            ((loan.stage == Borrowing::Stage::returning || loan.route->lost) && end(loan))) {
            return &loan;
        }
        if (loan.stage == Borrowing::Stage::asking &&
            (unanswered == nullptr || loan.number < unanswered->number)) {
            unanswered = &loan;
        }
    }
    if (loans_.size() < most_) {
        try {
            return &loans_.emplace_back();
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
    }
    if (unanswered != nullptr || !hysteresis_.deny(Hysteresis::kEagerBufferWeight)) {
        return unanswered;
    }
    const auto idle = Hysteresis::sweep(
        loans_, [](Borrowing& loan) -> uint32_t& { return loan.swept_tail; },
        [](const Borrowing& loan) { return loan.tail; });
    return idle != loans_.end() && end(*idle) ? &*idle : nullptr;
}

void BorrowedBuffers::hold_peers() noexcept {
    for (Borrowing& loan : loans_) {
        if (loan.route != nullptr && loan.route->is_going() && !end(loan)) {
            loan.route->peer->hold();
        }
    }
}

// Returns false if it must be called again, once the route has let go of the loan's frames.
bool BorrowedBuffers::end(Borrowing& loan) noexcept {
    loan.stage = Borrowing::Stage::returning;
    if (loan.retains_frames()) {
        return false;
    }
    tell(*loan.route, ControlKind::give_back, loan.number);
    loan.stage = Borrowing::Stage::unused;
    loan.route = nullptr;
    loan.head = loan.tail;
    loan.taken = loan.tail;
    return true;
}

void BorrowedBuffers::open(Borrowing& loan, const ControlMessage& control) noexcept {
    if (loan.copy.data == nullptr) {
        loan.copy = memory_.add(kEagerBufferSize).value_or(FrameBlock{});
    }
    if (loan.copy.data == nullptr) {
        end(loan);
        return;
    }
    loan.stage = Borrowing::Stage::open;
    loan.remote_buffer = control.address;
    loan.remote_key = control.remote_key;
    loan.swept_tail = loan.tail - 1;
}

void BorrowedBuffers::on_control(Route& from, const ControlMessage& control) noexcept {
    Borrowing* loan = loan_of(from);
    if (loan == nullptr || loan->number != control.epoch) {
        tell(from, ControlKind::give_back, control.epoch);
    } else if (control.kind == ControlKind::recall || loan->stage == Borrowing::Stage::returning) {
        end(*loan);
    } else if (loan->stage == Borrowing::Stage::asking) {
        open(*loan, control);
    } else {
        while (loan->taken != loan->tail && loan->precedes(loan->taken, control.end)) {
            ++loan->taken;
        }
    }
}

void BorrowedBuffers::tell(Route& route, ControlKind kind, uint32_t number) noexcept {
    if (!route.lost) {
        rails_.of(route).device().send_control(route, {.kind = kind, .epoch = number, .end = route.next_out});
    }
}

}  // namespace tl::network
