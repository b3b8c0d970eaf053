#include "core/protocol/on_node_tuning.hpp"

namespace tl {
namespace {

constexpr uint64_t kSplitAlignment = 4 * kKiB;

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
    for (uint32_t& sent = send.progress.lead; sent < end;) {
        const uint64_t length = std::min<uint64_t>(end - sent, traits.fragment);
        if (!frame::emit(peer, frame::Data{}, length,
                         [&](std::byte* into) { buffer.read(peer, sent, into, length); })) {
            return;
        }
        sent += static_cast<uint32_t>(length);
    }
}

std::optional<uint64_t> OnNodeTuning::lead_taken(const Operation& send, const frame::Cts& cts) noexcept {
    Peer& peer = *send.peer;
    const uint64_t lead = cts.takes_lead != 0 ? send.progress.lead : 0;
    if (lead != 0 && (cts.offset != 0 || cts.length < lead || cts.reach != frame::Reach::none)) {
        return std::nullopt;
    }
    if (cts.offset == 0 && may_go_directly(send.buffer, send.buffer.length, peer.link->traits())) {
        peer.takes_long_leads = cts.takes_lead != 0;
    } else if (cts.offset == 0) {
        peer.drops_leads = cts.takes_lead == 0;
    }
    return lead;
}

bool OnNodeTuning::prefers_frames(Operation& receive) noexcept {
    if (!receive.peer->link->traits().frames_compete || receive.progress.timed_as) {
        return false;
    }
    const CopyChoice::SizeClass size = CopyChoice::class_of(receive.reported_length);
    receive.progress.timed_as = size;
    return !copy_choice_.begin(size, receive.peer->rank, host_.now());
}

void OnNodeTuning::end_timing(Operation& receive) noexcept {
    if (const auto size = std::exchange(receive.progress.timed_as, std::nullopt)) {
        copy_choice_.end(*size, receive.reported_length, host_.now());
    }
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
