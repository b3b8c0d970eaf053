#include "srq/connections/connection_table.hpp"

namespace tl::srq {
namespace {

constexpr uint32_t kPacketNumbers = 1U << 24;

}  // namespace

ConnectionTable::ConnectionTable(ConnectionContext& context, SharedSendQueue& queue)
    : context_(context),
      queue_(queue),
      counters_(context.host.counters()),
      budget_(context.host, context.host.budgets().qp, context.adapter.share().qp) {}

ConnectionTable::~ConnectionTable() {
    context_.policy.destroy_all();
    counters_.send_qps.subtract(count_);
}

Connection::Key ConnectionTable::key_of(const Member& member) const noexcept {
    const TransportService& service = context_.service_of(member);
    return {service.kind(), service.destination_of(*member.route)};
}

Connection* ConnectionTable::find(const Member& member) noexcept {
    const auto found = open_.find(key_of(member));
    return found == open_.end() ? nullptr : found->second;
}

Connection* ConnectionTable::make(Member& member) noexcept {
    verbs::Qp qp;
    const int error = shedding_if_refused(context_.adapter, [&] {
        qp = context_.service_of(member).make_qp(queue_.shape());
        return qp.error();
    });
    if (is_exhaustion(error) && count_ != 0) {
        budget_.lower_to(count_);
        context_.host.log().info("the adapter refuses a queue pair (", error_text(error),
                                 "), so the budget is now ", context_.host.budgets().qp);
    }
    Connection* connection = error == 0 ? add(member, std::move(qp)) : nullptr;
    if (connection == nullptr) {
        on_refusal(error == 0 ? ENOMEM : error);
    }
    return connection;
}

// Null if memory is exhausted.
Connection* ConnectionTable::add(Member& member, verbs::Qp qp) noexcept {
    const Connection::Key key = key_of(member);
    Lane* lane = nullptr;
    try {
        auto made = context_.service_of(member).make_connection(member, std::move(qp));
        Connection& connection = *made;
        open_[key] = &connection;
        lane = &queue_.open(connection.qp.get(), &connection);
        connection.lane = lane;
        connection.key = key;
        connection.own = {connection.qp->qp_num, static_cast<uint32_t>(os::random_word() % kPacketNumbers)};
        connection.first_request = lane->tail;
        context_.policy.open(std::move(made));
        ++count_;
        counters_.send_qps.add();
        return &connection;
    } catch (const std::bad_alloc&) {
        open_.erase(key);
        if (lane != nullptr) {
            queue_.close(*lane);
        }
        return nullptr;
    }
}

void ConnectionTable::on_refusal(int error) noexcept {
    context_.note_refusal("a queue pair", error);
    if (is_exhaustion(error) && has_room()) {
        for (const auto& service : context_.services) {
            service->shrink();
        }
    }
}

void ConnectionTable::shrink() noexcept {
    if (count_ > 1) {
        budget_.lower_to(count_ - 1);
    }
}

void ConnectionTable::evict(network::Tenure* victim) noexcept {
    if (victim != nullptr) {
        static_cast<Connection*>(victim)->drain();
        context_.request_review();
    }
}

void ConnectionTable::make_room_politely(uint32_t weight) noexcept {
    ++counters_.qp_budget_hits;
    evict(context_.policy.deny(weight));
}

void ConnectionTable::close(Connection& connection) noexcept {
    verbs::break_qp(connection.qp.get());
    connection.lane->failed = true;
    open_.erase(connection.key);
    context_.policy.close(connection);
}

void ConnectionTable::bury() noexcept {
    // A control message among the completions can close more.
    for (Tenures dead = take_settled(); !dead.empty(); dead = take_settled()) {
        destroy(dead);
        dead.clear();
    }
}

ConnectionTable::Tenures ConnectionTable::take_settled() noexcept {
    if (!context_.policy.all_closed_are_settled()) {
        // Among the events may be the datagram port's, which would not come again.
        context_.adapter.on_event();
    }
    return context_.policy.take_settled();
}

void ConnectionTable::destroy(const Tenures& dead) noexcept {
    // What a pair has received, its sender has forgotten, and destroying it would discard what is unpolled.
    context_.adapter.drain();
    for (const auto& each : dead) {
        static_cast<Connection&>(*each).qp = {};
    }
    // Flushed requests may have left completions, whose slots are about to be used again.
    context_.adapter.drain();
    for (const auto& each : dead) {
        queue_.close(*static_cast<Connection&>(*each).lane);
        --count_;
        counters_.send_qps.subtract();
    }
}

}  // namespace tl::srq
