#include "core/peers/peer_table.hpp"

#include "core/peers/name.hpp"

namespace tl {

PeerTable::PeerTable(const Address& own, uint32_t job_size, Lookup lookup, Lookup at_hand, const Log& log,
                     Counters& counters, LastError& error)
    : job_size_(job_size),
      numbers_(job_size + (own.circle != 0 ? Guests::kMost : 0)),
      table_(os::Mapping::anonymous(numbers_ * sizeof(void*))),
      own_(own),
      lookup_(std::move(lookup)),
      at_hand_(at_hand ? std::move(at_hand) : lookup_),
      log_(log),
      counters_(counters),
      error_(error) {
    by_rank_ = reinterpret_cast<Peer**>(table_.data());
}

void PeerTable::set_links(Link& self, LinkChoice local, LinkChoice network) {
    self_ = &self;
    links_ = {std::move(local), std::move(network)};
    insert(own_);
}

Address PeerTable::with_shared_site(const Address& address) {
    return {address, address.site && !address.is_sketch ? *sites_.insert(address.site).first : address.site};
}

Peer& PeerTable::insert(const Address& address) {
    peers_.make_room_in(lost_);
    Address kept = with_shared_site(address);
    Peer& peer = peers_.add();
    peer.rank = address.rank;
    peer.address = std::move(kept);
    try {
        if (!own_.shares_job_with(address)) {
            guests_.add(peer);
        }
    } catch (...) {
        peers_.remove_if([&](const Peer& each) { return &each == &peer; });
        throw;
    }
    by_rank_[number(peer.rank)] = &peer;
    counters_.peers.add(peer.rank == own_.rank ? 0 : 1);
    return peer;
}

Peer& PeerTable::add(Bytes address) {
    const Address decoded = decode_address(address, own_, job_size_);
    if (!own_.shares_job_with(decoded)) {
        throw Error(Status::bad_address,
                    concat("the address of ", decoded, " is a guest's; use tl_insert_peer"));
    }
    return admit_rank(decoded);
}

Peer& PeerTable::admit_address(Bytes address) {
    return admit(decode_address(address, own_, job_size_));
}

Peer& PeerTable::admit_address_or_name(Bytes bytes) {
    if (bytes.size() > sizeof(Name)) {
        return admit_address(bytes);
    }
    if (own_.circle == 0) {
        throw Error(Status::bad_address, "an endpoint without TRUNKLINE_JOIN_KEY takes no guests");
    }
    return admit(sketch_from(bytes, own_));
}

Peer& PeerTable::admit(const Address& address) {
    return own_.shares_job_with(address) ? admit_rank(address) : admit_guest(address);
}

Peer& PeerTable::admit_guest(const Address& address) {
    Peer* known = guests_.find(static_cast<uint32_t>(address.incarnation),
                               [&](const Peer& each) { return each.address.is_same_endpoint(address); });
    if (known == nullptr && guests_.was_released(address.incarnation)) {
        throw Error(Status::peer_gone, concat(address, " has been removed"));
    }
    if (known == nullptr) {
        return insert(address);
    }
    if (known->address.is_sketch && !address.is_sketch) {
        known->address = with_shared_site(address);
    }
    return *known;
}

std::optional<Rank> PeerTable::number_of(Rank key_owner, uint32_t incarnation) const noexcept {
    const auto is_owner = [&](const Peer& peer) {
        return peer.address.key_owner() == key_owner &&
               static_cast<uint32_t>(peer.address.incarnation) == incarnation;
    };
    if (const Peer* member = find(own_.has_job() ? key_owner : own_.rank);
        member != nullptr && is_owner(*member)) {
        return member->rank;
    }
    if (const Peer* guest = guests_.find(incarnation, is_owner)) {
        return guest->rank;
    }
    return in_range(key_owner) ? std::optional(key_owner) : std::nullopt;
}

void PeerTable::drop_peers() noexcept {
    std::erase_if(lost_, [](const Peer* peer) { return peer->is_going; });
    peers_.remove_if([this](const Peer& peer) {
        if (peer.is_going) {
            guests_.release(peer);
            reasons_.erase(peer.rank);
            by_rank_[number(peer.rank)] = nullptr;
            counters_.peers.subtract();
        }
        return peer.is_going;
    });
    std::erase_if(sites_, [](const auto& site) { return site.use_count() == 1; });
}

Peer& PeerTable::admit_rank(const Address& decoded) {
    Peer* known = find(decoded.rank);
    if (known == nullptr) {
        return insert(decoded);
    }
    if (known->address.incarnation != decoded.incarnation) {
        throw Error(
            Status::bad_address,
            concat(decoded.rank, " already has another address; a restarted process needs a new job"));
    }
    return *known;
}

Address PeerTable::fetch_address(Rank rank, const Lookup& lookup) const {
    const std::vector<std::byte> bytes = lookup ? lookup(rank) : std::vector<std::byte>();
    if (bytes.empty()) {
        throw Error(Status::unreachable, lookup ? "the lookup does not know its address"
                                                : "its address is unknown; add it, or give a lookup");
    }
    Address address = decode_address(bytes, own_, job_size_);
    if (address.rank != rank || !own_.shares_job_with(address)) {
        throw Error(Status::bad_address, concat("the lookup gave the address of ",
                                                address.rank == rank ? "another job's " : "", address.rank));
    }
    return address;
}

std::optional<Address> PeerTable::look_up(Rank rank) const noexcept {
    if (const Peer* known = find(rank)) {
        return known->address;
    }
    try {
        return in_range(rank) ? std::optional(fetch_address(rank, at_hand_)) : std::nullopt;
    } catch (const std::exception&) {
        return std::nullopt;
    }
}

Peer* PeerTable::resolve(Rank rank) noexcept {
    Peer* known = find(rank);
    try {
        return known != nullptr || !in_range(rank) ? known : &insert(fetch_address(rank, at_hand_));
    } catch (const std::exception&) {
        return nullptr;
    }
}

Peer* PeerTable::connect(Rank rank, const char* operation, Status& status) noexcept {
    Peer* peer = find(rank);
    try {
        if (peer == nullptr && in_range(rank)) {
            peer = &insert(fetch_address(rank, lookup_));
        }
    } catch (const Error& error) {
        status = error_.set(error.status(), operation, ": cannot reach ", rank, ": ", error.what());
        return nullptr;
    } catch (const std::bad_alloc&) {
        status = error_.out_of_memory(operation);
        return nullptr;
    }
    if (peer == nullptr || !route(*peer)) {
        status = refuse(rank, operation);
        return nullptr;
    }
    return peer;
}

Status PeerTable::refuse(Rank rank, const char* operation) noexcept {
    const Peer* peer = find(rank);
    if (peer == nullptr) {
        return error_.set(Status::bad_argument, operation, ": rank ", number(rank),
                          " is out of range; the job has ranks 0 to ", job_size_ - 1,
                          own_.circle != 0 ? ", and no guest has that number" : "");
    }
    try {
        return error_.set(peer->failure, operation, ": ", why_lost(*peer));
    } catch (const std::bad_alloc&) {
        return peer->failure;
    }
}

bool PeerTable::choose_link(Peer& peer, std::string_view earlier_refusal) noexcept {
    peer.link = nullptr;
    try {
        std::string refusals(earlier_refusal);
        if (peer.rank == own_.rank && self_->reach(peer, refusals)) {
            peer.link = self_;
            return true;
        }
        while (peer.links_tried < links_.size()) {
            const bool is_local = peer.links_tried == 0;
            const LinkChoice& choice = links_[peer.links_tried++];
            std::string why_not = choice.why_missing;
            if (choice.link != nullptr && choice.link->reach(peer, why_not)) {
                peer.link = choice.link;
                log_.info(peer.address, " is reached over ", peer.link_kind,
                          refusals.empty() ? "" : concat(" (", refusals, ")"));
                return true;
            }
            add_to_list(refusals, "; ", concat(is_local ? "shm: " : "network: ", why_not));
        }
        lose(peer, Status::unreachable,
             concat("cannot be reached from ", own_, " (", refusals,
                    "). Check TRUNKLINE_LINKS and `trunkline info` on both hosts"));
    } catch (const std::bad_alloc&) {
        lose_for_memory(peer);
    }
    return false;
}

void PeerTable::lose(Peer& peer, Status status, std::string_view why) noexcept {
    if (peer.failure != Status::ok) {
        return;
    }
    peer.failure = status;
    peer.credit = 0;  // which closes the fast path
    lost_.push_back(&peer);
    ++unswept_;
    ++counters_.peers_lost;
    log_.info(peer.address, " ", why);
    try {
        reasons_.emplace(peer.rank, why);
    } catch (const std::bad_alloc&) {
        return;
    }
}

[[gnu::noinline, gnu::cold]] void PeerTable::lose_for_memory(Peer& peer) noexcept {
    lose(peer, Status::no_resource, "was given up, because this process is out of memory");
}

std::string PeerTable::why_lost(const Peer& peer) const {
    const auto reason = reasons_.find(peer.rank);
    return concat(peer.address, " ", reason == reasons_.end() ? "is lost" : reason->second);
}

}  // namespace tl
