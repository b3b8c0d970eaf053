#include "core/protocol/on_node_tuning.hpp"

namespace tl {
namespace {

constexpr uint64_t kSplitAlignment = 4 * kKiB;

void note_fate_of_lead(const Operation& send, bool is_taken) noexcept {
    Peer& peer = *send.peer;
    if (may_go_directly(send.buffer, send.buffer.length, peer.link->traits())) {
        peer.takes_long_leads = is_taken;
    } else {
        peer.drops_leads = !is_taken;
    }
}

}  // namespace

void OnNodeTuning::send_lead(Operation& send) const noexcept {
    Peer& peer = *send.peer;
    const LinkTraits& traits = peer.link->traits();
    const Buffer& buffer = send.buffer;
    const bool is_wanted =
        may_go_directly(buffer, buffer.length, traits) ? peer.takes_long_leads : !peer.drops_leads;
    if (!is_wanted || !chunker_.may_use(buffer)) {
        return;
    }
    const uint64_t end = std::min<uint64_t>(buffer.length, traits.lead);
    const uint64_t fragment = fragment_size(peer, buffer.length);
    for (uint32_t& sent = send.progress.lead; sent < end;) {
        const uint64_t length = std::min(end - sent, fragment);
        if (!frame::emit(peer, frame::Data{}, length,
                         [&](std::byte* into) { buffer.read(peer, sent, into, length); })) {
            return;
        }
        sent += static_cast<uint32_t>(length);
    }
}

std::optional<uint64_t> OnNodeTuning::lead_taken(const Operation& send, const frame::Cts& cts) noexcept {
    const uint64_t lead = cts.takes_lead != 0 ? send.progress.lead : 0;
    if (lead != 0 && (cts.offset != 0 || cts.length < lead || cts.reach != frame::Reach::none)) {
        return std::nullopt;
    }
    if (cts.offset == 0) {
        note_fate_of_lead(send, cts.takes_lead != 0);
    }
    return lead;
}

void OnNodeTuning::on_pulled(const Operation& send) noexcept {
    if (send.progress.lead != 0) {
        note_fate_of_lead(send, false);
    }
}

bool OnNodeTuning::may_pull(const Operation& receive) noexcept {
    const Peer& peer = *receive.peer;
    return peer.link->traits().frames_compete && receive.reported_length > peer.eager_limit &&
           receive.buffer.stream == nullptr && receive.remote.address != 0 && !receive.is_copy();
}

bool OnNodeTuning::prefers_frames(Operation& receive, bool is_busy) noexcept {
    const Peer& sender = *receive.peer;
    const LinkTraits& traits = sender.link->traits();
    Operation::Progress& progress = receive.progress;
    if (!traits.frames_compete || progress.timed_as) {
        return false;
    }
    const CopyChoice::Class kind = CopyChoice::class_of(receive.reported_length, is_busy);
    progress.timed_as = kind;
    progress.pulls_all = may_pull(receive) && (is_busy || receive.reported_length < traits.direct_from);
    return !copy_choice_.begin(kind, sender.rank, time_for(kind, sender));
}

void OnNodeTuning::end_timing(Operation& receive) noexcept {
    if (const auto kind = std::exchange(receive.progress.timed_as, std::nullopt)) {
        copy_choice_.end(*kind, receive.reported_length, time_for(*kind, *receive.peer));
    }
}

Instant OnNodeTuning::time_for(CopyChoice::Class kind, const Peer& sender) const noexcept {
    return copy_choice_.needs_time(kind, sender.rank) ? host_.now() : Instant{};
}

uint64_t OnNodeTuning::shared_chunk_size(const Operation& receive) noexcept {
    const uint64_t half = (receive.reported_length / 2 + kSplitAlignment) / kSplitAlignment * kSplitAlignment;
    return std::min<uint64_t>(receive.peer->link->traits().chunk, half);
}

// A lead must fit the first chunk, which that of a truncated receive may not.
bool OnNodeTuning::take_lead(const Chunk& chunk) noexcept {
    Operation& receive = *chunk.operation;
    const bool takes = std::exchange(receive.progress.takes_lead, false) &&
                       chunk.peer->link->traits().lead != 0 && receive.status == Status::ok &&
                       chunk.remote.reach == frame::Reach::none;
    if (takes) {
        chunk.peer->lead_chunk = chunk.index;
    }
    return takes;
}

bool OnNodeTuning::on_lead(Peer& peer, Bytes payload) noexcept {
    return peer.lead_chunk == kNone || chunker_.on_data(peer, chunker_.id_at(peer.lead_chunk), payload);
}

}  // namespace tl
