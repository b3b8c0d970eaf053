#include "links/shm/shm_link.hpp"

#include <algorithm>

#include "links/shm/direct_copy.hpp"
#include "links/shm/handshake.hpp"
#include "links/shm/inbox.hpp"
#include "links/shm/presence.hpp"
#include "links/shm/wake.hpp"

namespace tl::shm {
namespace {

using Stage = Neighbour::Stage;

// The receiver starts to copy one fragment after the sender. Shorter ones gain nothing more.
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

// How often neighbours that have no room are asked after.
constexpr Duration kPatrolEvery = std::chrono::milliseconds(250);

class ShmLink final : public Link {
public:
    ShmLink(LinkHost& host, const Address& own)
        : Link(kTraits),
          host_(host),
          memory_(os::make_memory_file("trunkline-shm", sizeof(Segment))),
          mapping_(os::Mapping::shared(memory_, sizeof(Segment))),
          segment_(segment_in(mapping_)),
          inbox_(host, segment_, neighbours_),
          handshakes_(host, neighbours_, own, memory_.get(), doorbell_.descriptor()) {
        segment_.incarnation = own.incarnation;
        segment_.mapped_at = reinterpret_cast<uintptr_t>(&segment_);
        host_.wakers().add(doorbell_.descriptor());
    }

    ~ShmLink() override { host_.wakers().remove(doorbell_.descriptor()); }

    bool reach(Peer& peer, std::string& why_not) override {
        why_not = obstacle_between(host_.own_address(), peer.address);
        if (!why_not.empty()) {
            return false;
        }
        const Neighbour* neighbour = neighbours_.find_or_add(peer);
        if (neighbour == nullptr || neighbour->stage == Stage::barred) {
            why_not = neighbour == nullptr ? concat("at most ", kSenderIds - 1, " peers can share memory")
                                           : "attaching to its shared memory has failed";
            return false;
        }
        blocked_.reserve(std::bit_ceil(neighbours_.size()));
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
        to.writer.commit(length);
        wake(to);
    }

    bool send_short(Peer& peer, uint32_t head, uint64_t rest, Bytes payload) noexcept override {
        Neighbour& to = *neighbour_of(peer);
        if (!to.writer.fits(ring::kOneLineFrame)) [[unlikely]] {
            return Link::send_short(peer, head, rest, payload);
        }
        to.writer.send_line(kEagerHeaderSize + payload.size(),
                            [&](std::byte* room) { write_short(room, head, rest, payload); });
        wake(to);
        return true;
    }

    void fill(Peer& peer, std::byte* room, Bytes payload) noexcept override {
        copy_bulk(neighbour_of(peer)->copy_votes, room, payload);
    }

    Started start(Peer& peer, const Transfer& transfer) noexcept override {
        Neighbour& neighbour = *neighbour_of(peer);
        if (neighbour.attached()) [[likely]] {
            return copy_directly(host_, segment_, neighbour, transfer);
        }
        if (neighbour.stage != Stage::known && neighbour.stage != Stage::calling) {
            return Started::unavailable;
        }
        block(neighbour, 0);
        return Started::later;
    }

    bool poll() noexcept override {
        // Relaxed: read_news reads it again, in order.
        if (segment_.news.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            return read_news();
        }
        return inbox_.poll_rings();
    }

    void on_event() noexcept override {
        doorbell_.clear();
        handshakes_.on_event();
    }

    void on_timer(Instant now) noexcept override {
        handshakes_.on_timer(now);
        patrol(now);
        if (now < settled_at_) {
            host_.wake_at(settled_at_);
        }
    }

    bool arm() noexcept override {
        const Instant now = host_.now();
        naps_ = std::max(naps_ + 1, 1U);
        // Sequentially consistent, like the requests for room: each is visible before the looks below.
        bool newly = segment_.nap.exchange(naps_) == 0;
        bool room = false;
        std::erase_if(blocked_, [&](Neighbour* to) {
            if (to->blocked && to->attached()) {
                newly |= ask_for_room(*to);
                to->blocked = !has_room(*to);
                room |= !to->blocked;
            }
            return !to->blocked;
        });
        if (newly) {
            settled_at_ = now + kSettleTime;
        }
        if (now < settled_at_) {
            host_.wake_at(settled_at_);
        }
        return !room && segment_.news.load() == 0 && inbox_.rings_empty();
    }

    void check(Peer& peer, Instant /*now*/) noexcept override {
        const Neighbour* neighbour = neighbour_of(peer);
        // Where a network link carries a peer's frames, it alone knows when the last has arrived.
        const bool ours = peer.network_state == nullptr || (neighbour != nullptr && neighbour->attached());
        if (ours && obstacle_between(host_.own_address(), peer.address).empty()) {
            report_if_gone(peer);
        }
    }

    void forget(Peer& peer) noexcept override {
        if (Neighbour* neighbour = neighbour_of(peer)) {
            segment_.dismissed.set(neighbour->sender_id);
            if (neighbour->writer.open()) {
                neighbour->writer.leave();
            }
            neighbour->stage = Stage::lost;
            neighbour->blocked = false;
            neighbour->mapping = {};
            neighbour->doorbell = {};
        }
    }

