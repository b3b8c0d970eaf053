// The neighbours at which the host waits for room, or for a handshake.
//
// One that makes no room is asked after, since it may be dead. Once it is silent, the host may set it aside,
// and is then told to try again when its bell rings, and four times a second.
#pragma once

#include "links/shm/patrol.hpp"

namespace tl::shm {

class RoomWatch {
public:
    RoomWatch(LinkHost& host, Patrol& patrol) noexcept : host_(host), patrol_(patrol) {}

    // A frame of that length has been refused.
    void block(Neighbour& to, size_t length) noexcept;

    // For an endpoint that is about to sleep: asks each neighbour to ring when it has room.
    struct Asked {
        bool is_any_new = false;
        bool any_has_room = false;
    };
    Asked ask_all() noexcept;

    // As in Link.
    static bool sets_aside(Neighbour& to) noexcept;
    static std::string waits_for(Neighbour& to);
    void on_bell() noexcept;
    void on_timer(Instant now) noexcept;
    void drop_peers() noexcept;

private:
    template <typename Condition>
    void drop_blocked_if(Condition condition) noexcept;
    void recall_to_host(Neighbour& to) noexcept;

    LinkHost& host_;
    Patrol& patrol_;
    std::vector<Peer*> blocked_;  // with some that no longer are
    Instant suspect_at_ = os::kNever;
};

}  // namespace tl::shm
