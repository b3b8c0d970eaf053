// The interface between the protocols and the links. Links move frames and bytes and know nothing of tags.
//
// A link carries the frames for a peer to it exactly once and in order, or reports the peer lost. Each
// direction chooses its link alone, so frames may also come in from a peer that this side sends to by
// another link. Only the endpoint's current owner (the caller or the service thread) calls a link.
//
// A link calls deliver, transfer_ended, peer_lost and give_up only from poll, on_timer, on_event and check.
// From inside those four calls the host may call any link's reserve, fill, commit, send_short, start,
// retract, pin, unpin, outlook, reach and forget, and nothing else. The engine asserts both in sanitized
// builds.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

#include "core/base/copy.hpp"
#include "core/base/counters.hpp"
#include "core/base/log.hpp"
#include "core/base/settings.hpp"
#include "core/peers/address.hpp"
#include "core/peers/peer.hpp"
#include "os/event.hpp"
#include "os/mapping.hpp"

namespace tl {

// No payload's header is longer. A short message's is kEagerHeaderSize.
inline constexpr size_t kMaxHeaderSize = 48;
inline constexpr size_t kEagerHeaderSize = 12;

inline constexpr size_t kBulkCopyFrom = 8 * kKiB;

// A frame of kEagerHeaderSize bytes and a short payload. The header's two parts travel in registers.
[[gnu::always_inline]] inline void write_short(std::byte* room, uint32_t head, uint64_t rest,
                                               Bytes payload) noexcept {
    static_assert(sizeof head + sizeof rest == kEagerHeaderSize);
    std::memcpy(room, &head, sizeof head);
    std::memcpy(room + sizeof head, &rest, sizeof rest);
    copy_short(room + kEagerHeaderSize, payload.data(), payload.size());
}

// A message that is sent alone arrives later by the copying of its longest segment, so those are short.
constexpr size_t lone_segment(size_t length, size_t eager_limit) noexcept {
    constexpr size_t kSegments = 16;
    return std::clamp(length / kSegments, eager_limit / 4, eager_limit);
}

// How the protocols should cut data for a link. A link takes frames of up to kMaxHeaderSize plus the larger
// of its longest fragment and the peer's eager limit.
struct LinkTraits {
    size_t fragment = 0;     // the payload of a data frame, unless the data is long
    size_t chunk = 0;        // the most that one CTS asks for in frames, or that the CPU copies at a time
    unsigned window = 0;     // chunks in flight for one operation
    size_t direct_from = 0;  // shorter messages go in frames, unless `frames_compete`

    // The longest chunk that an adapter moves, and so the longest registration. At least `chunk`.
    size_t span = 0;

    // A shorter message is registered only if its buffer is used again: copying it costs less.
    size_t pins_fresh_from = 0;

    // Shorter memory is registered on a second port only if it is used again: the time saved is less.
    size_t stripes_fresh_from = SIZE_MAX;

    // A message above the eager limit and up to this may go as an eager one, in segments.
    size_t segmented_limit = 0;

    // Up to this, that is quicker than a rendezvous for a message that is sent alone.
    size_t lone_eager_limit = 0;

    // How much of a message that goes in frames may follow its RTS at once. At most `chunk`.
    size_t lead = 0;

    // Payloads above the eager limit and up to this find room at times. If reserve refuses one, it goes
    // another way: the link does not announce room for it.
    size_t occasional_limit = 0;

    // A transfer is a copy by the CPU, to or from any address and without a pin. Both sides then copy half
    // of a large message, and one-sided operations go in frames, where the owner checks the key.
    bool cpu_copies = false;

    // Either frames or transfers may be faster, on both sides of `direct_from`, so a CopyChoice decides.
    bool frames_compete = false;
};

// What lets a peer's transfers reach some memory, by the owner's rail.
struct RemoteKeys {
    std::array<uint32_t, kMostRails> keys{};        // TCP has none if its own is 0
    std::array<uint8_t, kMostPorts> generations{};  // of the ports that made theirs; 0 if one has not

