// What the link keeps in order to send to a peer on the same host, and the table of them.
#pragma once

#include <memory>
#include <vector>

#include "links/shm/bulk_copy.hpp"
#include "links/shm/ring.hpp"
#include "os/mapping.hpp"

namespace tl::shm {

inline Segment& segment_in(const os::Mapping& mapping) noexcept {
    return *reinterpret_cast<Segment*>(mapping.data());
}

struct Neighbour : LinkState {
    enum class Stage : uint8_t {
        known,
        calling,   // a handshake is under way
        attached,  // its segment is mapped, and this side has a seat in it
        barred,    // it cannot be attached, and the host has yet to be told
        bypassed,  // the host has been told
        parted,    // this side has said farewell
    };

    RingWriter writer;
    os::Mapping mapping;
    Peer* peer = nullptr;
    const char* obstacle = "";  // why it is barred
    Instant process_trusted_until{};
    pid_t process = 0;   // as the kernel names it here; 0 if its memory is out of reach
    uint32_t place = 0;  // in the table
    uint32_t refused_length = 0;
    uint32_t refused_in_round = 1;  // of its queue
    SenderId id_there = kNobody;
    uint16_t cells_sent = 0;
    uint8_t cells_in_a_row = 0;
    uint8_t looks_without_room = 0;
    CopyVotes copy_votes;
    Stage stage = Stage::known;
    bool blocked = false;    // in the list of those that wait for room
    bool set_aside = false;  // by the host, until it is told to try again
    bool suspected = false;  // in the list of those to be asked after

    bool attached() const noexcept { return stage == Stage::attached; }
    bool mapped() const noexcept { return mapping.data() != nullptr; }
    Segment& segment() const noexcept { return segment_in(mapping); }
    Seat& seat() const noexcept { return segment().seats[id_there]; }
};
static_assert(sizeof(Neighbour) <= 112);

// Null once the peer is forgotten. So lists hold peers, and no neighbour is held across a call of the host.
inline Neighbour* neighbour_of(const Peer& peer) noexcept {
    return static_cast<Neighbour*>(peer.local_state);
}

class Neighbours {
public:
    // Throws std::bad_alloc.
    Neighbour& find_or_add(Peer& peer) {
        if (peer.local_state == nullptr) {
            Neighbour& added = *all_.emplace_back(std::make_unique<Neighbour>());
            added.peer = &peer;
            added.place = static_cast<uint32_t>(all_.size() - 1);
            peer.local_state = &added;
        }
        return *neighbour_of(peer);
    }

    void remove(Neighbour& neighbour) noexcept {
        const uint32_t place = neighbour.place;
        neighbour.peer->local_state = nullptr;
        std::swap(all_[place], all_.back());
        all_[place]->place = place;
        all_.pop_back();
    }

    size_t size() const noexcept { return all_.size(); }

    // `visit` may add and remove neighbours, and may then see one twice.
    template <typename Visit>
    void for_each(Visit visit) const {
        for (size_t end = size(); end != 0; end = std::min(end - 1, size())) {
            visit(*all_[end - 1]);
        }
    }

private:
    std::vector<std::unique_ptr<Neighbour>> all_;
};

}  // namespace tl::shm
