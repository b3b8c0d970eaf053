#include "links/shm/shm_link.hpp"

#include <algorithm>

#include "links/shm/attacher.hpp"
#include "links/shm/direct_copy.hpp"
#include "links/shm/presence.hpp"
#include "links/shm/room_watch.hpp"
#include "links/shm/seats.hpp"
#include "links/shm/shared_regions.hpp"

namespace tl::shm {
namespace {

using Stage = Neighbour::Stage;

// Shorter fragments cost more in all than their receiver gains by starting earlier.
constexpr size_t kFragment = 8 * kKiB;
static_assert(kFragment >= kBulkCopyFrom && kFragment <= kMaxPayload);

constexpr LinkTraits kTraits{.fragment = kFragment,
                             .chunk = 1 * kMiB,
                             .window = 2,
                             .direct_from = 128 * kKiB,
                             .lead = 64 * kKiB,
                             .cpu_copies = true,
                             .frames_compete = true};

// A sender looks for a free ring after this many frames through the queue.
constexpr uint8_t kCellsBeforeRing = 8;

// About the time that a neighbour needs to write one chunk.
constexpr Duration kCopyPause = std::chrono::microseconds(100);

class ShmLink final : public Link {
public:
    ShmLink(LinkHost& host, const Address& own)
        : Link(kTraits),
          host_(host),
          memory_(os::make_memory_file("trunkline-shm", segment_size(seats_for(own, host.job_size())))),
          mapping_(os::Mapping::shared(memory_, segment_size(seats_for(own, host.job_size())))),
          segment_(segment_in(mapping_)),
          doorbell_(own.incarnation),
          inbox_(host, segment_, doorbell_),
          patrol_(host, segment_, neighbours_, inbox_, doorbell_),
          attacher_(host, own, memory_, segment_, doorbell_, patrol_),
          room_watch_(host, patrol_),
          shared_regions_(memory_, mapping_) {
        segment_.job_key = host.job_key();
        segment_.join_key = host.settings().join_key;
        segment_.incarnation = own.incarnation;
        segment_.mapped_at = reinterpret_cast<uintptr_t>(&segment_);
        host_.wakers().add(doorbell_.descriptor());
    }

    // Closing may have been cut short, and its caller is about to use its buffers again.
    ~ShmLink() override {
        announce_closing();
        neighbours_.for_each([this](const Neighbour& neighbour) { await_last_write(neighbour); });
        host_.wakers().remove(doorbell_.descriptor());
    }

    LocalDetails details() const noexcept { return own_details(memory_); }

    bool reach(Peer& peer, std::string& why_not) override {
        why_not = obstacle_between(host_.own_address(), peer.address);
        if (!why_not.empty()) {
            return false;
        }
        if (const Neighbour& neighbour = neighbours_.find_or_add(peer); neighbour.stage == Stage::bypassed) {
            why_not = neighbour.obstacle;
            return false;
        }
        peer.link_kind = LinkKind::shm;
        peer.eager_limit = kMaxPayload;
        return true;
    }

    std::byte* reserve(Peer& peer, size_t length) noexcept override {
        Neighbour& to = *neighbour_of(peer);
        if (to.writer.fits(length)) [[likely]] {
            return to.writer.frame(length);
        }
        return reserve_slowly(to, length);
    }

    void commit(Peer& peer, size_t length) noexcept override {
        Neighbour& to = *neighbour_of(peer);
        if (!to.writer.open()) [[unlikely]] {
            commit_cell(to, length);
            return;
        }
        to.writer.commit(length, inbox_.has_sent_since_reading());
        inbox_.note_sending(length <= ring::kOneLineFrame ? to.writer.next_line() : nullptr);
        doorbell_.wake(to.segment());
    }

    bool send_short(Peer& peer, uint32_t head, uint64_t rest, Bytes payload) noexcept override {
        Neighbour& to = *neighbour_of(peer);
        if (!to.writer.fits(ring::kOneLineFrame)) [[unlikely]] {
            return Link::send_short(peer, head, rest, payload);
        }
        to.writer.send_line(kEagerHeaderSize + payload.size(),
                            [&](std::byte* room) { write_short(room, head, rest, payload); });
        inbox_.note_sending(to.writer.next_line());
        doorbell_.wake(to.segment());
        return true;
    }

    size_t longest_fragment(const Peer& peer) const noexcept override {
        return neighbour_of(peer)->writer.open() ? kMaxRingPayload : kMaxPayload;
    }

    void fill(Peer& peer, std::byte* room, Bytes payload) noexcept override {
        copy_bulk(neighbour_of(peer)->copy_votes, room, payload);
    }

    Started start(Peer& peer, Transfer& transfer) noexcept override {
        Neighbour& neighbour = *neighbour_of(peer);
        if (neighbour.stage == Stage::known) [[unlikely]] {
            attach(neighbour);
        }
        if (neighbour.attached()) [[likely]] {
            return copy_directly(host_, segment_, neighbour, transfer);
        }
        if (neighbour.stage != Stage::known && neighbour.stage != Stage::calling) {
            return Started::unavailable;
        }
        room_watch_.block(neighbour, 0);
        return Started::later;
    }

