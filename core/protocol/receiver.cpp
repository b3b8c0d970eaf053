#include "core/protocol/receiver.hpp"

namespace tl {
namespace {

using Content = Message::Content;
using Place = Message::Place;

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
      refills_(store_, flow, peers, outbox, host),
      outbox_(outbox),
      chunker_(chunker),
      counters_(host.counters()),
      error_(error) {}

// A receive from any source waits for the living.
Message* Receiver::find(const MatchPattern& pattern) noexcept {
    Message* message = unexpected_.find(pattern);
    while (message != nullptr && pattern.peer == kAnyRank && is_lost(*message)) {
        drop(*message);
        message = unexpected_.find(pattern);
    }
    return message;
}

Status Receiver::post_after_search(Operation* receive, uint64_t care) noexcept {
    if (receive == nullptr) {
        return error_.out_of_memory("receive");
    }
    const MatchEnvelope& wanted = receive->envelope;
    if (Message* message = find({wanted.peer, wanted.context, wanted.tag, care})) {
        claim(*message);
        accept(*receive, *message);
        return Status::ok;
    }
    if (const Peer* source = peers_.find(receive->envelope.peer); source && source->failure != Status::ok) {
        operations_.fail(*receive, source->failure);
        return Status::ok;
    }
    append(*receive, care);
    return Status::ok;
}

[[gnu::flatten]] Receiver::Waiting Receiver::take_waiting(Rank source, uint32_t context, uint32_t tag,
                                                          std::span<std::byte> buffer) noexcept {
    Message* message = unexpected_.find(narrow_pattern(source, context, tag));
    if (message == nullptr) {
        return Waiting::none;
    }
    if (message->content != Content::whole || message->length > buffer.size()) {
        return Waiting::needs_a_record;
    }
    prompt_.peer = message->envelope.peer;
    prompt_.context = context;
    prompt_.tag = static_cast<uint32_t>(message->envelope.tag);
    prompt_.length = message->length;
    copy_bytes(buffer.data(), message->data(), message->length);
    unexpected_.remove(*message);
    consume(*message);
    return Waiting::taken;
}

Status Receiver::cancel(Wrid wrid) noexcept {
    Operation* receive = posted_.oldest_with(Operation::by_wrid, key_for(wrid));
    if (receive == nullptr) {
        return Status::not_found;
    }
    posted_.remove(*receive);
    operations_.fail(*receive, Status::cancelled);
    return Status::ok;
}

void Receiver::cancel_all() noexcept {
    while (!posted_.empty()) {
        cancel(posted_.head().wrid);
    }
}

void Receiver::tell_observer(const Message& message) const noexcept {
    if (observer_) {
        observer_(message);
    }
}

void Receiver::claim(Message& message, Place place) noexcept {
    unexpected_.remove(message);
    message.place = place;
    if (!message.is_whole()) {
        tell_observer(message);
    }
}

void Receiver::drop(Message& message) noexcept {
    claim(message);
    store_.discard(message);
}

// Matching finds only the oldest, so all are taken out and put back. Order matters only within a context.
void Receiver::show_again(uint32_t context) noexcept {
    Queue shown;
    while (Message* message = unexpected_.find(narrow_pattern(kAnyRank, context, kAnyTag))) {
        unexpected_.remove(*message);
        shown.push(store_.slab(), *message);
    }
    while (!shown.empty()) {
        Message& message = shown.pop(store_.slab());
        unexpected_.append(message);
        tell_observer(message);
    }
}

Status Receiver::receive_claimed(RecordId handle, const Buffer& buffer, Wrid wrid,
                                 Description* description) noexcept {
    Message* message = store_.slab().find(handle);
    if (message == nullptr || message->place != Place::claimed) {
        return error_.set(Status::bad_argument, "receive: the handle names no claimed message");
    }
    Operation* receive = begin(message->envelope, buffer, wrid, description);
    if (receive == nullptr) {
        return error_.out_of_memory("receive");
    }
    accept(*receive, *message);
    return Status::ok;
}

void Receiver::accept(Operation& receive, Message& message) noexcept {
    receive.envelope = message.envelope;
    receive.data = message.side_data();
    if (message.content == Content::whole) [[likely]] {
        fill(receive, message.bytes());
        consume(message);
        return;
    }
    receive.peer = peers_.find(message.envelope.peer);
    if (receive.peer->failure != Status::ok) {
        operations_.fail(receive, receive.peer->failure);
    } else {
        start_rendezvous(receive, message.length,
                         {.id = message.partner, .address = message.address, .reach = message.reach},
                         {.unreleased = message.confirms ? 1U : 0U});
    }
    store_.discard(message);
    refills_.fetch();
}

void Receiver::consume(Message& message) noexcept {
    if (message.partner != RecordId{}) {
        outbox_.reply(*peers_.find(message.envelope.peer), message.release());
    }
    if (peers_.any_lost()) [[unlikely]] {
        drop_lost_tail(message.envelope);
    }
    store_.discard(message);
    if (refills_.any_in_line()) [[unlikely]] {
        refills_.fetch();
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
                                Operation::Progress progress) noexcept {
    fit(receive, length);
    receive.progress = progress;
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
        return;
    }
    ++kept_;
    message->place = Place::unmatched;
    unexpected_.append(*message);
    tell_observer(*message);
}

[[gnu::flatten]] void Receiver::keep_eager(Peer& peer, MatchEnvelope envelope, Bytes payload) noexcept {
    keep(peer, store_.keep_whole(envelope, payload));
}

bool Receiver::on_wide_eager(Peer& peer, const frame::WideEager& eager, Bytes payload) noexcept {
    if (!flow_.redeem(peer, charge_for(payload.size()))) {
        return false;
    }
    const MatchEnvelope envelope{peer.rank, eager.context, eager.tag};
    if (Operation* receive = posted_.find(envelope)) {
        posted_.remove(*receive);
        receive->envelope = envelope;
        receive->data = frame::side_data_of(eager);
        fill(*receive, payload);
    } else {
        keep(peer, store_.keep_whole(envelope, payload, frame::side_data_of(eager)));
    }
    flow_.replenish(peer);
    return true;
}

void Receiver::on_withdraw(Peer& peer, const frame::Withdraw& withdraw) noexcept {
    Message* message = unexpected_.walk_inwards([&](const Message& each) {
        return each.partner == withdraw.send && each.partner != RecordId{} && each.envelope.peer == peer.rank;
    });
    if (message != nullptr) {
        frame::Release release = message->release();
        release.is_withdrawn = 1;
        outbox_.reply(peer, release);
        drop(*message);
        refills_.fetch();
    }
}

Operation* Receiver::take_posted(Peer& peer, const MatchEnvelope& envelope, SideData data,
                                 uint64_t length) noexcept {
    Operation* receive = posted_.find(envelope);
    if (receive == nullptr || receive->buffer.needs_caller() || receive->buffer.length < length) {
        return nullptr;
    }
    posted_.remove(*receive);
    receive->stage = Operation::Stage::moving;
    receive->envelope = envelope;
    receive->data = data;
    receive->peer = &peer;
    receive->reported_length = length;
    receive->progress = {.back = length};
    return receive;
}

void Receiver::on_collected(Peer& peer, Message& message) noexcept {
    if (Operation* receive = posted_.find(message.envelope)) {
        posted_.remove(*receive);
        accept(*receive, message);
    } else {
        keep(peer, &message);
    }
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
        receive->data = frame::side_data_of(rts);
        receive->peer = &peer;
        released = whole && (chunker_.may_use(receive->buffer) || flow_.has_room(charge_for(payload.size())));
        if (released) {
            fill(*receive, payload);
        } else {
            start_rendezvous(*receive, rts.length,
                             {.id = rts.send, .address = rts.address, .reach = rts.reach},
                             {.unreleased = rts.confirms, .takes_lead = !whole});
        }
    } else if (whole && rts.tag <= UINT32_MAX && fill_prompt(envelope, payload.size())) {
        released = true;
        copy_bytes(prompt_.data, payload.data(), payload.size());
    } else if (whole && flow_.has_room(charge_for(payload.size()))) {
        released = rts.synchronous == 0;
        Message* message = store_.keep_whole(envelope, payload, frame::side_data_of(rts));
        if (message != nullptr) {
            message->partner = released ? RecordId{} : rts.send;
            message->confirms = rts.confirms != 0;
        }
        keep(peer, message);
    } else {
        counters_.unexpected_budget_hits += whole ? 1 : 0;
        keep(peer, store_.keep_header(envelope, rts));
        if (whole && rts.synchronous == 0) {
            refills_.line_up(peer);
        }
    }
    // The credit goes first, so that a blocking sender already has it for its next message.
    if (rts.wants_credit != 0) {
        flow_.replenish_for(peer, rts.length);
    }
    if (released) {
        outbox_.reply(peer, frame::Release{.send = rts.send, .bytes = rts.length + rts.confirms});
    }
    return true;
}

bool Receiver::on_refill(Peer& peer, const frame::Refill& refill, Bytes payload) noexcept {
    Message* message = store_.slab().find(refill.message);
    if (message != nullptr && (message->content != Content::fetching || message->envelope.peer != peer.rank ||
                               message->length != payload.size())) {
        return false;
    }
    refills_.on_refill(peer, message, payload);
    if (message != nullptr) {
        tell_observer(*message);
    }
    return true;
}

void Receiver::forget(const Peer& peer) noexcept {
    while (Operation* receive = posted_.oldest_with(Operation::by_peer, key_for(peer.rank))) {
        posted_.remove(*receive);
        operations_.fail(*receive, peer.failure);
    }
    while (Message* message = store_.any_incomplete(peer.rank)) {
        store_.change(*message, Content::lost);
        tell_observer(*message);
        drop_lost_tail(message->envelope);
    }
}

[[gnu::noinline]] void Receiver::drop_lost_tail(MatchEnvelope envelope) noexcept {
    if (peers_.find(envelope.peer)->failure == Status::ok) {
        return;
    }
    const MatchPattern of_context = narrow_pattern(envelope.peer, envelope.context, kAnyTag);
    Message* last = unexpected_.find_newest(of_context);
    while (last != nullptr && !last->is_whole()) {
        drop(*last);
        last = unexpected_.find_newest(of_context);
    }
}

void Receiver::hold_peers() noexcept {
    store_.slab().for_each([this](Message& message) {
        Peer& sender = *peers_.find(message.envelope.peer);
        if (sender.is_going && message.place == Place::unmatched) {
            drop(message);
        } else {
            sender.hold();
        }
    });
    refills_.fetch();
}

}  // namespace tl