    // Committed frames are in their receivers' memory already.
    bool close() noexcept override {
        neighbours_.for_each([](Neighbour& neighbour) {
            if (neighbour.writer.open()) {
                neighbour.writer.leave();
            }
        });
        segment_.closed.store(true);
        bool written_to = false;
        neighbours_.for_each([&](const Neighbour& neighbour) {
            written_to |= is_writing_to(segment_, neighbour) &&
                          departure_of(host_.own_address(), *neighbour.peer).empty();
        });
        if (written_to) {
            host_.wake_at(host_.now() + kSettleTime);
        }
        return !written_to;
    }

    std::string waits_for(const Peer& peer) const override {
        Neighbour* neighbour = neighbour_of(peer);
        if (neighbour == nullptr || !neighbour->blocked) {
            return {};
        }
        if (!neighbour->attached()) {
            return "a handshake";
        }
        return has_room(*neighbour) ? "" : "room in its shared memory";
    }

    std::string describe() const override {
        return concat("shm: ", neighbours_.size(), " neighbours; ", inbox_.rings_in_use(), " of ", kRings,
                      " rings of ", size_text(kRingSize), " in use, over a shared queue of ", kCells,
                      " cells\n");
    }

private:
    [[gnu::noinline]] std::byte* reserve_slowly(Neighbour& to, size_t length) noexcept {
        if (to.writer.open()) {
            to.writer.refresh();
            if (to.writer.fits(length)) {
                return to.writer.frame(length);
            }
        } else if (to.attached()) {
            if (const auto cell = take_cell(to.segment(), to.id_there, length)) {
                reserved_cell_ = *cell;
                return room_of(to.segment(), *cell).data();
            }
        }
        block(to, length);
        return nullptr;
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
        wake(to);
    }

    [[gnu::noinline]] bool read_news() noexcept {
        const uint32_t news = segment_.news.exchange(0);
        if ((news & kCellsReady) != 0) {
            inbox_.poll_queue();
        }
        if ((news & kQueueStarved) != 0) {
            inbox_.reclaim_cells();
        }
        if ((news & kRingRecalled) != 0) {
            neighbours_.for_each([](Neighbour& to) {
                if (to.writer.recalled()) {
                    to.writer.leave();
                }
            });
        }
        inbox_.poll_rings();
        return true;
    }

    // Notes that the host waits for room at the neighbour, or for a handshake, which this starts.
    void block(Neighbour& to, size_t length) noexcept {
        to.refused_length = static_cast<uint32_t>(length);
        if (to.stage == Stage::known) {
            handshakes_.call(to);
        }
        // reach() has made the capacity.
        if (!std::exchange(to.blocked, true) && std::count(blocked_.begin(), blocked_.end(), &to) == 0) {
            blocked_.push_back(&to);
        }
        if (patrol_at_ == os::kNever) {
            patrol_at_ = host_.now() + kPatrolEvery;
            host_.wake_at(patrol_at_);
        }
    }

    static bool has_room(Neighbour& to) noexcept {
        if (!to.writer.open()) {
            return has_free_cell(to.segment(), to.refused_length);
        }
        to.writer.refresh();
        return to.writer.fits(to.refused_length);
    }

    // Returns whether the request is new.
    static bool ask_for_room(const Neighbour& to) noexcept {
        const bool newly = to.segment().waiting_for_room.set(to.id_there);
        return !to.segment().room_wanted.exchange(true) || newly;
    }

    // Looks after neighbours that the host waits for, since a dead one never makes room.
    void patrol(Instant now) noexcept {
        const bool due = patrol_at_ <= now;
        if (due) {
            patrol_at_ = os::kNever;
        }
        // Losing a peer calls the host, which may block others.
        for (size_t index = 0; index < blocked_.size(); ++index) {
            Neighbour& to = *blocked_[index];
            if (!to.blocked || !(due || to.stage == Stage::barred) || (to.attached() && has_room(to))) {
                continue;
            }
            report_if_gone(*to.peer);
            if (to.attached() && !to.writer.open()) {
                tell(to, kQueueStarved);
            }
            patrol_at_ = std::min(patrol_at_, now + kPatrolEvery);
        }
        if (patrol_at_ != os::kNever) {
            host_.wake_at(patrol_at_);
        }
    }

    void report_if_gone(Peer& peer) noexcept {
        Neighbour* neighbour = neighbour_of(peer);
        std::string_view how = departure_of(host_.own_address(), peer);
        if (neighbour != nullptr && !how.empty()) {
            inbox_.drain(*neighbour);
        } else if (neighbour != nullptr && neighbour->attached() &&
                   neighbour->segment().dismissed.has(neighbour->id_there)) {
            how = "has given this rank up for lost";
        }
        if (!how.empty() && peer.failure == Status::ok) {
            host_.peer_lost(peer, Status::peer_gone, how);
        }
    }

    LinkHost& host_;
    os::Descriptor memory_;
    os::Mapping mapping_;
    Segment& segment_;
    os::Event doorbell_;
    Neighbours neighbours_;
    Inbox inbox_;
    Handshakes handshakes_;

    CellIndex reserved_cell_ = 0;
    uint32_t naps_ = 0;
    std::vector<Neighbour*> blocked_;  // with some that no longer are
    Instant settled_at_{};
    Instant patrol_at_ = os::kNever;
};

}  // namespace

std::unique_ptr<Link> make_link(LinkHost& host, Address& own) {
    auto link = std::make_unique<ShmLink>(host, own);
    own.links.add(LinkKind::shm);
    own.local.set(own_details());
    return link;
}

}  // namespace tl::shm