    SharedRegion share(const RegionTerms& terms) noexcept override { return shared_regions_.share(terms); }
    void unshare(uint16_t place, bool discards) noexcept override {
        shared_regions_.unshare(place, discards);
    }

    MappedRegion map(Peer& peer, uint16_t place, const RegionTerms& terms) noexcept override {
        Neighbour& neighbour = *neighbour_of(peer);
        if (neighbour.stage == Stage::known) {
            attach(neighbour);
        }
        return neighbour.attached() ? map_region(host_.own_address(), neighbour, place, terms, doorbell_)
                                    : MappedRegion{};
    }

    bool poll() noexcept override {
        // Relaxed: read_news reads it again, in order.
        if (segment_.news.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            return read_news();
        }
        return inbox_.poll_rings();
    }

    void on_event() noexcept override {
        const Doorbell::Heard heard = doorbell_.clear();
        if (heard == Doorbell::Heard::notice) {
            leave_recalled_rings();
            patrol_.read_notices();
        }
        if (heard != Doorbell::Heard::nothing) {
            room_watch_.on_bell();
        }
        attacher_.on_event();
    }

    void on_timer(Instant now) noexcept override {
        attacher_.on_timer(now);
        inbox_.on_timer();
        room_watch_.on_timer(now);
        patrol_.on_timer(now);
        if (now < settled_at_) {
            host_.wake_at(settled_at_);
        }
    }

    bool arm() noexcept override {
        const Instant now = host_.now();
        naps_ = std::max(naps_ + 1, 1U);
        // Sequentially consistent, like the requests for room: each is visible before the looks below.
        const bool was_awake = segment_.nap.exchange(naps_) == 0;
        const RoomWatch::Asked asked = room_watch_.ask_all();
        if (was_awake || asked.is_any_new) {
            settled_at_ = now + kSettleTime;
        }
        if (now < settled_at_) {
            host_.wake_at(settled_at_);
        }
        return !asked.any_has_room && segment_.news.load() == 0 && inbox_.rings_empty();
    }

    void check(Peer& peer, Instant now) noexcept override {
        if (obstacle_between(host_.own_address(), peer.address).empty()) {
            patrol_.check(peer, now);
        }
    }

    bool sets_aside(Peer& peer) noexcept override {
        Neighbour* to = neighbour_of(peer);
        return to != nullptr && RoomWatch::sets_aside(*to);
    }

    // The host is about to end the peer's operations, so it must be out of their buffers on return.
    void forget(Peer& peer) noexcept override {
        Neighbour* neighbour = neighbour_of(peer);
        if (neighbour == nullptr && !obstacle_between(host_.own_address(), peer.address).empty()) {
            return;
        }
        if (neighbour != nullptr && neighbour->attached()) {
            say_farewell(*neighbour, Farewell::given_up);
            if (!neighbour->segment().closed.load()) {
                doorbell_.notify(peer.address.incarnation);
            }
        }
        if (const SenderId seat = seat_of(segment_, peer.address.incarnation); seat != kNobody) {
            inbox_.refuse(seat, Refusal::given_up);
            patrol_.call_roll_soon();
        }
        if (neighbour != nullptr) {
            await_last_write(*neighbour);
            neighbours_.remove(*neighbour);
        }
    }

    // A seat is vacated once its holder has left, which one that dies does not say.
    void hold_peers() noexcept override {
        for (SenderId seat = inbox_.last_seat(); seat != kNobody; --seat) {
            if (Peer* peer = inbox_.peer_at(seat); peer != nullptr && peer->is_going) {
                peer->hold();
                patrol_.call_roll_soon();
            }
        }
    }

    void drop_peers() noexcept override {
        room_watch_.drop_peers();
        patrol_.drop_peers();
        attacher_.drop_peers();
    }

    // Committed frames are in their receivers' memory already.
    bool close() noexcept override {
        announce_closing();
        bool written_to = false;
        neighbours_.for_each([&](const Neighbour& neighbour) {
            written_to |= !shut_out(host_.own_address(), neighbour, doorbell_);
        });
        if (written_to) {
            host_.wake_at(host_.now() + kSettleTime);
        }
        return !written_to;
    }

    std::string waits_for(const Peer& peer) const override {
        Neighbour* neighbour = neighbour_of(peer);
        return neighbour == nullptr ? "" : RoomWatch::waits_for(*neighbour);
    }

