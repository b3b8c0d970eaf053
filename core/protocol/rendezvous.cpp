// The exchange between a matched receive and an open send. Every byte of the send is accounted for once:
// by a CTS or a fetch that the sender serves, or by a release.
#include "core/protocol/chunker.hpp"

namespace tl {
namespace {

using frame::Reach;
using Role = Chunk::Role;

constexpr uint64_t kSplitAlignment = 4 * kKiB;

bool may_go_directly(const Buffer& buffer, uint64_t length, const LinkTraits& traits) noexcept {
    return buffer.stream == nullptr && length >= traits.direct_from;
}

}  // namespace

void Chunker::choose_reach(Operation& receive) noexcept {
    const LinkTraits& traits = receive.peer->link->traits();
    Reach& reach = receive.remote.reach;
    if (!may_go_directly(receive.buffer, receive.reported_length, traits) ||
        reach != (traits.cpu_copies ? Reach::cpu : Reach::adapter)) {
        reach = Reach::none;
    } else if (traits.frames_compete && !receive.progress.timed_as) {
        const CopyChoice::SizeClass size = CopyChoice::class_of(receive.reported_length);
        receive.progress.timed_as = size;
        reach = copy_choice_.begin(size, receive.peer->rank, host_.now()) ? reach : Reach::none;
    }
}

void Chunker::cut_receive(Operation& receive) noexcept {
    Peer& peer = *receive.peer;
    const LinkTraits& traits = peer.link->traits();
    Operation::Progress& progress = receive.progress;
    const uint64_t total = receive.reported_length;
    choose_reach(receive);
    // A lead must fit the first chunk.
    progress.takes_lead = progress.takes_lead && traits.lead != 0 && receive.status == Status::ok;
    const bool shares = receive.remote.reach == Reach::cpu;
    const uint64_t half = (total / 2 + kSplitAlignment) / kSplitAlignment * kSplitAlignment;
    const uint64_t size = shares ? std::min<uint64_t>(traits.chunk, half) : traits.chunk;

    while (progress.front < progress.back && peer.failure == Status::ok) {
        const uint64_t left = progress.back - progress.front;
        const uint32_t cleared = progress.chunks - (progress.pulling ? 1 : 0);
        const bool pulls = shares && cleared != 0 && !progress.pulling;
        // When both sides copy, the sender gets no more in advance than is left for this side.
        if (!pulls && (cleared >= traits.window || (shares && cleared * size >= left))) {
            return;
        }
        const uint64_t length = std::min(size, left);
        const uint64_t offset = pulls ? progress.back - length : progress.front;
        Chunk* chunk = make(pulls ? Role::pull : Role::cleared, &receive, peer, offset, length);
        if (chunk == nullptr) {
            return;
        }
        if (pulls) {
            progress.back -= length;
            progress.pulling = true;
            enqueue(*chunk);
        } else {
            progress.front += length;
            send_cts(*chunk);
        }
    }
}

void Chunker::send_cts(Chunk& chunk) noexcept {
    Reach& reach = chunk.remote.reach;
    std::byte* place = reach == Reach::none ? nullptr : chunk.operation->buffer.data + chunk.offset;
    if (reach == Reach::adapter) {
        chunk.pin = network_->pin(chunk.peer, {place, chunk.length}, PinUse::chunk);
        reach = chunk.pin ? reach : Reach::none;
    }
    const bool takes_lead =
        std::exchange(chunk.operation->progress.takes_lead, false) && reach == Reach::none;
    if (takes_lead) {
        chunk.peer->lead_chunk = chunk.index;
    }
    chunk.role = Role::cleared;
    chunk.stage = Chunk::Stage::asked;
    outbox_.reply(*chunk.peer, frame::Cts{.reach = reach,
                                          .takes_lead = static_cast<uint8_t>(takes_lead),
                                          .remote_key = chunk.pin ? chunk.pin->remote_key : 0,
                                          .send = chunk.remote.id,
                                          .chunk = chunk.id(),
                                          .offset = chunk.offset,
                                          .length = chunk.length,
                                          .address = reinterpret_cast<uintptr_t>(place)});
}

void Chunker::send_lead(Operation& send) const noexcept {
    Peer& peer = *send.peer;
    const LinkTraits& traits = peer.link->traits();
    const Buffer& buffer = send.buffer;
    const bool is_wanted =
        may_go_directly(buffer, buffer.length, traits) ? peer.takes_long_leads : !peer.drops_leads;
    if (!is_wanted || !may_use(buffer)) {
        return;
    }
    const uint64_t end = std::min<uint64_t>(buffer.length, traits.lead);
    for (uint32_t& sent = send.progress.lead; sent < end;) {
        const uint64_t length = std::min<uint64_t>(end - sent, traits.fragment);
        if (!frame::emit(peer, frame::Data{}, length,
                         [&](std::byte* into) { buffer.read(peer, sent, into, length); })) {
            return;
        }
        sent += static_cast<uint32_t>(length);
    }
}

Operation* Chunker::find_open_send(const Peer& peer, RecordId id) const noexcept {
    Operation* send = operations_.slab().find(id);
    return send != nullptr && send->stage == Operation::Stage::open && send->peer == &peer ? send : nullptr;
}

bool Chunker::on_cts(Peer& peer, const frame::Cts& cts) noexcept {
    Operation* send = find_open_send(peer, cts.send);
    if (send == nullptr || cts.length == 0 || cts.length > send->progress.unreleased ||
        cts.offset > send->buffer.length - cts.length) {
        return false;
    }
    const uint64_t lead = cts.takes_lead != 0 ? send->progress.lead : 0;
    if (lead != 0 && (cts.offset != 0 || cts.length < lead || cts.reach != Reach::none)) {
        return false;
    }
    if (cts.offset == 0 && may_go_directly(send->buffer, send->buffer.length, peer.link->traits())) {
        peer.takes_long_leads = cts.takes_lead != 0;
    } else if (cts.offset == 0) {
        peer.drops_leads = cts.takes_lead == 0;
    }
    send->progress.unreleased -= cts.length;
    if (lead == cts.length) {
        advance(*send);
    } else if (Chunk* chunk = make(Role::supply, send, peer, cts.offset, cts.length)) {
        chunk->moved = lead;
        chunk->partner = cts.chunk;
        chunk->remote = {.address = cts.address,
                         .key = cts.remote_key,
                         .reach = send->buffer.stream == nullptr ? cts.reach : Reach::none};
        enqueue(*chunk);
    }
    return true;
}

bool Chunker::on_fetch(Peer& peer, const frame::Refill& fetch) noexcept {
    Operation* send = find_open_send(peer, fetch.send);
    if (send == nullptr || send->progress.unreleased != send->buffer.length ||
        send->buffer.length > peer.eager_limit) {
        return false;
    }
    if (Chunk* chunk = make(Role::refill, send, peer, 0, send->buffer.length)) {
        send->progress.unreleased = 0;
        chunk->partner = fetch.message;
        chunk->remote = {};
        enqueue(*chunk);
    }
    return true;
}

bool Chunker::on_release(Peer& peer, const frame::Release& release) noexcept {
    Operation* send = find_open_send(peer, release.send);
    if (send == nullptr || release.bytes > send->progress.unreleased) {
        return false;
    }
    send->progress.unreleased -= release.bytes;
    advance(*send);
    return true;
}

}  // namespace tl
