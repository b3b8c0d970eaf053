// Posts notes and frames on connections that exist, as far as their credits go, and lists the connections
// that have work after the poll. It makes and closes nothing, so it may be called from inside any loop.
#pragma once

#include <bit>

#include "links/iwarp/connection.hpp"
#include "links/iwarp/note_slots.hpp"

namespace tl::iwarp {

class CreditPoster final : private srq::LaneListener {
public:
    // Throws Error.
    CreditPoster(srq::Adapter& adapter, network::Rail& rail, const network::Carrier& carrier,
                 network::ConnectionPolicy& policy);

    srq::SharedSendQueue& queue() noexcept { return queue_; }

    // Both need a PipeSignalGuard.
    void post_notes(CmConnection& connection) noexcept;
    void post_frames(CmConnection& connection) noexcept;

    // ---- Work.

    // So that giving work to that many cannot fail. Throws std::bad_alloc.
    void make_room_for(size_t connections) { work_.reserve(std::bit_ceil(connections)); }
    void forget(CmConnection& buried) noexcept { std::erase(work_, &buried); }

    void give_work(CmConnection& connection) noexcept;
    void give_work_to_all() noexcept;

    // Null when there is no more.
    CmConnection* take_work() noexcept;

    // It only takes note: the connection is stopped after the poll.
    void end(CmConnection& connection, std::string_view why) noexcept;

private:
    bool has_slot(const CmConnection& connection) noexcept;
    void frames_sent(Route& /*route*/, network::Sequence /*last*/) noexcept override {}
    void heard_from(Route& route) noexcept override { rail_.listener().heard_from(route); }
    void lane_moved(srq::Lane& lane) noexcept override;
    void lane_failed(srq::Lane& lane, Route* culprit, const char* cause) noexcept override;

    LinkHost& host_;
    network::Rail& rail_;
    const network::Carrier& carrier_;
    network::ConnectionPolicy& policy_;
    srq::SharedSendQueue queue_;
    std::optional<NoteSlots> note_slots_;  // unless notes go inline
    std::vector<CmConnection*> work_;
    bool starved_ = false;  // some connection waits for the shared queue's slots
};

}  // namespace tl::iwarp
