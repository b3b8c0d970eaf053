#include "links/ud/protocol.hpp"

#include <bit>

namespace tl::ud {
namespace {

using network::Route;

// The pause after a scan of the timers, for each channel in it. It bounds their share of the processor.
constexpr Duration kRestPerChannel = std::chrono::nanoseconds(250);

// While the stock is used up, a few senders at a time lose what they have not added to for this long.
constexpr Duration kReclaimPeriod = std::chrono::milliseconds(100);
constexpr unsigned kReclaimsPerPeriod = 16;

}  // namespace

Protocol::PeerWindows* Protocol::channel_of(Route& route) noexcept {
    return network::state_for(route, channels_, ready_, timed_);
}

void Protocol::receive(Route& from, uint32_t immediate, Bytes bytes) noexcept {
    const std::optional<Packet> packet = decode_packet(immediate, bytes);
    PeerWindows* channel = packet && !from.lost ? channel_of(from) : nullptr;
    if (channel == nullptr) {
        counters_.strays_dropped += packet ? 0 : 1;
        return;
    }
    const Instant now = surroundings_.now();
    SendWindow& sender = channel->sender;
    const bool was_sending = !sender.idle();
    if (sender.starts_over(pieces_, packet->header)) {
        surroundings_.rewind(from);
    } else if (const auto last_frame = sender.on_answer(pieces_, packet->header, now)) {
        surroundings_.acknowledge(from, *last_frame);
    }
    if (was_sending && (!sender.idle() || from.has_frame_for(this))) {
        make_ready(*channel);
    }
    if ((packet->header.flags & Header::kAnswerNow) != 0) {
        channel->owed = Answer::now;
    }
    if (packet->piece.empty()) {
        channel->receiver.note(packet->header.stamp);
    } else {
        take_piece(*channel, *packet, now);
    }
    if (channel->owed == Answer::now) {
        make_ready(*channel);
    } else if (channel->owed == Answer::soon) {
        answers_due_ = std::min(answers_due_, now + kAnswerDelay);
        set_timer(*channel, answers_due_);
    }
}

// The debt is noted first, so that a reply from inside the delivery pays it.
void Protocol::take_piece(PeerWindows& channel, const Packet& packet, Instant now) noexcept {
    shares_.count(channel.seen_in, now);
    if (shares_.have_become_too_small(surroundings_.receive_buffers())) {
        surroundings_.add_receive_buffers();
    }
    channel.owed = std::max(channel.owed, Answer::soon);
    const ReceiveWindow::Arrival arrival = channel.receiver.accept(packet, stock_, surroundings_);
    if (arrival != ReceiveWindow::Arrival::in_turn) {
        channel.owed = Answer::now;
        counters_.duplicates_dropped += arrival == ReceiveWindow::Arrival::duplicate ? 1 : 0;
        counters_.strays_dropped += arrival == ReceiveWindow::Arrival::malformed ? 1 : 0;
    }
    if (arrival == ReceiveWindow::Arrival::dropped && now >= next_reclaim_) {
        reclaim_stock(now);
    }
}

void Protocol::reclaim_stock(Instant now) noexcept {
    next_reclaim_ = now + kReclaimPeriod;
    unsigned reclaimed = 0;
    for (size_t left = channels_.places(); left != 0 && reclaimed < kReclaimsPerPeriod; --left) {
        PeerWindows* channel = channels_.at(next_to_reclaim_++ % channels_.places());
        if (channel == nullptr) {
            continue;
        }
        ReceiveWindow& receiver = channel->receiver;
        if (receiver.has_stood_still()) {
            receiver.start_over(stock_);
            ++reclaimed;
        }
    }
}

void Protocol::send(Route& route) noexcept {
    PeerWindows* channel = channel_of(route);
    if (channel == nullptr || channel->forgotten) {
        return;
    }
    if (!send_pieces(*channel, surroundings_.now())) {
        make_ready(*channel);
    }
}

void Protocol::hurry(Route& route) noexcept {
    auto* channel = route.states.find<PeerWindows>();
    if (channel == nullptr) {
        if (route.has_frame_for(this)) {
            send(route);
        }
        return;
    }
    channel->sender.hurry();
    if (channel->sender.wants_probe()) {
        make_ready(*channel);
    }
}

// This may come from inside a delivery out of the channel's own reassembly buffer, so the receiver is cleared
// later.
void Protocol::forget(Route& route) noexcept {
    if (auto* channel = route.states.find<PeerWindows>()) {
        channel->forgotten = true;
        channel->sender.clear(pieces_);
        make_ready(*channel);
    }
}

void Protocol::hold_peers() noexcept {
    for (const PeerWindows& channel : channels_) {
        if (channel.ready || channel.timed) {
            channel.route->peer->hold();
        }
    }
}

void Protocol::drop_peers() noexcept {
    channels_.remove_if([](const PeerWindows& channel) { return channel.route->is_going(); });
}

void Protocol::withdraw(Route& route) noexcept {
    if (auto* channel = route.states.find<PeerWindows>()) {
        channel->sender.withdraw(pieces_);
    }
    surroundings_.rewind(route);
}

void Protocol::after_poll() noexcept {
    const Instant now = surroundings_.now();
    size_t served = 0;
    while (served < ready_.size() && serve(*ready_[served], now)) {
        ready_[served++]->ready = false;
    }
    ready_.erase(ready_.begin(), ready_.begin() + static_cast<ptrdiff_t>(served));
    if (!ready_.empty()) {
        // The one that filled the port goes last.
        std::rotate(ready_.begin(), ready_.begin() + 1, ready_.end());
    }
}

bool Protocol::serve(PeerWindows& channel, Instant now) noexcept {
    if (channel.forgotten) {
        channel.receiver.clear(stock_);
        channel.owed = Answer::none;
        return true;
    }
    if (!send_pieces(channel, now)) {
        return false;
    }
    return (channel.owed != Answer::now && !channel.sender.wants_probe()) || send_answer(channel);
}

bool Protocol::send_pieces(PeerWindows& channel, Instant now) noexcept {
    SendWindow& sender = channel.sender;
    Route& route = *channel.route;
    bool had_room = true;
    while (had_room) {
        Piece* piece = sender.due(pieces_);
        if (piece == nullptr) {
            if (!sender.may_cut(pieces_) || !(sender.is_mid_frame(pieces_) || route.has_frame_for(this))) {
                break;
            }
            piece = pieces_.acquire();
            if (piece == nullptr) {
                surroundings_.defer();
                return false;
            }
            sender.cut(pieces_, *piece, route, surroundings_.room(route) - Header::kSize, now);
        }
        if (piece->frame->is_spilled()) {
            break;
        }
        Header header = header_for(channel);
        sender.describe(pieces_, *piece, header);
        had_room = surroundings_.transmit(route, header, piece);
        if (had_room) {
            counters_.retransmits += piece->state == Piece::State::lost ? 1 : 0;
            sender.sent(*piece, header, now, jitter_);
            channel.owed = Answer::none;
        }
    }
    if (!sender.idle()) {
        set_timer(channel, sender.deadline());
    }
    return had_room;
}

bool Protocol::send_answer(PeerWindows& channel) noexcept {
    Header header = header_for(channel);
    channel.sender.describe_answer(header);
    if (!surroundings_.transmit(*channel.route, header, nullptr)) {
        return false;
    }
    channel.sender.sent_answer(header);
    channel.owed = Answer::none;
    return true;
}

Header Protocol::header_for(const PeerWindows& channel) const noexcept {
    Header header{.window = shares_.window(surroundings_.receive_buffers())};
    channel.receiver.describe(header);
    return header;
}

void Protocol::make_ready(PeerWindows& channel) noexcept {
    if (!std::exchange(channel.ready, true)) {
        ready_.push_back(&channel);
        surroundings_.defer();
    }
}

void Protocol::set_timer(PeerWindows& channel, Instant when) noexcept {
    if (!std::exchange(channel.timed, true)) {
        timed_.push_back(&channel);
    }
    when = std::max(when, rested_at_);
    if (when < next_scan_) {
        next_scan_ = when;
        surroundings_.wake_at(when);
    }
}

void Protocol::on_timer(Instant now) noexcept {
    if (now >= next_scan_) {
        Instant earliest = os::kNever;
        // Every answer goes with the first that is due: an early one does no harm.
        const bool answer = now >= answers_due_;
        answers_due_ = answer ? os::kNever : answers_due_;
        std::erase_if(timed_, [&](PeerWindows* channel) {
            SendWindow& sender = channel->sender;
            if (answer && channel->owed == Answer::soon) {
                channel->owed = Answer::now;
            }
            const bool is_overdue = !sender.idle() && now >= sender.deadline();
            // A silent peer's keepalives do for probes. When it answers, `send` sets the timer again.
            const bool waits = !sender.idle() && !(is_overdue && channel->route->is_silent());
            if (is_overdue && waits) {
                sender.on_silence(now, jitter_);
            }
            if (channel->owed == Answer::now || sender.wants_probe()) {
                make_ready(*channel);
            }
            earliest = waits ? std::min(earliest, sender.deadline()) : earliest;
            channel->timed = waits || channel->owed == Answer::soon;
            return !channel->timed;
        });
        rested_at_ = now + kRestPerChannel * static_cast<int64_t>(timed_.size());
        next_scan_ = timed_.empty() ? os::kNever : std::max(std::min(earliest, answers_due_), rested_at_);
        answers_due_ = timed_.empty() ? os::kNever : answers_due_;
    }
    if (next_scan_ != os::kNever) {
        surroundings_.wake_at(next_scan_);
    }
}

std::string Protocol::waits_for(const Route& route) const {
    const auto* channel = route.states.find<PeerWindows>();
    return channel != nullptr && !channel->sender.idle() ? "an acknowledgement" : "";
}

}  // namespace tl::ud
