// Moves every large or one-sided operation, a window of chunks at a time.
//
// A chunk goes by a direct transfer where the link, the memory and the peer allow, and in frames otherwise;
// it is also the unit that is tried again when a connection breaks. The receiver drives a rendezvous: it
// clears chunks from the front, and where the CPU copies it also pulls them from the back, until the two
// meet. An operation ends only when no chunk of it is left, so no device touches a buffer after its
// completion.
//
// So that a sender need not idle until the first CTS comes, it may send a lead: the first frames of the
// data, straight after the RTS. A receive that was posted in time takes them; else they are dropped and
// sent again.
//
// chunker.cpp cuts operations and ends them, chunk_sending.cpp puts chunks on a link, and rendezvous.cpp
// is the exchange between a receive and an open send.
#pragma once

#include <functional>

#include "core/protocol/chunk.hpp"
#include "core/protocol/copy_choice.hpp"
#include "core/protocol/outbox.hpp"
#include "core/protocol/regions.hpp"

namespace tl {

class Chunker {
public:
    // `access_ended` gets each put, get, atomic and flush whose last chunk has ended.
    Chunker(Operations& operations, PeerTable& peers, Outbox& outbox, const Regions& regions, LinkHost& host,
            std::function<void(Operation&)> access_ended);

    void set_network(Link* network) noexcept { network_ = network; }

    // Streams are the caller's callbacks. While it is away, data for them is stashed and data from them
    // waits.
    void set_caller_present(bool present) noexcept { caller_present_ = present; }
    bool may_use(const Buffer& buffer) const noexcept { return buffer.stream == nullptr || caller_present_; }
    bool can_resume() const noexcept { return awaits_caller_ && caller_present_; }
    void resume_streams() noexcept;

    // Starts moving the first `length` bytes of the buffer, or the one word of an atomic.
    void move(Operation& operation, uint64_t length) noexcept;
    void flush_towards(Operation& flush, Peer& peer) noexcept;

    // Cuts more chunks, or ends the operation if nothing is left of it.
    void advance(Operation& operation) noexcept;

    // Completes a receive whose payload came whole, but for a stream while the caller is away.
    void stash_whole(Operation& receive, Bytes payload) noexcept;

    // For a send whose RTS has just left without its payload. It sends as much as there is room for now.
    void send_lead(Operation& send) const noexcept;

    void serve_get(Peer& peer, const frame::Access& request) noexcept;

    // Sends some of the peer's queued chunks, and returns whether anything moved.
    bool send_queued(Peer& peer) noexcept;

    // Each returns false for a frame that makes no sense.
    bool on_cts(Peer& peer, const frame::Cts& cts) noexcept;
    bool on_release(Peer& peer, const frame::Release& release) noexcept;
    bool on_fetch(Peer& peer, const frame::Refill& fetch) noexcept;
    bool on_data(Peer& peer, const frame::Data& data, Bytes payload) noexcept;
    bool on_fin(Peer& peer, const frame::Fin& fin) noexcept;
    void on_transfer_end(RecordId id, TransferEnd end) noexcept;

    // Ends the chunks of lost peers, except those that a link has yet to give back.
    void abandon_lost() noexcept;

    // Cuts no more chunks. Once `is_quiet`, no other process may still copy into the caller's memory.
    void stop() noexcept { stopped_ = true; }
    bool is_quiet() const noexcept;
    void unpin_all() noexcept;

    template <typename Visit>
    void for_each(Visit visit) const {
        chunks_.for_each(visit);
    }

private:
    enum class Step : uint8_t { sent, partly, blocked };

    struct Stashed {
        Operation* receive;
        uint64_t offset;
        std::vector<std::byte> bytes;
    };

    // chunker.cpp
    Chunk* make(Chunk::Role role, Operation* operation, Peer& peer, uint64_t offset,
                uint64_t length) noexcept;
    void enqueue(Chunk& chunk) noexcept;
    void cut_access(Operation& access) noexcept;
    void end(Chunk& chunk, Status status) noexcept;
    void finish(Operation& operation) noexcept;
    void store(Operation& operation, uint64_t offset, Bytes bytes) noexcept;
    Chunk* find_asked(const Peer& peer, RecordId id) const noexcept;

    // chunk_sending.cpp
    Step send_first(Peer& peer) noexcept;
    Started start_transfer(Chunk& chunk) noexcept;
    void transferred(Chunk& chunk) noexcept;
    Step send_frames(Chunk& chunk) noexcept;
    bool send_fragment(Chunk& chunk, size_t length) noexcept;
    static frame::Access access_frame(frame::Kind kind, const Chunk& chunk) noexcept;

    // rendezvous.cpp
    void choose_reach(Operation& receive) noexcept;
    void cut_receive(Operation& receive) noexcept;
    void send_cts(Chunk& chunk) noexcept;
    Operation* find_open_send(const Peer& peer, RecordId id) const noexcept;

    bool caller_present_ = true;
    bool awaits_caller_ = false;
    bool stopped_ = false;
    Slab<Chunk> chunks_;
    Queue set_aside_;  // chunks of streams that met the service thread
    std::vector<Stashed> stash_;
    CopyChoice copy_choice_;
    Link* network_ = nullptr;
    Operations& operations_;
    PeerTable& peers_;
    Outbox& outbox_;
    const Regions& regions_;
    LinkHost& host_;
    std::function<void(Operation&)> access_ended_;
};

}  // namespace tl
