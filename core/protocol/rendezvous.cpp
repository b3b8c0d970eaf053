#include "core/protocol/rendezvous.hpp"

namespace tl {
namespace {

using frame::Reach;
using Role = Chunk::Role;

}  // namespace

void Rendezvous::choose_reach(Operation& receive) noexcept {
    Link& link = *receive.peer->link;
    const LinkTraits& traits = link.traits();
    const Bytes memory{receive.buffer.data, receive.buffer.stream == nullptr ? receive.reported_length : 0};
    Reach& reach = receive.remote.reach;
    // The use of the buffer is noted even if the sender's is fresh, so that both are known the next time.
    if (!(may_go_directly(receive.buffer, receive.reported_length, traits) ||
          OnNodeTuning::may_pull(receive)) ||
        (receive.progress.front == 0 && receive.buffer.stream == nullptr &&
         !pays_to_pin(link, memory, PinUse::chunk)) ||
        reach != reach_of(traits) || tuning_.prefers_frames(receive, !operations_.open_sends().empty())) {
        reach = Reach::none;
    }
}

void Rendezvous::cut(Operation& receive) noexcept {
    Peer& peer = *receive.peer;
    const LinkTraits& traits = peer.link->traits();
    Operation::Progress& progress = receive.progress;
    choose_reach(receive);
    const Layout* layout = receive.remote.reach != Reach::none ? receive.buffer.layout() : nullptr;
    const bool can_pull =
        receive.remote.reach == Reach::cpu && receive.remote.address != 0 && layout == nullptr;
    const bool pulls_all = can_pull && progress.pulls_all;
    const bool shares = can_pull && !pulls_all;
    progress.takes_lead = progress.takes_lead && layout == nullptr && !pulls_all;
    const uint64_t size = shares ? OnNodeTuning::shared_chunk_size(receive) : chunk_size(receive);

    while (progress.front < progress.back && peer.failure == Status::ok) {
        const uint64_t left = progress.back - progress.front;
        const uint32_t cleared = progress.chunks - (progress.pulling ? 1 : 0);
        const bool pulls = (pulls_all || (shares && cleared != 0)) && !progress.pulling;
        // When both sides copy, the sender gets no more in advance than is left for this side.
        if (!pulls && (pulls_all || cleared >= traits.window || (shares && cleared * size >= left))) {
            return;
        }
        const Layout::Stretch stretch =
            layout == nullptr
                ? Layout::Stretch{std::min(size, left), true}
                : layout->stretch_at(progress.front, std::min(size, left), least_direct_block(traits));
        const uint64_t length = stretch.length;
        const uint64_t offset = pulls ? progress.back - length : progress.front;
        Chunk* chunk = chunker_.make(pulls ? Role::pull : Role::cleared, &receive, peer, offset, length);
        if (chunk == nullptr) {
            return;
        }
        if (pulls) {
            progress.back -= length;
            progress.pulling = true;
            chunker_.enqueue(*chunk);
        } else {
            progress.front += length;
            chunk->remote.reach = stretch.is_long ? chunk->remote.reach : Reach::none;
            send_cts(*chunk);
        }
    }
}

void Rendezvous::send_cts(Chunk& chunk) noexcept {
    if (!chunker_.make_room_for(chunk)) {
        return;
    }
    Reach& reach = chunk.remote.reach;
    std::byte* place = reach == Reach::none ? nullptr : chunk.operation->buffer.at(chunk.offset);
    if (reach == Reach::adapter) {
        chunk_sender_.pin(chunk, PinUse::chunk);
        reach = chunk.pin ? reach : Reach::none;
    }
    const bool takes_lead = OnNodeTuning::take_lead(chunk);
    chunk.role = Role::cleared;
    chunker_.await_answer(chunk);
    outbox_.reply(*chunk.peer, frame::Cts{.reach = reach,
                                          .takes_lead = static_cast<uint8_t>(takes_lead),
                                          .keeps_open = static_cast<uint8_t>(chunk.keeps_open),
                                          .keys = chunk.pin ? chunk.pin->keys : RemoteKeys{},
                                          .send = chunk.remote.id,
                                          .chunk = chunk.id(),
                                          .offset = chunk.offset,
                                          .length = chunk.length,
                                          .address = reinterpret_cast<uintptr_t>(place)});
}

Started Rendezvous::start_transfer(Chunk& chunk) noexcept {
    return chunk_sender_.start_copy(chunk,
                                    chunk.role == Role::pull ? Transfer::Kind::read : Transfer::Kind::write);
}

void Rendezvous::transferred(Chunk& chunk) noexcept {
    if (chunk.role == Role::pull) {
        chunk.operation->progress.pulling = false;
        chunk.operation->progress.unreleased += chunk.length;
    } else if (chunk.part_at) {
        outbox_.reply(*chunk.peer,
                      frame::Part{.chunk = chunk.partner, .offset = *chunk.part_at, .length = chunk.length});
    } else if (!chunk.is_announced) {
        outbox_.reply(*chunk.peer, frame::Fin{.chunk = chunk.partner});
    }
    chunker_.end(chunk, Status::ok);
}

ChunkStep Rendezvous::send_in_frames(Chunk& chunk) noexcept {
    Peer& peer = *chunk.peer;
    if (chunk.role == Role::pull) {
        // It cannot be pulled, so all the rest is the sender's to move.
        chunk.operation->remote.reach = Reach::none;
        chunk.operation->progress.pulling = false;
        send_cts(chunker_.dequeue(chunk));
        return ChunkStep::sent;
    }
    const uint64_t most = chunk.role == Role::supply ? fragment_size(peer, chunk.length) : chunk.length;
    const ChunkStep step = ChunkSender::send_fragments(chunk, most, [&](uint64_t length) {
        const auto emit_with = [&](const auto& header) {
            return frame::emit(peer, header, length, [&](std::byte* into) { chunk.read_next(into, length); });
        };
        if (chunk.part_at) {
            return emit_with(frame::Part{
                .chunk = chunk.partner, .offset = *chunk.part_at + chunk.moved, .length = length});
        }
        return chunk.role == Role::supply
                   ? emit_with(frame::Data{.chunk = chunk.partner})
                   : emit_with(frame::Refill{.kind = frame::Kind::refill, .message = chunk.partner});
    });
    if (step == ChunkStep::sent) {
        chunker_.end(chunker_.dequeue(chunk), Status::ok);
    }
    return step;
}

void Rendezvous::finish(Operation& operation) noexcept {
    tuning_.end_timing(operation);
    chunker_.pins().hand_over(operation, nullptr);
    if (operation.is_copy()) {
        copy_ended_(operation);
        return;
    }
    if (operation.stage == Operation::Stage::open) {
        operations_.open_sends().remove(operation);
    } else if (const uint64_t owed = operation.progress.unreleased; owed != 0) {
        outbox_.reply(*operation.peer, frame::Release{.send = operation.remote.id, .bytes = owed});
    }
    operations_.complete(operation);
}

void Rendezvous::forget(const Peer& peer) noexcept {
    OperationList& open = operations_.open_sends();
    while (Operation* send = open.oldest_with(Operation::by_peer, key_for(peer.rank))) {
        open.remove(*send);
        send->stage = Operation::Stage::moving;
        // A FIN behind a write lets the receiver finish and close before the write completes here.
        const bool is_with_its_chunks = peer.has_closed && send->progress.chunks != 0 &&
                                        send->progress.unreleased == 0 && !send->progress.awaits_release;
        send->status = is_with_its_chunks ? send->status : peer.failure;
        chunker_.advance(*send);
    }
}

Operation* Rendezvous::find_open_send(const Peer& peer, RecordId id) const noexcept {
    Operation* send = operations_.slab().find(id);
    return send != nullptr && send->stage == Operation::Stage::open && send->peer == &peer ? send : nullptr;
}

bool Rendezvous::on_cts(Peer& peer, const frame::Cts& cts) noexcept {
    Operation* send = find_open_send(peer, cts.send);
    if (send == nullptr || cts.length == 0 ||
        cts.length > std::min(send->progress.unreleased, send->buffer.length) ||
        cts.offset > send->buffer.length - cts.length) {
        return false;
    }
    const std::optional<uint64_t> lead = OnNodeTuning::lead_taken(*send, cts);
    if (!lead) {
        return false;
    }
    send->progress.unreleased -= cts.keeps_open != 0 ? 0 : cts.length;
    if (*lead == cts.length) {
        chunker_.advance(*send);
    } else {
        supply(*send, cts, *lead);
    }
    return true;
}

void Rendezvous::supply(Operation& send, const frame::Cts& cts, uint64_t lead) noexcept {
    Peer& peer = *send.peer;
    const Reach reach = send.buffer.needs_caller() ? Reach::none : cts.reach;
    const Layout* layout = reach != Reach::none ? send.buffer.layout() : nullptr;
    for (uint64_t done = 0; done < cts.length && peer.failure == Status::ok;) {
        const Layout::Stretch stretch = layout == nullptr
                                            ? Layout::Stretch{cts.length, true}
                                            : layout->stretch_at(cts.offset + done, cts.length - done,
                                                                 least_direct_block(peer.link->traits()));
        Chunk* chunk = chunker_.make(Role::supply, &send, peer, cts.offset + done, stretch.length);
        if (chunk == nullptr) {
            return;
        }
        chunk->moved = lead;
        chunk->partner = cts.chunk;
        chunk->part_at = stretch.length != cts.length ? std::optional(done) : std::nullopt;
        chunk->remote = {
            .address = cts.address + done, .keys = cts.keys, .reach = stretch.is_long ? reach : Reach::none};
        done += stretch.length;
        chunker_.pins().hand_over(send, chunk);
        chunker_.enqueue(*chunk);
    }
}

bool Rendezvous::on_fetch(Peer& peer, const frame::Refill& fetch) noexcept {
    Operation* send = find_open_send(peer, fetch.send);
    if (send == nullptr || send->progress.unreleased != send->open_bytes() ||
        send->buffer.length > peer.eager_limit) {
        return false;
    }
    if (Chunk* chunk = chunker_.make(Role::refill, send, peer, 0, send->buffer.length)) {
        send->progress.awaits_release = send->buffer.length == 0;
        chunk->partner = fetch.message;
        chunk->remote = {};
        chunker_.enqueue(*chunk);
    }
    return true;
}

bool Rendezvous::on_release(Peer& peer, const frame::Release& release) noexcept {
    Operation* send = find_open_send(peer, release.send);
    if (send == nullptr || release.bytes > send->progress.unreleased) {
        return false;
    }
    if (release.bytes == send->open_bytes()) {
        OnNodeTuning::on_pulled(*send);
    }
    send->progress.unreleased -= release.bytes;
    send->progress.awaits_release = false;
    send->status = release.is_withdrawn != 0 ? Status::cancelled : send->status;
    chunker_.advance(*send);
    return true;
}

}  // namespace tl
