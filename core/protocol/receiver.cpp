#include "core/protocol/receiver.hpp"

namespace tl {
namespace {

using Content = Message::Content;
using Place = Message::Place;
using Stage = Operation::Stage;

// Sets how much of a message of `length` bytes the receive will hold.
void fit(Operation& receive, uint64_t length) noexcept {
    receive.reported_length = std::min(length, receive.buffer.length);
    if (length > receive.buffer.length) {
        receive.status = Status::truncated;
        receive.message_length = length;
    }
}

}  // namespace

Receiver::Receiver(Operations& operations, PeerTable& peers, Outbox& outbox, FlowControl& flow,
                   Chunker& chunker, LinkHost& host, LastError& error)
    : operations_(operations),
      peers_(peers),
      flow_(flow),
      posted_(operations.slab()),
      store_(host.counters(), host.settings().unexpected_budget, flow),
      unexpected_(store_.slab()),
      outbox_(outbox),
      chunker_(chunker),
      counters_(host.counters()),
      error_(error) {}

Status Receiver::post_after_search(Operation* receive) noexcept {
    if (receive == nullptr) {
        return error_.out_of_memory("receive");
    }
    if (Message* message = unexpected_.find(receive->envelope)) {
        unexpected_.remove(*message);
        accept(*receive, *message);
        return Status::ok;
    }
    if (const Peer* source = peers_.find(receive->envelope.peer); source && source->failure != Status::ok) {
        operations_.fail(*receive, source->failure);
        return Status::ok;
    }
    append(*receive);
    return Status::ok;
}

[[gnu::flatten]] Receiver::Waiting Receiver::take_waiting(MatchEnvelope pattern,
                                                          std::span<std::byte> buffer) noexcept {
    Message* message = unexpected_.find(pattern);
    if (message == nullptr) {
        return Waiting::none;
    }
    if (message->content != Content::whole || message->length > buffer.size()) {
        return Waiting::needs_a_record;
    }
    prompt_.envelope = message->envelope;
    prompt_.length = message->length;
    copy_bytes(buffer.data(), message->data(), message->length);
    unexpected_.remove(*message);
    consume(*message);
    return Waiting::taken;
}

Status Receiver::cancel(Wrid wrid) noexcept {
    Operation* receive = posted_.walk([wrid](const Operation& each) { return each.wrid == wrid; });
    if (receive == nullptr) {
        return Status::not_found;
    }
    posted_.remove(*receive);
    operations_.fail(*receive, Status::cancelled);
    return Status::ok;
}

void Receiver::cancel_all() noexcept {
    while (const Operation* oldest = posted_.walk([](const Operation& /*each*/) { return true; })) {
        cancel(oldest->wrid);
    }
}

void Receiver::claim(Message& message) noexcept {
    unexpected_.remove(message);
    message.place = Place::claimed;
}

void Receiver::restore(Message& message) noexcept {
    message.place = Place::unmatched;
    unexpected_.append(message);
}

Status Receiver::receive_claimed(RecordId handle, const Buffer& buffer, Wrid wrid) noexcept {
    Message* message = messages().find(handle);
    if (message == nullptr || message->place != Place::claimed) {
        return error_.set(Status::bad_argument, "receive: the handle names no claimed message");
    }
    Operation* receive = operations_.begin(Operation::Kind::receive, wrid, message->envelope, buffer);
    if (receive == nullptr) {
        return error_.out_of_memory("receive");
    }
    accept(*receive, *message);
    return Status::ok;
}

void Receiver::accept(Operation& receive, Message& message) noexcept {
    receive.envelope = message.envelope;
    if (message.content == Content::whole) [[likely]] {
        fill(receive, message.bytes());
        consume(message);
        return;
    }
    receive.peer = peers_.find(message.envelope.peer);
    if (receive.peer->failure != Status::ok) {
        operations_.fail(receive, receive.peer->failure);
    } else if (message.content == Content::fetching) {
        receive.stage = Stage::refilling;
        receive.remote.id = message.id();
        message.place = Place::matched;
        message.partner = receive.id();
        return;
    } else {
        start_rendezvous(receive, message.length,
                         {.id = message.partner, .address = message.address, .reach = message.reach}, false);
    }
    store_.discard(message);
    fetch_starved();
}

void Receiver::consume(Message& message) noexcept {
    if (message.partner != RecordId{}) {
        outbox_.reply(*peers_.find(message.envelope.peer),
                      frame::Release{.send = message.partner, .bytes = message.length});
    }
    store_.discard(message);
    if (store_.any_starved()) [[unlikely]] {
        fetch_starved();
    }
}

void Receiver::fill_slowly(Operation& receive, Bytes payload) noexcept {
    fit(receive, payload.size());
    payload = payload.first(receive.reported_length);
    if (chunker_.may_use(receive.buffer)) {
        receive.buffer.write(0, payload);
        operations_.complete(receive);
    } else {
        receive.peer = peers_.find(receive.envelope.peer);
        chunker_.stash_whole(receive, payload);
    }
}

void Receiver::start_rendezvous(Operation& receive, uint64_t length, const Remote& send,
                                bool on_arrival) noexcept {
    fit(receive, length);
    receive.progress = {.takes_lead = on_arrival};
    receive.remote = send;
    if (const uint64_t unwanted = length - receive.reported_length; unwanted != 0 || length == 0) {
        outbox_.reply(*receive.peer, frame::Release{.send = send.id, .bytes = unwanted});
    }
    chunker_.move(receive, receive.reported_length);
}

void Receiver::keep(Peer& peer, Message* message) noexcept {
    if (prompt_.state == Prompt::State::open) {
        prompt_.state = Prompt::State::closed;
    }
    if (message == nullptr) {
        peers_.lose_for_memory(peer);
    } else if (!diverter_ || !diverter_(*message)) {
        restore(*message);
    }
}

[[gnu::flatten]] void Receiver::keep_eager(Peer& peer, MatchEnvelope envelope, Bytes payload) noexcept {
    keep(peer, store_.keep_whole(envelope, payload, RecordId{}));
}

bool Receiver::on_rts(Peer& peer, const frame::Rts& rts, Bytes payload) noexcept {
    const bool whole = rts.whole != 0;
    if (payload.size() != (whole ? rts.length : 0) || payload.size() > UnexpectedStore::kLongestPayload) {
        return false;
    }
    const MatchEnvelope envelope{peer.rank, rts.context, rts.tag};
    peer.lead_chunk = kNone;
    bool released = false;
    if (Operation* receive = posted_.find(envelope)) {
        posted_.remove(*receive);
        receive->envelope = envelope;
        receive->peer = &peer;
        released = whole;
        if (whole) {
            fill(*receive, payload);
        } else {
            start_rendezvous(*receive, rts.length,
                             {.id = rts.send, .address = rts.address, .reach = rts.reach}, true);
        }
    } else if (whole && flow_.has_room(charge_for(payload.size()))) {
        released = rts.synchronous == 0;
        keep(peer, store_.keep_whole(envelope, payload, released ? RecordId{} : rts.send));
    } else {
        counters_.unexpected_budget_hits += whole ? 1 : 0;
        keep(peer, store_.keep_header(envelope, rts));
    }
    // The credit goes first, so that a blocking sender already has it for its next message.
    if (rts.wants_credit != 0) {
        flow_.replenish_for(peer, rts.length);
    }
    if (released) {
        outbox_.reply(peer, frame::Release{.send = rts.send, .bytes = rts.length});
    }
    return true;
}

[[gnu::noinline]] void Receiver::fetch_starved() noexcept {
    while (Message* message = store_.feed_starved()) {
        const RecordId send = std::exchange(message->partner, RecordId{});
        outbox_.reply(*peers_.find(message->envelope.peer),
                      frame::Refill{.send = send, .message = message->id()});
    }
}

bool Receiver::on_refill(Peer& peer, const frame::Refill& refill, Bytes payload) noexcept {
    Message* message = messages().find(refill.message);
    if (message == nullptr || message->content != Content::fetching || message->envelope.peer != peer.rank ||
        message->length != payload.size()) {
        return false;
    }
    message->content = Content::whole;
    if (message->place == Place::matched) {
        fill(*operations_.slab().find(std::exchange(message->partner, RecordId{})), payload);
        consume(*message);
    } else {
        std::memcpy(message->data(), payload.data(), payload.size());
    }
    return true;
}

void Receiver::abandon_lost() noexcept {
    operations_.for_each_pending([this](Operation& receive) {
        const Peer* source = peers_.find(receive.envelope.peer);
        if (source == nullptr || source->failure == Status::ok) {
            return;
        }
        if (receive.stage == Stage::posted) {
            posted_.remove(receive);
            operations_.fail(receive, source->failure);
        } else if (receive.stage == Stage::refilling) {
            store_.discard(*messages().find(receive.remote.id));
            operations_.fail(receive, source->failure);
        }
    });
    fetch_starved();
}

}  // namespace tl
