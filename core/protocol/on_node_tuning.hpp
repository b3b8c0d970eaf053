// What makes a rendezvous quick between ranks of one host, where processors copy the data.
//
// The receiver times the kernel's direct copies against frames, and uses the faster. It shares a direct copy
// with the sender only if the message is long and neither has other copying to do. And so that a sender
// need not idle until the first CTS comes, it may send a lead: the first frames of the data, straight after
// the RTS. A receive that was posted in time takes them; else they are dropped and sent again.
#pragma once

#include "core/protocol/chunker.hpp"
#include "core/protocol/copy_choice.hpp"

namespace tl {

inline size_t least_direct_block(const LinkTraits& traits) noexcept {
    return std::max(Layout::kLeastDirectBlock, traits.direct_from);
}

inline bool may_go_directly(const Buffer& buffer, uint64_t length, const LinkTraits& traits) noexcept {
    const Layout* layout = buffer.layout();
    return length >= traits.direct_from &&
           (layout != nullptr ? layout->longest_block() >= least_direct_block(traits)
                              : buffer.stream == nullptr);
}

class OnNodeTuning {
public:
    OnNodeTuning(Chunker& chunker, LinkHost& host) : chunker_(chunker), host_(host) {}

    // ---- The sender.

    // For a send whose RTS has just left without its payload. It sends as much as there is room for now.
    void send_lead(Operation& send) const noexcept;

    // How much of the range has arrived as the lead, or empty if the CTS makes no sense. Its answer decides
    // whether the next send has a lead.
    static std::optional<uint64_t> lead_taken(const Operation& send, const frame::Cts& cts) noexcept;

    // A release that accounts for all of a send says that its lead was of no use.
    static void on_pulled(const Operation& send) noexcept;

    // ---- The receiver.

    // Whether it could read all of a message that is too short for both sides to copy.
    static bool may_pull(const Operation& receive) noexcept;

    // For a receive that could go directly. The first call starts to time it, and decides who copies.
    bool prefers_frames(Operation& receive, bool is_busy) noexcept;
    void end_timing(Operation& receive) noexcept;

    // The size of chunks that both sides copy: at most about half of the message.
    static uint64_t shared_chunk_size(const Operation& receive) noexcept;

    // Whether this chunk, for which a CTS is about to leave, starts with the lead.
    static bool take_lead(const Chunk& chunk) noexcept;

    // False for a frame that makes no sense.
    bool on_lead(Peer& peer, Bytes payload) noexcept;

private:
    Instant time_for(CopyChoice::Class kind, const Peer& sender) const noexcept;

    CopyChoice copy_choice_;
    Chunker& chunker_;
    LinkHost& host_;
};

}  // namespace tl
