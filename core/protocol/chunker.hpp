// Moves every large or one-sided operation, a window of chunks at a time, on behalf of its protocol.
//
// It keeps the chunks, and takes in the frames that answer them. The ChunkSender takes those that are queued
// to the links. An operation ends only when no chunk of it is left, so no device touches a buffer after its
// completion.
#pragma once

#include "core/protocol/chunk_pins.hpp"
#include "core/protocol/stash.hpp"

namespace tl {

class Chunker {
public:
    Chunker(PeerTable& peers, Outbox& outbox, FlowControl& flow, LinkHost& host)
        : pins_(asked_, host), stash_(flow, host.counters()), peers_(peers), outbox_(outbox) {}

    void set_protocols(ChunkProtocol& messages, ChunkProtocol& accesses) noexcept {
        messages_ = &messages;
        accesses_ = &accesses;
    }

    // It pins memory and runs the adapter's atomics, whichever link carries a peer's frames. It may be null.
    void set_network(Link* network) noexcept {
        network_ = network;
        pins_.set_network(network);
    }
    Link* network() const noexcept { return network_; }
    ChunkPins& pins() noexcept { return pins_; }

    // Streams are the caller's callbacks. While it is away, data for them is stashed and data from them
    // waits.
    void set_caller_present(bool present) noexcept { caller_present_ = present; }
    bool may_use(const Buffer& buffer) const noexcept { return caller_present_ || !buffer.needs_caller(); }
    bool awaits_caller() const noexcept { return awaits_caller_; }
    bool can_resume() const noexcept { return awaits_caller_ && caller_present_; }
    void resume_streams() noexcept;

    // Completes a receive whose payload came whole, but for a stream while the caller is away.
    void stash_whole(Operation& receive, Bytes payload) noexcept;

    // Starts moving the first `length` bytes of the buffer, or the one word of an atomic.
    void move(Operation& operation, uint64_t length) noexcept;

    // Cuts more chunks, or ends the operation if nothing is left of it.
    void advance(Operation& operation) noexcept;

    // ---- For the protocols.

    // Null, with the peer lost, if memory is exhausted.
    Chunk* make(Chunk::Role role, Operation* operation, Peer& peer, uint64_t offset,
                uint64_t length) noexcept;
    void enqueue(Chunk& chunk) noexcept;
    void end(Chunk& chunk, Status status) noexcept;

    // The peer's frames will end it.
    void await_answer(Chunk& chunk) noexcept;

    // Decides whether the sender must keep the bytes of a receive's chunk. False if it is not to be asked for
    // until the caller is back.
    bool make_room_for(Chunk& chunk) noexcept;

    // The id of the chunk that is made next, which then cannot fail. None if memory is exhausted.
    RecordId next_id() noexcept { return chunks_.make_spare() ? chunks_.id_of_spare() : RecordId{}; }

    RecordId id_at(Index index) const noexcept { return chunks_[index].id(); }

    // `chunk` is the first of its peer's queue.
    Chunk& dequeue(const Chunk& chunk) noexcept { return chunk.peer->chunks.pop(chunks_); }

    // ---- For the ChunkSender.

    Slab<Chunk>& slab() noexcept { return chunks_; }
    ChunkProtocol& protocol_of(const Operation* operation) const noexcept;

    // Until the caller is back.
    void set_aside(Chunk& chunk) noexcept;

    // ---- For the engine.

    // Each returns false for a frame that makes no sense.
    bool on_part(Peer& peer, const frame::Part& part, Bytes payload) noexcept;
    bool on_data(Peer& peer, RecordId id, Bytes payload) noexcept;
    bool on_fin(Peer& peer, const frame::Fin& fin) noexcept;

    void on_query(Peer& peer, const frame::Query& query) noexcept;

    // Ends the chunks of a lost peer, except those that a link has yet to give back.
    void forget(Peer& peer) noexcept;

    // Cuts no more chunks. Once `is_quiet`, no other process may still copy into the caller's memory.
    void stop() noexcept { stopped_ = true; }
    bool is_quiet() const noexcept { return open_to_processes_ == 0; }

    template <typename Visit>
    void for_each(Visit visit) const {
        chunks_.for_each(visit);
    }

private:
    void stop_awaiting(Chunk& chunk) noexcept;
    bool store(const Chunk& chunk, Bytes bytes) noexcept;
    void ask_again(Chunk& chunk) noexcept;
    void fail_for_memory(Operation& receive) noexcept;
    Chunk* find_asked(const Peer& peer, RecordId id) const noexcept;

    bool caller_present_ = true;
    bool awaits_caller_ = false;
    bool stopped_ = false;
    Slab<Chunk> chunks_;
    Chunk blank_chunk_;  // copying it is quicker than the string instruction with which compilers clear one
    Queue set_aside_;    // chunks of streams that met the service thread
    ChunkPins::Asked asked_{chunks_};
    size_t open_to_processes_ = 0;
    ChunkPins pins_;
    Stash stash_;
    ChunkProtocol* messages_ = nullptr;
    ChunkProtocol* accesses_ = nullptr;
    Link* network_ = nullptr;
    PeerTable& peers_;
    Outbox& outbox_;
};

}  // namespace tl