    std::string describe() const override {
        return concat("shm: ", neighbours_.size(), " neighbours; ", inbox_.rings_in_use(), " of ", kRings,
                      " rings of ", size_text(kRingSize), " in use, over a shared queue of ", kCells,
                      " cells\n");
    }

private:
    [[gnu::noinline]] std::byte* reserve_slowly(Neighbour& to, size_t length) noexcept {
        if (to.stage == Stage::known) {
            attach(to);
        }
        if (to.writer.open()) {
            to.writer.refresh();
            if (to.writer.fits(length)) {
                to.looks_without_room = 0;
                return to.writer.frame(length);
            }
        } else if (to.attached() && reserve_cell(to, length)) {
            return room_of(to.segment(), reserved_cell_).data();
        }
        room_watch_.block(to, length);
        return nullptr;
    }

    void attach(Neighbour& neighbour) noexcept {
        if (!segment_.closed.load()) {
            attacher_.start(neighbour);
        }
    }

    bool reserve_cell(Neighbour& to, size_t length) noexcept {
        Segment& segment = to.segment();
        const uint32_t round = segment.rounds.load();
        const bool is_between_rounds = round % 2 == 0;
        // So asking a stopped receiver again costs one load.
        if (is_between_rounds && round == to.refused_in_round && length >= to.refused_length) {
            return false;
        }
        if (const auto cell = take_cell(segment, to.id_there, length)) {
            reserved_cell_ = *cell;
            to.looks_without_room = 0;
            return true;
        }
        to.refused_in_round = round;
        // The senders of the cells that are ready may have been stopped before they could say so.
        if (is_between_rounds) {
            segment.news.store(1);
            doorbell_.wake(segment);
        }
        return false;
    }

    [[gnu::noinline]] void commit_cell(Neighbour& to, size_t length) noexcept {
        uint8_t ring = kNoRing;
        if (++to.cells_in_a_row == kCellsBeforeRing) {
            to.cells_in_a_row = 0;
            ring = take_ring(to.segment(), to.id_there);
        }
        if (ring != kNoRing) {
            to.writer.enter(to.segment().rings[ring]);
        }
        publish_cell(
            to.segment(), reserved_cell_,
            {.length = static_cast<uint32_t>(length), .sequence = to.cells_sent++, .then_ring = ring});
        doorbell_.wake(to.segment());
    }

    [[gnu::noinline]] bool read_news() noexcept {
        segment_.news.store(0);
        inbox_.poll_queue();
        inbox_.poll_rings();
        if (inbox_.take_doubt()) {
            patrol_.call_roll_soon();
        }
        return true;
    }

    void leave_recalled_rings() noexcept {
        neighbours_.for_each([](Neighbour& to) {
            if (to.writer.recalled()) {
                to.writer.leave();
            }
        });
    }

    // The seat may be another's as soon as the farewell is stored.
    static void say_farewell(Neighbour& neighbour, Farewell farewell) noexcept {
        if (neighbour.writer.open()) {
            neighbour.writer.leave();
        }
        neighbour.stage = Stage::parted;
        neighbour.seat().farewell.store(farewell);
    }

    void announce_closing() noexcept {
        if (segment_.closed.load()) {
            return;
        }
        // Before `closed`, which also lets a neighbour free this side's seat.
        neighbours_.for_each([](Neighbour& neighbour) {
            if (neighbour.attached()) {
                say_farewell(neighbour, Farewell::closed);
            } else if (neighbour.stage == Stage::calling) {
                neighbour.stage = Stage::parted;
            }
        });
        segment_.closed.store(true);
        neighbours_.for_each([this](const Neighbour& neighbour) {
            if (neighbour.mapped() && !neighbour.segment().closed.load()) {
                doorbell_.notify(neighbour.peer->address.incarnation);
            }
        });
        for (SenderId seat = inbox_.last_seat(); seat != kNobody; --seat) {
            const Peer* peer = inbox_.peer_at(seat);
            const Neighbour* neighbour = peer == nullptr ? nullptr : neighbour_of(*peer);
            const uint64_t holder = segment_.seats[seat].holder.load();
            if (holder != 0 && (neighbour == nullptr || !neighbour->mapped())) {
                doorbell_.notify(holder);
            }
        }
    }

    // It never waits for a neighbour that is stopped, and for one that runs only to the end of one chunk.
    void await_last_write(const Neighbour& neighbour) noexcept {
        while (!shut_out(host_.own_address(), neighbour, doorbell_)) {
            os::sleep_until(os::now() + kCopyPause, {});
        }
    }

    LinkHost& host_;
    os::Descriptor memory_;
    os::Mapping mapping_;
    Segment& segment_;
    Doorbell doorbell_;
    Neighbours neighbours_;
    Inbox inbox_;
    Patrol patrol_;
    Attacher attacher_;
    RoomWatch room_watch_;
    SharedRegions shared_regions_;

    CellIndex reserved_cell_ = 0;
    uint32_t naps_ = 0;
    Instant settled_at_{};
};

}  // namespace

std::unique_ptr<Link> make_link(LinkHost& host, Address& own) {
    auto link = std::make_unique<ShmLink>(host, own);
    own.links.add(LinkKind::shm);
    own.local.set(link->details());
    return link;
}

}  // namespace tl::shm
