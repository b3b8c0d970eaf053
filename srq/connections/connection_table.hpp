// The endpoint's trunks and RC pairs, within the queue pair budget: their making, the choice of one to evict,
// and their destruction. A closed one counts against the budget until it has been buried.
#pragma once

#include <map>

#include "core/network/hysteresis.hpp"
#include "srq/connections/connection.hpp"
#include "srq/device_budget.hpp"
#include "srq/receive_pool.hpp"

namespace tl::srq {

// A failed queue pair has given its buffers back after this many ticks, if no event says so sooner.
inline constexpr uint32_t kFlushTicks = 2;

class ConnectionTable {
public:
    ConnectionTable(Adapter& adapter, network::Rail& rail, SharedSendQueue& queue);
    ~ConnectionTable();

    Connection* find(const Connection::Key& key) noexcept;
    bool has_room() const noexcept { return budget_.admits(counters_.send_qps.now); }
    bool finds_room() noexcept { return budget_.admits_after_recovery(counters_.send_qps.now); }
    bool has_graves() const noexcept { return !graves_.empty(); }

    // Null, with errno set, if the device refuses. If it lacks resources, the budget falls to what there is.
    Connection* make(const Connection::Key& key, uint32_t tick) noexcept;

    // Gives up one queue pair of the budget, unless it is the last.
    void shrink() noexcept;

    // Stops its traffic, and takes it out of the table. It stays valid until `bury`.
    void close(Connection& connection, uint32_t tick) noexcept;

    // Destroys the closed ones that are ready for it. It polls, so it is not for a completion handler.
    void bury(uint32_t tick) noexcept;

    // `visit` may close the one that it is given.
    template <typename Visit>
    void for_each(Visit visit) noexcept {
        for (auto each = open_.begin(); each != open_.end();) {
            visit((each++)->second);
        }
    }

    // A peer that can use datagrams was denied a connection. Returns one that should go, if any.
    Connection* deny(uint32_t weight) noexcept;
    void regret() noexcept { hysteresis_.regret(); }

    // Whether it has been of use, or has had time enough to be.
    bool has_had_its_turn(const Connection& connection, uint32_t tick) const noexcept;

    // The one that should make way for a peer with no other link: none if one is going already, or if none
    // has had its turn. With `yield`, those that are still in a handshake may go too.
    Connection* next_to_go(uint32_t tick, bool yield) noexcept;

    // A turn that was too short for a handshake makes the next ones longer.
    void end_turn(const Connection& connection, uint32_t tick) noexcept;
    uint32_t turn_ticks() const noexcept { return turn_ticks_; }

private:
    using Connections = std::map<Connection::Key, Connection>;
    using Graves = std::multimap<Connection::Key, Connection>;

    verbs::Qp make_qp(LinkKind kind) noexcept;
    Graves take_settled(uint32_t tick) noexcept;
    void destroy(Graves& dead) noexcept;

    Adapter& adapter_;
    SharedSendQueue& queue_;
    Counters& counters_;
    DeviceBudget budget_;
    network::Hysteresis hysteresis_;
    uint32_t turn_ticks_;
    FramePool pair_pool_;
    Connections open_;
    Graves graves_;
};

}  // namespace tl::srq
