// What the network keeps for one path to a contacted peer: from a rail of this endpoint to a port of that
// one.
//
// One route of each peer is its main one, and has its retained frames and the numbers that keep them in
// order. The frames form one list, oldest first. Those before `unsent` have been taken by one carrier, and
// stay until it acknowledges them; no other carrier takes any meanwhile.
//
// Side routes have no frames. They carry stripes, control messages, and whatever the peer sends that way.
#pragma once

#include "core/base/roster.hpp"
#include "core/network/wire.hpp"

namespace tl::network {

class Carrier;

// A retained frame. No carrier may send it while it is spilled, since its bytes are then not pinned.
struct Frame {
    static constexpr uint8_t kSpilled = kSizeClasses + 1;

    Frame* next = nullptr;
    std::byte* data = nullptr;  // the header, then the protocol's bytes
    uint32_t length = 0;
    uint32_t block = 0;  // of the FrameMemory that holds it, by which a rail finds its key
    Sequence sequence{};
    uint8_t size_class = 0;
    bool is_open = false;   // a bundle that no carrier has taken yet, so that it may still grow
    uint16_t swept_as = 0;  // the low bits of its number, once a sweep has seen it as its route's oldest

    bool has_slot() const noexcept { return size_class < kSizeClasses; }
    bool is_spilled() const noexcept { return size_class == kSpilled; }
    Bytes bytes() const noexcept { return {data, length}; }
};

// A frame that has a place in its receiver's eager buffer. It is of no class of retransmit buffers. Behind
// its bytes there is room for its notice, so that the notice need not go inline.
struct BufferedFrame : Frame {
    static constexpr uint8_t kClass = kSizeClasses;

    uint64_t remote_buffer = 0;
    uint32_t remote_key = 0;
    uint32_t offset = 0;
};

struct Path {
    uint8_t rail = 0;
    uint8_t far_port = 0;  // kTcpRail on that rail

    bool operator==(const Path&) const = default;
};

enum class CarrierRole : uint8_t { datagrams, connections };

// What is known of a peer's process. An adapter's acknowledgement says nothing of that.
enum class Trust : uint32_t {
    answers,
    doubted,  // it has been asked for an answer
    silent,   // and has given none, so nothing is repeated for it but a keepalive in each round
};

struct Route : LinkState {
    // Each carrier's own state for the peer, which it makes when it needs to and frees.
    class CarrierStates {
    public:
        template <typename State>
        State* find() const noexcept {
            return static_cast<State*>(states_[static_cast<size_t>(State::kRole)]);
        }

        template <typename State>
        void attach(State& state) noexcept {
            states_[static_cast<size_t>(State::kRole)] = &state;
        }

    private:
        std::array<LinkState*, 2> states_{};
    };

    Peer* peer = nullptr;
    CarrierStates states;
    Carrier* carrier = nullptr;  // may take frames; null while the last one drains, and once lost

    Frame* oldest = nullptr;
    Frame* unsent = nullptr;
    Frame* newest = nullptr;  // meaningless while `oldest` is null

    // These three lie as in a frame's header.
    Rank own_name{};
    uint32_t token = 0;
    Sequence next_in = kFirstSequence;

    Sequence next_out = kFirstSequence;
    std::array<uint16_t, kSizeClasses> held{};

    uint16_t cold_frames = 0;         // still to go by datagram before a connection is asked for; 0 is never
    uint32_t silent_rounds : 26 = 0;  // enough for the longest timeout
    Trust trust : 2 = Trust::answers;
    bool is_side : 1 = false;
    bool parted : 1 = false;           // it has answered this endpoint's goodbye
    bool leaving : 1 = false;          // no carrier takes its frames, since they are to change their path
    bool left_connection : 1 = false;  // and those in flight are on its connection
    uint16_t checked_round = 0;

    uint8_t wishes = 0;     // frames that an eager buffer would have taken
    uint8_t wished_at = 0;  // the low byte of the last one's number, so that a retry does not count

    Path path;
    uint8_t far_generation = 0;  // of the port, for which the carriers' state holds

    bool heard = false;               // from the peer, since the last check
    bool carries = false;             // likewise, and over this very path
    bool watched = false;             // in liveness's list
    bool holds_early = false;         // frames from it wait for their turn
    bool knows_us : 1 = false;        // it has this endpoint's address
    bool relied_on : 1 = false;       // the protocols send to it or wait for it over the network
    bool switching : 1 = false;       // to a connection, as soon as nothing is in flight
    bool awaited : 1 = false;         // since the last check
    bool restoring : 1 = false;       // it waits for buffers for its spilled frames
    bool awaits_address : 1 = false;  // no carrier takes its frames while the peer's is only a sketch
    bool lost : 1 = false;            // the peer is, or the far port's generation has ended

    Route& main() const noexcept { return *static_cast<Route*>(peer->network_state); }

    // Tells it from all other routes of its rail.
    uint64_t id() const noexcept {
        return uint64_t{number(peer->rank)} << 16 | uint64_t{path.far_port} << 8 | far_generation;
    }

    bool is_stale() const noexcept { return far_generation != address().generation_of(path.far_port); }

    const Address& address() const noexcept { return peer->address; }
    bool is_going() const noexcept { return peer->is_going; }
    bool is_to_guest() const noexcept { return is_alias(own_name); }
    bool is_silent() const noexcept { return trust == Trust::silent; }
    bool in_flight() const noexcept { return oldest != unsent; }
    Sequence first_retained() const noexcept { return oldest == nullptr ? next_out : oldest->sequence; }

    bool has_frame_for(const Carrier* link) const noexcept {
        return unsent != nullptr && carrier == link && !unsent->is_spilled();
    }

    // The frame stays valid, and its `next` leads to the later ones, until it is acknowledged or rewound.
    Frame& take() noexcept {
        Frame& frame = *unsent;
        unsent = frame.next;
        frame.is_open = false;
        return frame;
    }

    // Undoes the taking of the newest frame.
    void put_back(Frame& frame) noexcept { unsent = &frame; }
};
static_assert(sizeof(Route) <= 96);

// Whether the network reports the peer's end when it learns of it. A neighbour that has used it only for
// transfers may still have frames on their way in shared memory, and that link then reports the end.
inline bool reports_end_of(const Route& main, const Address& own) noexcept {
    const bool is_neighbour = main.address().host == own.host;
    return !is_neighbour || main.relied_on || main.next_in != kFirstSequence;
}

// A carrier's state for the route, made if it is new, with room for it in each of `lists`. Null if memory is
// exhausted: the next frame or keepalive then tries again.
template <typename State, typename... Lists>
State* state_for(Route& route, Roster<State>& states, Lists&... lists) noexcept {
    if (route.states.find<State>() == nullptr) [[unlikely]] {
        try {
            (states.make_room_in(lists), ...);
            State& state = states.add();
            state.route = &route;
            route.states.attach(state);
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
    }
    return route.states.find<State>();
}

}  // namespace tl::network
