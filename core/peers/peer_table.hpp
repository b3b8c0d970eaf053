// From a rank, or a guest's number, to its Peer, and from a Peer to the link that carries its frames.
//
// A rank that was never contacted costs one null pointer, on a page that is not resident until a neighbour
// is. Losing a peer only marks it, because that can happen anywhere; the engine sweeps up afterwards.
#pragma once

#include <functional>
#include <set>
#include <unordered_map>
#include <vector>

#include "core/base/last_error.hpp"
#include "core/base/roster.hpp"
#include "core/peers/guests.hpp"
#include "core/peers/link.hpp"
#include "os/mapping.hpp"

namespace tl {

// A rank's address bytes, or none if they are unknown.
using Lookup = std::function<std::vector<std::byte>(Rank)>;

// An endpoint's links, in order of preference. Where one is missing, `why_missing` says why.
struct LinkChoice {
    Link* link = nullptr;
    std::string why_missing;
};

class PeerTable {
public:
    // `at_hand` may be empty, and is then `lookup`.
    PeerTable(const Address& own, uint32_t job_size, Lookup lookup, Lookup at_hand, const Log& log,
              Counters& counters, LastError& error);

    void set_links(Link& self, LinkChoice local, LinkChoice network);

    uint32_t job_size() const noexcept { return job_size_; }
    bool in_range(Rank rank) const noexcept { return number(rank) < job_size_; }
    bool exists(Rank rank) const noexcept { return in_range(rank) || find(rank) != nullptr; }
    Peer* find(Rank rank) const noexcept { return peer_in(by_rank(), rank); }
    std::span<Peer* const> by_rank() const noexcept { return {by_rank_, numbers_}; }
    const Roster<Peer>& contacted() const noexcept { return peers_; }
    Guests& guests() noexcept { return guests_; }

    // Who has issued a region's key, as far as it is known here.
    std::optional<Rank> number_of(Rank key_owner, uint32_t incarnation) const noexcept;

    // Each throws Error for bad bytes, for an endpoint that is not admitted or has been removed, or for a
    // second incarnation of a known rank. The first takes a rank of the job, and the others also a guest. A
    // guest that was known by its name gets its address.
    Peer& add(Bytes address);
    Peer& admit_address(Bytes address);
    Peer& admit_address_or_name(Bytes bytes);

    // Frees the guests that are going. They are lost and swept.
    void drop_peers() noexcept;

    // For progress: these find only an address that is at hand. They may run the caller's lookup, so only its
    // thread may use them.
    std::optional<Address> look_up(Rank rank) const noexcept;
    Peer* resolve(Rank rank) noexcept;

    // A peer with a link, for `operation`; else null, with the reason in `status` and the last error.
    Peer* connect(Rank rank, const char* operation, Status& status) noexcept;

    // Sets the last error for a rank that is out of range, or whose peer is lost.
    Status refuse(Rank rank, const char* operation) noexcept;

    // Whether the peer has a link, choosing one if need be. A peer that no link reaches is lost.
    bool route(Peer& peer) noexcept {
        return peer.failure == Status::ok && (peer.link != nullptr || choose_link(peer, {}));
    }
    bool choose_link(Peer& peer, std::string_view earlier_refusal) noexcept;

    void lose(Peer& peer, Status status, std::string_view why) noexcept;
    void lose_for_memory(Peer& peer) noexcept;
    bool any_lost() const noexcept { return !lost_.empty(); }
    bool any_unswept() const noexcept { return unswept_ != 0; }
    Peer& next_unswept() noexcept { return *lost_[lost_.size() - unswept_--]; }

    // "rank 3 on node17 has exited"
    std::string why_lost(const Peer& peer) const;

private:
    struct BySite {
        using Shared = std::shared_ptr<const Site>;
        bool operator()(const Shared& one, const Shared& other) const noexcept { return *one < *other; }
    };

    Address fetch_address(Rank rank, const Lookup& lookup) const;
    Peer& insert(const Address& address);
    Peer& admit(const Address& address);
    Peer& admit_rank(const Address& address);
    Peer& admit_guest(const Address& address);
    Address with_shared_site(const Address& address);

    Peer** by_rank_;
    uint32_t job_size_;
    uint32_t numbers_;  // with the guests'
    size_t unswept_ = 0;
    std::vector<Peer*> lost_;  // has room for every peer, so that losing one cannot fail
    os::Mapping table_;
    Roster<Peer> peers_;
    Guests guests_{job_size_};
    std::set<std::shared_ptr<const Site>, BySite> sites_;
    std::unordered_map<Rank, std::string> reasons_;
    Link* self_ = nullptr;
    std::array<LinkChoice, 2> links_;
    const Address& own_;
    Lookup lookup_;
    Lookup at_hand_;
    const Log& log_;
    Counters& counters_;
    LastError& error_;
};

}  // namespace tl
