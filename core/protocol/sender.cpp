#include "core/protocol/sender.hpp"

namespace tl {
namespace {

using Stage = Operation::Stage;

constexpr unsigned kHeadersPerTurn = 64;

}  // namespace

Status Sender::send(const MatchEnvelope& to, const Buffer& buffer, Wrid wrid, unsigned flags) noexcept {
    Status refusal = Status::ok;
    Peer* peer = peers_.connect(to.peer, "send", refusal);
    if (peer == nullptr) {
        return refusal;
    }
    Operation* send = operations_.begin(Operation::Kind::send, wrid, to, buffer);
    if (send == nullptr) {
        return error_.out_of_memory("send");
    }
    send->peer = peer;
    send->reported_length = buffer.length;
    send->progress = {.synchronous = (flags & synchronous) != 0};
    submit(*send);
    count_operation(counters_, *peer, buffer.length);
    return Status::ok;
}

void Sender::notify(Operation& put) noexcept {
    put.kind = Operation::Kind::send;
    put.buffer = {};
    put.progress = {};
    if (put.peer->failure == Status::ok) {
        submit(put);
    } else {
        operations_.fail(put, put.peer->failure);
    }
}

void Sender::submit(Operation& send) noexcept {
    Peer& peer = *send.peer;
    send.stage = Stage::queued;
    if (!peer.headers.empty() || outbox_.is_closed() || !emit_header(send)) {
        peer.headers.push(operations_.slab(), send);
        outbox_.schedule(peer);
    } else {
        on_header_sent(send);
    }
}

void Sender::on_header_sent(Operation& send) noexcept {
    if (send.stage == Stage::open) {
        operations_.open_sends().append(send);
    } else {
        operations_.complete(send);
    }
}

bool Sender::send_queued(Peer& peer) noexcept {
    Slab<Operation>& slab = operations_.slab();
    unsigned sent = 0;
    while (sent < kHeadersPerTurn && !peer.headers.empty() && emit_header(slab[peer.headers.front()])) {
        on_header_sent(peer.headers.pop(slab));
        ++sent;
    }
    return sent != 0;
}

bool Sender::emit_header(Operation& send) noexcept {
    Peer& peer = *send.peer;
    const Buffer& buffer = send.buffer;
    const bool whole = buffer.length <= peer.eager_limit;
    if (whole && !chunker_.may_use(buffer)) {
        return false;
    }
    const bool may_be_eager =
        !send.progress.synchronous && (whole || buffer.length <= peer.link->traits().occasional_limit);
    if (may_be_eager && peer.credit >= charge_for(buffer.length) && chunker_.may_use(buffer)) {
        const bool sent = emit_eager(peer, send.envelope, buffer);
        if (sent || whole) {
            return sent;
        }
    }
    const frame::Reach reach = reach_of(peer.link->traits());
    const frame::Rts rts{.whole = static_cast<uint8_t>(whole),
                         .synchronous = static_cast<uint8_t>(send.progress.synchronous),
                         .reach = buffer.stream == nullptr ? reach : frame::Reach::none,
                         .context = send.envelope.context,
                         .tag = send.envelope.tag,
                         .wants_credit = may_be_eager ? 1U : 0U,
                         .send = send.id(),
                         .length = buffer.length,
                         .address = reinterpret_cast<uintptr_t>(buffer.data)};
    if (!frame::emit(peer, rts, whole ? buffer.length : 0,
                     [&](std::byte* into) { buffer.read(peer, 0, into, buffer.length); })) {
        return false;
    }
    send.stage = Stage::open;
    send.progress.unreleased = buffer.length;
    if (!whole) {
        tuning_.send_lead(send);
    }
    return true;
}

void Sender::forget(Peer& peer) noexcept {
    while (!peer.headers.empty()) {
        operations_.fail(peer.headers.pop(operations_.slab()), peer.failure);
    }
}

}  // namespace tl
