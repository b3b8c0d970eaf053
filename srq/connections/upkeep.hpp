// The work on connections that is done after a poll and at each tick: closing those that have failed, drained
// or stalled, burying them, and running the members' timers.
//
// Whatever ends a connection, its members' frames are rewound, and each member must be answered again before
// any is replayed.
#pragma once

#include "srq/connections/admission.hpp"
#include "srq/connections/poster.hpp"
#include "srq/connections/stall_watch.hpp"

namespace tl::srq {

class Upkeep {
public:
    enum class Ending : uint8_t { unused, evicted, broken, released };

    Upkeep(ConnectionContext& context, Poster& poster, ConnectionTable& table, Handshaker& handshaker,
           Admission& admission)
        : context_(context),
          poster_(poster),
          table_(table),
          handshaker_(handshaker),
          admission_(admission),
          stalls_(context.carrier, poster.queue()) {}

    void after_poll() noexcept;

    // Returns whether it needs the next one too.
    bool tick() noexcept;

    void close(Connection& connection, Ending ending) noexcept;

private:
    void review(Connection& connection) noexcept;
    void dismiss(Member& member, const Connection& closed, Ending ending) noexcept;
    void tick(Connection& connection) noexcept;
    bool tick(Member& member, bool is_due) noexcept;

    ConnectionContext& context_;
    Poster& poster_;
    ConnectionTable& table_;
    Handshaker& handshaker_;
    Admission& admission_;
    StallWatch stalls_;
};

}  // namespace tl::srq
