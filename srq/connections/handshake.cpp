// The handshakes of trunks and RC pairs. A request is repeated until it is answered, and the receiver acts
// only on a peer's latest epoch, so any control message may be lost, doubled or late.
#include <algorithm>

#include "srq/connections/connected_link.hpp"

namespace tl::srq {
namespace {

constexpr uint32_t kFirstWait = 2;
constexpr uint32_t kLongestWait = 50;
constexpr uint8_t kMostDoublings = 5;
constexpr uint8_t kLastReleaseTick = 64;

// Only the first member of a new trunk is asked for a target, unless it takes this long.
constexpr uint8_t kFounderTicks = 3;

}  // namespace

// ---- The sending side.

void ConnectedLink::start_asking(Member& member, Connection& connection) noexcept {
    if (!try_append(connection.members, &member)) {
        request_review();
        return;  // it stays in the queue
    }
    member.stage = Stage::asking;
    member.connection = &connection;
    if (connection.far || connection.members.size() == 1) {
        ask_anew(member);
    } else {
        member.tries = 0;
        member.wait_ticks = kFounderTicks;
        add_timer(member);
    }
}

void ConnectedLink::ask_anew(Member& member) noexcept {
    ++member.epoch;
    member.tries = 0;
    ask(member);
}

void ConnectedLink::ask(Member& member) noexcept {
    const Connection& connection = *member.connection;
    member.released = {};  // the request supersedes it
    adapter_.send_control(*member.route,
                          {.kind = ControlKind::request,
                           .link = connection.kind(),
                           .weight = static_cast<uint8_t>(member.insists ? 0 : 1 << member.refusals),
                           .epoch = member.epoch,
                           .own = connection.own,
                           .other = connection.far});
    member.wait_ticks = static_cast<uint8_t>(std::min(kFirstWait << member.tries, kLongestWait));
    member.tries = std::min<uint8_t>(member.tries + 1, kMostDoublings);
    add_timer(member);
}

bool ConnectedLink::connect(Connection& connection, const Member& member, const QueuePairEnd& far) noexcept {
    const verbs::FarEnd end{NetworkAddress::of(member.route->address()).port, far.number, far.first_packet};
    const int error = neighbours_.attempt(end.port, [&] {
        return verbs::connect(adapter_.port(), connection.qp.get(), end, connection.own.first_packet);
    });
    if (error != 0) {
        last_error_ = error;
        last_failure_ = concat("this rank's adapter refuses the path (", verbs::error_text(error), ")");
        return false;
    }
    connection.far = far;
    ++host_.counters().connections;
    host_.log().debug("queue pair ", connection.own.number, " is connected to ", member.route->address(),
                      " by ", connection.kind());
    return true;
}

void ConnectedLink::on_accept(Member& member, const ControlMessage& control) noexcept {
    Connection& connection = *member.connection;
    const bool is_first = !connection.far;
    if (is_first ? !connect(connection, member, control.own) : connection.far != control.own) {
        if (is_first) {
            count_refusal(member, is_transient(last_error_));
        }
        close(connection, Ending::broken);
        return;
    }
    member.stage = Stage::joined;
    member.pools = control.pools;
    member.refusals = 0;
    member.setbacks = 0;
    member.insists = false;
    if (member.broken) {
        member.broken = false;
        ++host_.counters().reconnects;
    }
    if (is_first) {
        for (Member* other : connection.members) {
            if (other->stage == Stage::asking && !other->route->lost) {
                ask_anew(*other);
            }
        }
    }
    rail_.listener().connected(*member.route);
    if (connection.asked_to_leave) {
        request_review();
    }
}

void ConnectedLink::on_refusal(Member& member, const ControlMessage& control) noexcept {
    Connection& connection = *member.connection;
    if (control.kind == ControlKind::stale) {
        // A trunk's target goes with the last process that holds it, and a pair's with an eviction.
        last_failure_ = "the far end of its connection vanishes";
        member.failures += connection.kind() == LinkKind::xrc ? 1 : 0;
        close(connection, Ending::broken);
        return;
    }
    std::erase(connection.members, &member);
    member.connection = nullptr;
    release(member, connection.kind() == LinkKind::xrc ? connection.own : QueuePairEnd{});
    if (member.insists) {
        const bool transient = control.weight != 0;
        last_failure_ =
            transient ? "its adapter refuses the path" : "its adapter refuses a queue pair or its buffers";
        count_refusal(member, transient);
        retry_after_failure(member);
    } else {
        ++member.refusals;
        deny(member);
    }
    request_review();
}

void ConnectedLink::release(Member& member, const QueuePairEnd& end, bool cut_off) noexcept {
    if (end && !member.route->lost) {
        ++member.epoch;
        member.released = end;
        member.cut_off = cut_off;
        member.release_ticks = 0;
        repeat_release(member);
        add_timer(member);
    }
}

// If every try is lost, the peer keeps its end until it needs the room and asks.
void ConnectedLink::repeat_release(Member& member) noexcept {
    const uint8_t ticks = member.release_ticks++;
    if (ticks == 0 || (ticks > 1 && std::has_single_bit(ticks))) {
        adapter_.send_control(*member.route, {.kind = ControlKind::release,
                                              .weight = static_cast<uint8_t>(member.cut_off),
                                              .epoch = member.epoch,
                                              .own = member.released});
    }
    if (ticks == kLastReleaseTick) {
        member.released = {};
    }
}

void ConnectedLink::on_leave(Member& member, const ControlMessage& control) noexcept {
    Connection* connection = table_.find(key_of(member));
    const bool is_current = connection != nullptr && connection->own == control.other;
    if (is_current && (member.connection == connection || connection->partner == &member)) {
        connection->asked_to_leave = true;
        request_review();
    } else if (member.connection == nullptr) {
        release(member, control.other, member.cut_off);
    } else {
        // A later request of this side's has superseded it, and a new epoch would cancel that one.
        adapter_.send_control(
            *member.route, {.kind = ControlKind::release, .epoch = member.epoch - 1, .own = control.other});
    }
}

// ---- The receiving side.

void ConnectedLink::on_request(Member& member, const ControlMessage& control) noexcept {
    if (control.epoch < member.far_epoch || control.link != key_of(member).first) {
        return;
    }
    member.far_epoch = control.epoch;
    if (control.link == LinkKind::xrc) {
        trunks_->on_request(*member.route, control);
    } else {
        on_pair_request(member, control);
    }
}

void ConnectedLink::on_pair_request(Member& member, const ControlMessage& control) noexcept {
    Connection* pair = table_.find(key_of(member));
    member.petition = control.own;
    member.petition_weight = control.weight;
    if (control.other && (pair == nullptr || pair->own != control.other)) {
        answer_petition(member, ControlKind::stale);
        return;
    }
    if (pair != nullptr && pair->far && pair->far != control.own) {
        close(*pair, Ending::released);
    }
    enqueue(member);
}

void ConnectedLink::serve_petition(Member& member) noexcept {
    Connection* pair = table_.find(key_of(member));
    if (pair == nullptr && table_.finds_room()) {
        pair = make_connection(member);
        if (pair == nullptr && table_.has_room()) {
            refuse_petition(member);
            return;
        }
    }
    if (pair == nullptr || (pair->draining && !pair->accepted)) {
        if (member.petition_weight != 0) {
            make_room_politely(member.petition_weight);
            answer_petition(member, ControlKind::busy);
        }
        return;
    }
    if (pair->far && pair->far != member.petition) {
        member.petition =
            {};  // an answer to this side's own request has come in between, and is the later word
    } else if (!pair->far && !connect(*pair, member, member.petition)) {
        refuse_petition(member);
        pair->lane->failed = true;
        request_review();
    } else {
        host_.counters().incoming.add(std::exchange(pair->accepted, true) ? 0 : 1);
        answer_petition(member, ControlKind::accept, pair->own);
    }
}

void ConnectedLink::answer_petition(Member& member, ControlKind kind, const QueuePairEnd& own) noexcept {
    member.petition = {};
    adapter_.send_control(*member.route, {.kind = kind, .epoch = member.far_epoch, .own = own});
}

void ConnectedLink::refuse_petition(Member& member) noexcept {
    member.petition = {};
    adapter_.send_control(*member.route, {.kind = ControlKind::unable,
                                          .weight = static_cast<uint8_t>(is_transient(last_error_)),
                                          .epoch = member.far_epoch});
}

void ConnectedLink::on_release(Member& member, const ControlMessage& control) noexcept {
    adapter_.send_control(*member.route, {.kind = ControlKind::released, .epoch = control.epoch});
    const Connection::Key key = key_of(member);
    if (control.epoch >= member.far_epoch) {
        member.far_epoch = control.epoch;
        member.petition = {};
        if (key.first == LinkKind::xrc) {
            trunks_->on_release(*member.route, control.weight != 0);
        }
    }
    if (Connection* pair = key.first == LinkKind::rc ? table_.find(key) : nullptr;
        pair != nullptr && pair->far == control.own) {
        close(*pair, Ending::released);
    }
}

void ConnectedLink::on_handshake(Route& route, const ControlMessage& control) noexcept {
    Member* member = kind_for(route.address()) ? member_for(route) : nullptr;
    if (member == nullptr) {
        return;
    }
    request_work();
    const bool answers_latest = control.epoch == member->epoch;
    if (control.kind == ControlKind::request) {
        on_request(*member, control);
    } else if (control.kind == ControlKind::release) {
        on_release(*member, control);
    } else if (control.kind == ControlKind::leave) {
        on_leave(*member, control);
    } else if (control.kind == ControlKind::released) {
        member->released = answers_latest ? QueuePairEnd{} : member->released;
    } else if (member->stage != Stage::asking || !answers_latest || member->connection->lane->failed) {
        return;
    } else if (control.kind == ControlKind::accept) {
        on_accept(*member, control);
    } else {
        on_refusal(*member, control);
    }
}

}  // namespace tl::srq