    std::optional<uint32_t> key_for(uint8_t rail, uint8_t generation) const noexcept {
        const bool holds =
            rail == kTcpRail ? keys[rail] != 0 : generation != 0 && generations[rail] == generation;
        return holds ? std::optional(keys[rail]) : std::nullopt;
    }
};

// Memory that transfers may use.
struct Pin {
    RemoteKeys keys;
    uint32_t handle = 0;   // the link's own
    uint64_t address = 0;  // of its first byte, for peers' transfers
};

enum class PinUse : uint8_t {
    source,            // of this side's writes; may come from a cache and stay in it
    sink,              // of its reads; likewise
    chunk,             // written once by a peer; may come from a cache and stay in it
    region,            // read, written and used for atomics; unreachable as soon as unpin returns
    read_only_region,  // likewise, but only read
};

// What pinning would cost: nothing; a registration that will be of use again; or one that may not be.
enum class PinOutlook : uint8_t { cached, reused, fresh };

// One direct access to a peer's memory. The link may take only a first piece of a write or a read, and then
// lowers `length` to that.
struct Transfer {
    // A flush ends once the peer's CPU can see the earlier writes. It names no memory.
    enum class Kind : uint8_t { write, read, flush, fetch_add, compare_swap };

    RecordId id{};
    Kind kind = Kind::write;
    RemoteKeys keys;
    uint64_t remote_address = 0;
    std::byte* local = nullptr;  // an atomic's result is copied here, so it needs no registration
    size_t length = 0;
    uint64_t operand = 0;
    uint64_t expected = 0;

    // The caller is about to be busy for so long. The link may take what it can send meanwhile, beyond its
    // window, since no frame can come to wait behind that.
    Duration absence{};

    // Of `local`. If the link needs one, it makes it for the whole length. The caller brings it along with
    // the later pieces, and unpins it when all have ended.
    std::optional<Pin> pin;

    // Set by the link: a frame that is committed next arrives only after this piece and those before it,
    // unless one of them fails. That frame must then be retracted from inside transfer_ended.
    bool leads_frames = false;

    // Set by the link: this piece takes another way than the peer's frames, and may end out of turn. When it
    // ends, the peer's CPU can see it.
    bool is_striped = false;

    // It can be repeated.
    bool is_copy() const noexcept { return kind <= Kind::flush; }
};

enum class Started : uint8_t {
    done,         // within the call
    posted,       // transfer_ended follows exactly once, even if the peer is lost
    later,        // there is no room or no connection yet: ask again
    unavailable,  // not for this peer or this memory, for now: use frames
};

enum class TransferEnd : uint8_t {
    done,
    refused,      // the far side rejected the key or the range
    interrupted,  // the connection broke: any part of it may have happened
};

// A region that its owner's neighbours can map has one of the owner's places. Place 0 is none.
inline constexpr unsigned kPlaceBits = 12;

struct RegionTerms {
    RecordId id{};
    uint64_t length = 0;
    bool is_writable = false;
};

struct SharedRegion {
    os::Mapping mapping;
    uint16_t place = 0;
};

// A neighbour's region. It stands for as long as its id is in `holder`, which is valid until the peer is
// lost.
struct MappedRegion {
    os::Mapping mapping;  // empty if it cannot be mapped
    const std::atomic<RecordId>* holder = nullptr;
};

// What a link sees of its endpoint.
class LinkHost {
public:
    virtual const Settings& settings() const noexcept = 0;
    virtual const Log& log() const noexcept = 0;
    virtual Counters& counters() noexcept = 0;
    virtual Budgets& budgets() noexcept = 0;
    virtual const Address& own_address() const noexcept = 0;
    virtual uint32_t job_size() const noexcept = 0;
    virtual uint64_t job_key() const noexcept = 0;

