// The way of a frame: out through reserve and commit, in through receive, and freed by acknowledge.
#include "core/network/network.hpp"

#include <algorithm>

#include "core/peers/bundle.hpp"

namespace tl::network {
namespace {

// Frames start to be bundled when so many are retained, and the last of them has found no room on its
// carrier.
constexpr int32_t kBacklogToBundle = 16;

constexpr size_t kBundleHead = sizeof(FrameHeader) + sizeof bundle::kMark;

Route& route_of(const Peer& peer) noexcept {
    return *static_cast<Route*>(peer.network_state);
}

// Field by field, so that each is one load.
FrameHeader header_of(Bytes frame) noexcept {
    const auto word_at = [&](size_t offset) {
        uint32_t word = 0;
        std::memcpy(&word, frame.data() + offset, sizeof word);
        return word;
    };
    return {Rank{word_at(offsetof(FrameHeader, sender))}, word_at(offsetof(FrameHeader, token)),
            Sequence{word_at(offsetof(FrameHeader, sequence))}};
}

// Whether the frame has the route's token, and the number that it awaits. One comparison does for both.
bool is_next(const Route& route, Bytes frame) noexcept {
    static_assert(offsetof(FrameHeader, sequence) == offsetof(FrameHeader, token) + sizeof route.token);
    uint64_t found = 0;
    std::memcpy(&found, frame.data() + offsetof(FrameHeader, token), sizeof found);
    return found == (uint64_t{static_cast<uint32_t>(route.next_in)} << 32 | route.token);
}

void write_header(std::byte* frame, FrameHeader header) noexcept {
    std::memcpy(frame + offsetof(FrameHeader, sender), &header.sender, sizeof header.sender);
    std::memcpy(frame + offsetof(FrameHeader, token), &header.token, sizeof header.token);
    std::memcpy(frame + offsetof(FrameHeader, sequence), &header.sequence, sizeof header.sequence);
}

// Whether a new frame concerns nobody but the route's carrier.
bool is_flowing(const Route& route) noexcept {
    return route.watched && route.cold_frames == 0 && route.carrier != nullptr;
}

// The last of the taken frames up to `limit` that follow the oldest and are of its class. Often those are
// all that the route retains, which its count of slots shows without a walk.
Frame& last_of_its_class(const Route& route, Sequence limit) noexcept {
    if (route.unsent == nullptr && route.newest->sequence == limit &&
        route.held[route.oldest->size_class] == distance(route.oldest->sequence, limit) + 1) {
        return *route.newest;
    }
    Frame* last = route.oldest;
    while (last->sequence != limit && last->next != route.unsent &&
           last->next->size_class == route.oldest->size_class) {
        last = last->next;
    }
    return *last;
}

}  // namespace

std::byte* Network::reserve(Peer& peer, size_t length) noexcept {
    if (borrowed_.suits(length) && route_of(peer).path.rail == 0 &&
        route_of(peer).carrier == rails_.first().connections()) {
        if (std::byte* room = borrowed_.reserve(route_of(peer), sizeof(FrameHeader) + length)) {
            return room + sizeof(FrameHeader);
        }
    }
    if (sizeof(FrameHeader) + length > kClassSize[kLargestClass]) [[unlikely]] {
        return nullptr;
    }
    const size_t size_class = class_of(sizeof(FrameHeader) + length);
    if (route_of(peer).unsent != nullptr && size_class != kLargestClass) [[unlikely]] {
        if (std::byte* room = reserve_in_bundle(route_of(peer), length, size_class + 1)) {
            return room;
        }
    }
    if (const Frame* frame = buffers_.peek(route_of(peer), size_class)) [[likely]] {
        return frame->data + sizeof(FrameHeader);
    }
    return reserve_slowly(route_of(peer), size_class);
}

// A bundle is of the class above that of its first frame, so that it has room for several.
[[gnu::noinline]] std::byte* Network::reserve_in_bundle(Route& route, size_t length,
                                                        size_t size_class) noexcept {
    Frame* bundle = route.newest;
    if (!bundle->is_open ||
        bundle->length + sizeof(bundle::Length) + length > kClassSize[bundle->size_class]) {
        if (distance(route.first_retained(), route.next_out) < kBacklogToBundle ||
            (buffers_.peek(route, size_class) == nullptr && !buffers_.grow_for(route, size_class))) {
            return nullptr;
        }
        bundle = buffers_.peek(route, size_class);
        bundle->data[sizeof(FrameHeader)] = bundle::kMark;
        bundle->length = kBundleHead;
    }
    reserved_bundle_ = bundle;
    return bundle->data + bundle->length + sizeof(bundle::Length);
}

[[gnu::noinline]] std::byte* Network::reserve_slowly(Route& route, size_t size_class) noexcept {
    if (RetransmitBuffers::is_barred(route)) {
        if (!route.restoring) {
            doubt(route);
        }
        return nullptr;
    }
    if (buffers_.grow_for(route, size_class)) {
        return buffers_.peek(route, size_class)->data + sizeof(FrameHeader);
    }
    if (route.held[size_class] == 0) {
        ++host_.counters().pinned_budget_hits;
    }
    if (buffers_.is_scarce(size_class)) {
        spill_.on_shortage();
    }
    router_.hurry(route);
    return nullptr;
}

// The header comes last, since the compiler must assume that its bytes overlap everything.
[[gnu::always_inline]] inline void Network::retain(Route& route, Frame& frame, size_t length) noexcept {
    const Sequence sequence = std::exchange(route.next_out, after(route.next_out));
    frame.length = static_cast<uint32_t>(sizeof(FrameHeader) + length);
    frame.sequence = sequence;
    frame.next = nullptr;
    (route.oldest == nullptr ? route.oldest : route.newest->next) = &frame;
    route.newest = &frame;
    write_header(frame.data, {route.own_name, route.token, sequence});
}

[[gnu::always_inline]] inline void Network::retain_and_send(Route& route, Frame& frame,
                                                            size_t length) noexcept {
    retain(route, frame, length);
    if (route.unsent == nullptr) {
        route.unsent = &frame;
    } else {
        host_.ask_for_poll();
    }
    if (is_flowing(route)) [[likely]] {
        route.carrier->send(route);
    } else {
        commit_slowly(route);
    }
}

[[gnu::noinline]] void Network::commit_to_bundle(Route& route, size_t length) noexcept {
    Frame& bundle = *std::exchange(reserved_bundle_, nullptr);
    const auto prefix = static_cast<bundle::Length>(length);
    std::memcpy(bundle.data + bundle.length, &prefix, sizeof prefix);
    bundle.length += sizeof prefix + length;
    if (!std::exchange(bundle.is_open, true)) {
        retain_and_send(route, buffers_.take(route, bundle.size_class), bundle.length - sizeof(FrameHeader));
    }
}

void Network::commit(Peer& peer, size_t length) noexcept {
    Route& route = route_of(peer);
    if (reserved_bundle_ != nullptr) [[unlikely]] {
        commit_to_bundle(route, length);
        return;
    }
    const size_t whole = sizeof(FrameHeader) + length;
    retain_and_send(route,
                    borrowed_.has_reserved() ? borrowed_.take(whole) : buffers_.take(route, class_of(whole)),
                    length);
}

bool Network::send_short(Peer& peer, uint32_t head, uint64_t rest, Bytes payload) noexcept {
    constexpr size_t kSizeClass = 0;
    static_assert(class_of(kLongestShortFrame) == kSizeClass);
    Route& route = route_of(peer);
    const Frame* slot = buffers_.peek(route, kSizeClass);
    if (slot == nullptr || route.unsent != nullptr || !is_flowing(route)) [[unlikely]] {
        return false;
    }
    write_short(slot->data + sizeof(FrameHeader), head, rest, payload);
    Frame& frame = buffers_.take(route, kSizeClass);
    retain(route, frame, kEagerHeaderSize + payload.size());
    route.carrier->send_short(route, frame);
    return true;
}

[[gnu::noinline]] void Network::commit_slowly(Route& route) noexcept {
    if (route.lost) {
        drop_unsent(route);
        return;
    }
    if (!route.watched) {
        liveness_.watch(route);
    }
    if (route.carrier != nullptr) {
        route.carrier->send(route);
    }
    if (route.cold_frames != 0 && --route.cold_frames == 0) {
        route.cold_frames = rail_of(route).connections()->want(route);
    }
}

void Network::retract(Peer& peer, Bytes frame) noexcept {
    const auto blank_if_same = [&](std::span<std::byte> each) {
        if (std::ranges::equal(each, frame)) {
            std::ranges::fill(each, bundle::kMark);
        }
    };
    for (const Frame* each = route_of(peer).oldest; each != nullptr; each = each->next) {
        const std::span body(each->data + sizeof(FrameHeader), each->length - sizeof(FrameHeader));
        if (body.front() == bundle::kMark) {
            bundle::for_each_frame(body, blank_if_same);
        } else {
            blank_if_same(body);
        }
    }
}

// An eager buffer finds out by itself which of its frames the route still retains.
inline void Network::let_go(Route& route, Frame& frame) noexcept {
    if (frame.has_slot()) [[likely]] {
        buffers_.give_back(route, frame);
    } else if (frame.is_spilled()) {
        buffers_.discard_spilled(frame);
    }
}

void Network::acknowledge(Route& route, Sequence last) noexcept {
    while (route.in_flight() && distance(route.oldest->sequence, last) >= 0) {
        Frame& first = *route.oldest;
        if (first.has_slot()) [[likely]] {
            Frame& end = last_of_its_class(route, last);
            route.oldest = end.next;
            buffers_.give_back(route, first, end);
        } else {
            route.oldest = first.next;
            let_go(route, first);
        }
    }
    route.carries = true;
    if (route.switching && !route.in_flight()) [[unlikely]] {
        router_.carry_by(route, *rail_of(route).connections());
    }
    if (spill_.has_frames_to_restore()) [[unlikely]] {
        spill_.restore();
    }
}

void Network::rewind(Route& route) noexcept {
    route.unsent = route.oldest;
    if (route.lost) {
        drop_unsent(route);
    } else if (route.switching) {
        router_.carry_by(route, *rail_of(route).connections());
    }
}

void Network::drop_unsent(Route& route) noexcept {
    Frame** link = &route.oldest;
    while (*link != route.unsent) {
        route.newest = *link;
        link = &route.newest->next;
    }
    *link = nullptr;
    while (route.unsent != nullptr) {
        let_go(route, route.take());
    }
}

// Both ways end in a jump, so that this saves no registers.
void Network::receive(Bytes frame) noexcept {
    if (frame.size() >= sizeof(FrameHeader)) [[likely]] {
        Peer* peer = peer_in(peers_, header_of(frame).sender);
        Route* route = peer == nullptr ? nullptr : static_cast<Route*>(peer->network_state);
        if (route != nullptr && is_next(*route, frame) && !route->holds_early && !route->lost) [[likely]] {
            route->next_in = after(route->next_in);
            route->heard = true;
            host_.deliver(*peer, frame.subspan(sizeof(FrameHeader)));
            return;
        }
    }
    receive_slowly(frame);
}

// Whatever is not the next frame of a known peer with none waiting behind it.
[[gnu::noinline]] void Network::receive_slowly(Bytes frame) noexcept {
    Counters& counters = host_.counters();
    if (frame.size() < sizeof(FrameHeader)) {
        ++counters.strays_dropped;
        return;
    }
    const FrameHeader header = header_of(frame);
    if (Notice notice; header.sender == notice.mark && frame.size() == sizeof notice) {
        std::memcpy(static_cast<void*>(&notice), frame.data(), sizeof notice);
        receive_by_notice(notice);
        return;
    }
    Route* route = senders_.main_route_of(header);
    if (route == nullptr || route->lost) {
        return;
    }
    const int32_t ahead = distance(route->next_in, header.sequence);
    if (ahead > EarlyFrames::kMostAhead) {
        ++counters.strays_dropped;
        return;
    }
    try {
        if (ahead == 0) {
            route->next_in = after(route->next_in);
            host_.deliver(*route->peer, frame.subspan(sizeof header));
        } else if (ahead < 0 || !early_.hold(*route, header.sequence, frame.subspan(sizeof header))) {
            ++counters.duplicates_dropped;
        }
    } catch (const std::bad_alloc&) {
        host_.peer_lost(*route->peer, Status::unreachable, "sent a frame for which there was no memory");
    }
    deliver_early_frames(*route);
}

void Network::receive_by_notice(const Notice& notice) noexcept {
    Route* route = senders_.main_route_of(notice.header);
    if (route == nullptr || route->lost) {
        return;
    }
    // The place of a frame that has been delivered may hold a later one by now.
    if (distance(route->next_in, notice.header.sequence) < 0) {
        ++host_.counters().duplicates_dropped;
    } else if (const Bytes frame = lent_.frame_at(*route, notice); !frame.empty()) {
        receive(frame);
        lent_.taken(*route, frame.size());
    } else {
        lose(*route, Status::protocol, "announced a frame that is not in its eager buffer");
    }
}

[[gnu::noinline]] void Network::deliver_early_frames(Route& route) noexcept {
    while (const auto frame = early_.take_next(route)) {
        route.next_in = after(route.next_in);
        host_.deliver(*route.peer, *frame);
    }
}

}  // namespace tl::network
