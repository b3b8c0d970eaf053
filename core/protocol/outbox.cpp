#include "core/protocol/outbox.hpp"

namespace tl {

void Outbox::schedule(Peer& peer) noexcept {
    if (peer.backlogged) {
        return;
    }
    peer.backlogged = true;
    (backlog_++ == 0 ? first_ : last_->next_backlogged) = peer.rank;
    last_ = &peer;
}

Peer& Outbox::next_turn() noexcept {
    Peer& peer = *peers_.find(first_);
    first_ = peer.next_backlogged;
    peer.backlogged = false;
    --backlog_;
    return peer;
}

void Outbox::queue_reply(Peer& peer, Bytes header) noexcept {
    Reply* reply = replies_.acquire();
    if (reply == nullptr) {
        peers_.lose_for_memory(peer);
        return;
    }
    reply->length = static_cast<uint32_t>(header.size());
    std::memcpy(reply->bytes.data(), header.data(), header.size());
    peer.controls.push(replies_, *reply);
    ++queued_replies_;
    schedule(peer);
}

bool Outbox::send_replies(Peer& peer) noexcept {
    bool moved = false;
    while (!peer.controls.empty()) {
        const Reply& reply = replies_[peer.controls.front()];
        std::byte* room = peer.link->reserve(peer, reply.length);
        if (room == nullptr) {
            break;
        }
        std::memcpy(room, reply.bytes.data(), reply.length);
        peer.link->commit(peer, reply.length);
        drop_first_reply(peer);
        moved = true;
    }
    return moved;
}

void Outbox::drop_first_reply(Peer& peer) noexcept {
    replies_.release(peer.controls.pop(replies_));
    --queued_replies_;
}

void Outbox::forget(Peer& peer) noexcept {
    while (!peer.controls.empty()) {
        drop_first_reply(peer);
    }
}

}  // namespace tl