    // Reads the clock. wake_at asks for on_timer at or soon after `when`. There is one deadline for all
    // links, so on_timer also comes early, and must ask again for whatever is still to come.
    virtual Instant now() noexcept = 0;
    virtual void wake_at(Instant when) noexcept = 0;

    // A descriptor in this set wakes a sleeping endpoint, and leads to on_event while it is readable.
    virtual const os::DescriptorSet& wakers() noexcept = 0;

    // Null where the address is not known yet. Neither the table nor the peers ever move.
    virtual std::span<Peer* const> peers_by_rank() const noexcept = 0;

    Peer* find_peer(Rank rank) const noexcept { return peer_in(peers_by_rank(), rank); }

    // The peer whose address this is, made if it is new. Null, and counted as a stray, if the address is
    // damaged, not admitted, of another incarnation than the one already known, or of a guest that has been
    // freed.
    virtual Peer* introduce(Bytes address) noexcept = 0;
    virtual bool has_freed(const AddressHead& /*guest*/) noexcept { return false; }

    // A rank's address, without making a peer of it. It never waits for the launcher, so a later call may
    // find more. It may run the caller's lookup, and so finds only known peers when the service thread calls.
    virtual std::optional<Address> look_up(Rank rank) noexcept = 0;

    // The frame may have any alignment, and is not used after the call. It is dropped if the peer is lost.
    virtual void deliver(Peer& from, Bytes frame) noexcept = 0;

    // For each piece. Unless some are striped, that is in the order of their posting, and once one has
    // failed, so do those that were behind it.
    virtual void transfer_ended(RecordId id, size_t length, TransferEnd end) noexcept = 0;

    // Frames wait for room that a poll may find. A caller whose sends all finish at once has no reason to
    // poll.
    virtual void ask_for_poll() noexcept {}

    // A peer that the link had called silent may be worth another try.
    virtual void try_again(Peer& /*peer*/) noexcept {}

    // Fails the peer for good, as peer_gone or unreachable, and soon calls forget on every link. The link has
    // first delivered whatever had arrived from it. `why` follows "rank 3 on node17 " in messages.
    virtual void peer_lost(Peer& peer, Status status, std::string_view why) noexcept = 0;

    // The link accepted the peer in reach, but cannot serve it after all and has taken no frame for it.
    // The next link is tried.
    virtual void give_up(Peer& peer, std::string_view why) noexcept = 0;

protected:
    ~LinkHost() = default;
};

class Link {
public:
    explicit Link(const LinkTraits& traits) : traits_(traits) {}
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    virtual ~Link() = default;

    const LinkTraits& traits() const noexcept { return traits_; }

    // Decides, without waiting for the peer or connecting to it, whether this link will carry its frames.
    // If so, sets its link_kind and eager_limit; if not, says why in `why_not`.
    virtual bool reach(Peer& peer, std::string& why_not) = 0;

    // Room for one frame, of any alignment, or null if there is none now: the link then connects or makes
    // room as it must, and the host asks again. Commit follows at once, with the same length.
    virtual std::byte* reserve(Peer& peer, size_t length) noexcept = 0;
    virtual void commit(Peer& peer, size_t length) noexcept = 0;

    // Reserve, write_short and commit in one call, which a link can make much cheaper. If it returns false,
    // the three may still succeed.
    [[gnu::noinline]] virtual bool send_short(Peer& peer, uint32_t head, uint64_t rest,
                                              Bytes payload) noexcept {
        std::byte* room = reserve(peer, kEagerHeaderSize + payload.size());
        if (room == nullptr) {
            return false;
        }
        write_short(room, head, rest, payload);
        commit(peer, kEagerHeaderSize + payload.size());
        return true;
    }

    // It holds until the link is next driven.
    virtual size_t longest_fragment(const Peer& /*peer*/) const noexcept { return traits_.fragment; }

