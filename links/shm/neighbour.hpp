// What the link keeps for a peer on the same host, and the table of them by sender id.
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
        attached,  // its segment and doorbell are here
        barred,    // it cannot be attached from this side
        lost,
    };

    // ---- Towards it.
    RingWriter writer;
    os::Mapping mapping;
    os::Descriptor doorbell;
    uint32_t refused_length = 0;
    SenderId id_there = kNobody;
    uint16_t cells_sent = 0;
    uint8_t cells_in_a_row = 0;
    CopyVotes copy_votes;
    bool blocked = false;  // in the list of those that wait for room

    // ---- From it.
    SenderId sender_id = kNobody;
    uint16_t cells_received = 0;

    Stage stage = Stage::known;
    pid_t process = 0;  // as the kernel names it here; 0 if its memory is out of reach
    Instant process_trusted_until{};
    Peer* peer = nullptr;

    bool attached() const noexcept { return stage == Stage::attached; }
    Segment& segment() const noexcept { return segment_in(mapping); }
};
static_assert(sizeof(Neighbour) <= 112);

inline Neighbour* neighbour_of(const Peer& peer) noexcept {
    return static_cast<Neighbour*>(peer.local_state);
}

// Neighbours never move or go away, so a lost one may still be looked at.
class Neighbours {
public:
    // Null when the sender ids or memory are exhausted.
    Neighbour* find_or_add(Peer& peer) noexcept {
        if (peer.local_state == nullptr && by_id_.size() + 1 < kSenderIds) {
            try {
                Neighbour& added = *by_id_.emplace_back(std::make_unique<Neighbour>());
                added.peer = &peer;
                added.sender_id = static_cast<SenderId>(by_id_.size());
                peer.local_state = &added;
            } catch (const std::bad_alloc&) {
                return nullptr;
            }
        }
        return neighbour_of(peer);
    }

    // Sender ids are read from shared memory, so any number may be asked for.
    Neighbour* at(size_t sender_id) const noexcept {
        return sender_id - 1 < by_id_.size() ? by_id_[sender_id - 1].get() : nullptr;
    }

    size_t size() const noexcept { return by_id_.size(); }

    // `visit` may add neighbours.
    template <typename Visit>
    void for_each(Visit visit) const {
        for (size_t sender_id = 1; sender_id <= size(); ++sender_id) {
            visit(*at(sender_id));
        }
    }

private:
    std::vector<std::unique_ptr<Neighbour>> by_id_;
};

}  // namespace tl::shm