    // Copies a payload of at least kBulkCopyFrom bytes into reserved room, for a link that knows a better
    // way.
    virtual void fill(Peer& /*peer*/, std::byte* room, Bytes payload) noexcept {
        std::memcpy(room, payload.data(), payload.size());
    }

    virtual Started start(Peer& /*peer*/, Transfer& /*transfer*/) noexcept { return Started::unavailable; }

    // Blanks the frame with these bytes, if the link still retains it. It may have arrived all the same.
    virtual void retract(Peer& /*peer*/, Bytes /*frame*/) noexcept {}

    // Each call counts as a use of the memory.
    virtual PinOutlook outlook(Bytes /*memory*/, PinUse /*use*/) noexcept { return PinOutlook::cached; }

    // Empty if the memory cannot be registered, or if transfers from `peer` (null for a region) are not to
    // be expected. Its data then comes in frames.
    virtual std::optional<Pin> pin(const Peer* /*peer*/, std::span<std::byte> /*memory*/,
                                   PinUse /*use*/) noexcept {
        return std::nullopt;
    }
    virtual void unpin(Pin /*pin*/) noexcept {}

    // Whether an adapter can run atomics on a region of this endpoint that has these keys. Once it cannot, it
    // never will.
    virtual bool runs_atomics_on(const RemoteKeys& /*keys*/) const noexcept { return false; }

    // Zeroed memory for a region. It has no place if the link can share no more.
    virtual SharedRegion share(const RegionTerms& /*terms*/) noexcept { return {}; }

    // No access to it begins afterwards. Unless it is discarded, its memory lasts as long as the link.
    virtual void unshare(uint16_t /*place*/, bool /*discards*/) noexcept {}

    // It has no holder unless the peer shares a region on just these terms, and can be asked now.
    virtual MappedRegion map(Peer& /*peer*/, uint16_t /*place*/, const RegionTerms& /*terms*/) noexcept {
        return {};
    }

    // Does a bounded amount of work, at a cost that does not grow with the number of peers, and returns
    // whether there was any.
    virtual bool poll() noexcept = 0;

    virtual void on_timer(Instant /*now*/) noexcept {}

    // Some descriptor among the wakers, perhaps another link's, is readable. A sleeping endpoint hears of
    // that at once, and a busy one within about a millisecond.
    virtual void on_event() noexcept {}

    // The endpoint is about to sleep. Returns false if there is work to poll; else makes sure that a waker
    // or a timer will announce a frame, the end of a transfer, or room after a refused reserve or start.
    // Nothing undoes it: polling may resume at any time, and a needless wake-up is harmless.
    virtual bool arm() noexcept = 0;

    // Something has been waiting for this peer. Comes about twice a second for as long as that lasts.
    virtual void check(Peer& /*peer*/, Instant /*now*/) noexcept {}

    // The peer has just been refused. True if it is so silent that trying again is pointless until the link
    // calls try_again, which it then does at least twice a second. The link checks the peer meanwhile.
    virtual bool sets_aside(Peer& /*peer*/) noexcept { return false; }

    // The peer is lost: drop what is kept for it.
    virtual void forget(Peer& /*peer*/) noexcept {}

    // Some lost peers are going. The first call holds each that something here cannot let go of yet. The
    // second drops all that is kept for those that nobody has held, which are then freed.
    virtual void hold_peers() noexcept {}
    virtual void drop_peers() noexcept {}

    // The endpoint is closing and will commit nothing more. It polls, sleeps and asks again until this
    // returns true: every committed frame has arrived or its peer is lost, and the peers have been told.
    virtual bool close() noexcept { return true; }

    // Why frames for this peer wait ("a handshake", "an acknowledgement"), or empty.
    virtual std::string waits_for(const Peer& /*peer*/) const { return {}; }

    // Lines for TL_REPORT_LINKS.
    virtual std::string describe() const = 0;

private:
    LinkTraits traits_;
};

}  // namespace tl
