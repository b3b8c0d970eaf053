// One send queue for all connections. Each has a shallow lane in the hardware; the slots of all lanes, and
// with them the completion queue, are counted here, so that neither can overflow.
//
// A lane completes in order, so one signalled request retires all before it. A request's id is its lane's
// number and its own, which counts on across the lane's lives: a late completion finds nothing.
#pragma once

#include <deque>

#include "core/network/bulk_window.hpp"
#include "srq/adapter.hpp"
#include "srq/flush_byte.hpp"

namespace tl::srq {

// The numbers of a peer's SRQs, by size class.
using Pools = std::array<uint32_t, network::kSizeClasses>;

struct Lane {
    static constexpr uint32_t kRing = 128;

    struct Request {
        // `ahead` is the write that a buffered frame's notice follows, and `unproven` a write that the next
        // request, a read, proves to be in memory.
        enum class Kind : uint8_t { frame, ahead, marker, unproven, transfer, atomic };

        Route* route = nullptr;
        network::Sequence sequence{};  // a frame's
        Kind kind = Kind::frame;
        bool refused = false;
        uint32_t length = 0;
        uint32_t timed_bulk = 0;  // a transfer that is timed: the bytes that were in flight with it
        RecordId id{};
        union {
            Instant posted_at{};  // of such a transfer
            std::byte* result;    // of an atomic, whose slot is in `length`
        };

        bool is_frame_for(const Route* peer) const noexcept { return kind == Kind::frame && route == peer; }
    };

    verbs::SendRing requests;
    void* owner = nullptr;
    uint64_t id = 0;    // without the request's number
    uint32_t head = 0;  // the oldest request in flight
    uint32_t tail = 0;
    uint32_t bulk = 0;  // bytes of transfers in flight
    uint32_t transfers = 0;
    uint32_t unsignalled = 0;    // the weight of the requests after the last signalled one
    uint32_t routine_limit = 0;  // routine frames may follow while `unsignalled` is below it; 0 stops them
    uint32_t last_pool = 0;
    bool failed = false;
    network::BulkWindow window;
    std::array<Request, kRing> ring;

    uint32_t in_flight() const noexcept { return tail - head; }
    Request& at(uint32_t number) noexcept { return ring[number % kRing]; }

    // As the next request.
    void record_frame(Route& route, const network::Frame& frame) noexcept {
        Request& request = at(tail);
        request.route = &route;
        request.sequence = frame.sequence;
        request.kind = Request::Kind::frame;
    }

    // The oldest request, or the last before `end` of the frames for one peer that begin with it.
    uint32_t last_of_run(uint32_t end) const noexcept {
        const Request& first = ring[head % kRing];
        const Request& last = ring[(end - 1) % kRing];
        // A peer's frames are numbered as they are posted, so the two ends can show that nothing else is
        // between.
        if (transfers == 0 && first.is_frame_for(last.route) && last.is_frame_for(first.route) &&
            network::distance(first.sequence, last.sequence) == static_cast<int32_t>(end - 1 - head)) {
            return end - 1;
        }
        uint32_t next = head + 1;
        while (first.kind == Request::Kind::frame && next != end &&
               ring[next % kRing].is_frame_for(first.route)) {
            ++next;
        }
        return next - 1;
    }

    template <typename Test>
    bool any_request(Test test) const noexcept {
        for (uint32_t number = head; number != tail; ++number) {
            if (test(ring[number % kRing])) {
                return true;
            }
        }
        return false;
    }

    bool has_requests_of(const Route& route) const noexcept {
        return any_request([&](const Request& request) { return request.route == &route; });
    }
};

// Where a transfer goes.
struct TransferTarget {
    Route& route;
    network::RailKeys& keys;
    uint32_t pool = 0;       // the far SRQ's number, which only XRC needs
    uint32_t flush_key = 0;  // of the peer's FlushByte
};

class LaneListener {
public:
    // The far adapter has taken the route's frames up to and including `last`.
    virtual void frames_sent(Route& route, network::Sequence last) noexcept = 0;

    // The far adapter has answered a transfer or a marker.
    virtual void heard_from(Route& route) noexcept = 0;

    virtual void transfer_done(Route& /*route*/) noexcept {}
    virtual void lane_moved(Lane& lane) noexcept = 0;

    // Once. `culprit` is null unless a request of its own failed, for a cause that a retry may meet again.
    // It can come from inside a post. The lane then takes nothing more, and must be abandoned.
    virtual void lane_failed(Lane& lane, Route* culprit, const char* cause) noexcept = 0;

protected:
    ~LaneListener() = default;
};

class SharedSendQueue final : private CompletionHandler {
public:
    SharedSendQueue(Adapter& adapter, LaneListener& listener);
    SharedSendQueue(const SharedSendQueue&) = delete;
    SharedSendQueue& operator=(const SharedSendQueue&) = delete;

    // What a lane's queue pair must be made with.
    verbs::SendQueue shape() const noexcept {
        return {.cq = adapter_.cq(), .depth = depth_, .inline_size = inline_size_};
    }

    // Throws std::bad_alloc.
    Lane& open(ibv_qp* qp, void* owner);

    // Its queue pair has been stopped: ends its transfers. Its frames are the caller's to rewind.
    void abandon(Lane& lane) noexcept;

    // Its queue pair has been destroyed, and the completion queue emptied since.
    void close(Lane& lane) noexcept;

    bool empty() const noexcept { return in_flight_ == 0; }
    bool full() const noexcept { return in_flight_ + kRequestsPerFrame > capacity_; }
    bool half_full() const noexcept { return in_flight_ >= half_capacity_; }
    uint64_t transfers_done() const noexcept { return transfers_done_; }

    // Frames leave a few slots, so that a stream of them cannot shut transfers out.
    bool has_room_for_frame(const Lane& lane) const noexcept {
        return lane.in_flight() < frame_depth_ && !full() && !lane.failed;
    }

    // One of the retransmit buffers' frames, alone: mlx5 has its quickest doorbell only for a single request.
    // `pool` is the far SRQ's number, which only XRC needs.
    void post_frame(Lane& lane, Route& route, const network::Frame& frame, uint32_t pool) noexcept;

    // A routine frame is a short one that finds room, goes inline and needs no completion. This works out how
    // many the lane can take in a row. Any other request ends the row.
    void allow_routine_frames(Lane& lane) const noexcept;

    bool takes_routine_frame(const Lane& lane) const noexcept {
        return lane.unsignalled < lane.routine_limit && !lane.failed && !half_full();
    }

    [[gnu::always_inline]] void post_routine_frame(Lane& lane, Route& route, const network::Frame& frame,
                                                   uint32_t pool) noexcept {
        ++lane.unsignalled;
        lane.record_frame(route, frame);
        post_inline(lane, frame, false, pool);
    }

    // Any frame, to share a doorbell with others for the same lane. Nothing else may be posted before
    // post_chain.
    void chain_frame(Lane& lane, Route& route, const network::Frame& frame, const Pools& pools) noexcept;
    void post_chain(Lane& lane) noexcept;

    // As in Link, for those with requests in flight.
    void hold_peers() const noexcept;

    // Posts one piece, if the lane's window has room.
    Started start(Lane& lane, const TransferTarget& to, Transfer& transfer) noexcept;

    // What peers' flushes read here. 0 if it cannot be registered.
    uint32_t flush_key() noexcept { return flush_byte_.remote_key(); }

    // Makes sure that a completion will come for what is in flight, if there is room to.
    void retire(Lane& lane) noexcept;

    // A signalled write of nothing. Its success leads to heard_from.
    void post_marker(Lane& lane, Route& route, uint32_t pool) noexcept;

private:
    // Long frames are signalled sooner, because a peer may hold few of them.
    static constexpr uint32_t kBytesPerWeight = 2 * kKiB;

    static constexpr uint32_t kRequestsPerFrame = 2;  // at most
    static constexpr size_t kLongestChain = 16;

    struct ChainedRequest {
        ibv_send_wr request{};
        ibv_sge piece{};
    };

    unsigned inline_flag(size_t length) const noexcept {
        return length <= inline_size_ ? IBV_SEND_INLINE : 0;
    }

    // Returns the flag that asks for a completion, if one is due.
    unsigned record_frame(Lane& lane, Route& route, const network::Frame& frame) noexcept {
        lane.record_frame(route, frame);
        lane.unsignalled += 1 + frame.length / kBytesPerWeight;
        if (lane.unsignalled < signal_at_ && !half_full()) [[likely]] {
            return 0;
        }
        lane.unsignalled = 0;
        return IBV_SEND_SIGNALED;
    }

    // Returns the request's id.
    uint64_t take_slot(Lane& lane, uint32_t pool) noexcept {
        const uint64_t id = lane.id | lane.tail++;
        lane.last_pool = pool;
        ++in_flight_;
        ++counters_.work_requests;
        return id;
    }

    void take_slot(Lane& lane, ibv_send_wr& request, uint32_t pool) noexcept {
        lane.routine_limit = 0;
        request.wr_id = take_slot(lane, pool);
        request.qp_type.xrc.remote_srqn = pool;
    }

    [[gnu::always_inline]] void post_inline(Lane& lane, const network::Frame& frame, bool signalled,
                                            uint32_t pool) noexcept {
        if (lane.requests.post_inline(take_slot(lane, pool), frame.data, frame.length, signalled, pool) != 0)
            [[unlikely]] {
            on_refusal(lane);
        }
    }

    void ring_doorbell(Lane& lane, ibv_send_wr& first) noexcept {
        if (lane.requests.post(first) != 0) [[unlikely]] {
            on_refusal(lane);
        }
    }

    void post(Lane& lane, ibv_send_wr& request, uint32_t pool) noexcept {
        take_slot(lane, request, pool);
        ring_doorbell(lane, request);
    }

    ibv_send_wr& add_to_chain(Lane& lane, ibv_wr_opcode opcode, const ibv_sge& piece, unsigned flags,
                              uint32_t pool) noexcept;

    uint32_t room(const Lane& lane) const noexcept;
    void post_signalled(Lane& lane, ibv_send_wr& request, const Lane::Request& record,
                        uint32_t pool) noexcept;
    uint32_t next_piece(const Lane& lane, const Transfer& transfer) const noexcept;
    Started start_copy(Lane& lane, const TransferTarget& to, Transfer& transfer) noexcept;
    Started start_flush(Lane& lane, const TransferTarget& to, const Transfer& transfer) noexcept;
    Started start_atomic(Lane& lane, const TransferTarget& to, const Transfer& transfer) noexcept;
    bool prepare_results() noexcept;

    void complete(const ibv_wc& completion) noexcept override;
    void complete_until(Lane& lane, uint32_t end) noexcept;
    void complete_in_error(Lane& lane, uint32_t number, ibv_wc_status status) noexcept;
    void end_transfer(Lane& lane, const Lane::Request& request, TransferEnd end) noexcept;
    void on_refusal(Lane& lane) noexcept;
    void fail(Lane& lane, Route* culprit, const char* cause) noexcept;

    Adapter& adapter_;
    LaneListener& listener_;
    Counters& counters_;
    uint64_t tag_;
    uint32_t capacity_;
    uint32_t half_capacity_;
    uint32_t depth_;
    uint32_t frame_depth_;
    uint32_t transfer_depth_;
    uint32_t signal_at_;
    uint32_t inline_size_;

    // On iWARP a write completes once it has left. Reading its first byte back proves that it has arrived.
    // A read of nothing would do, but siw breaks the connection if one comes while it is sending.
    bool writes_complete_early_;
    FlushByte flush_byte_;

    uint32_t in_flight_ = 0;
    uint64_t transfers_done_ = 0;

    ibv_sge frame_piece_{};
    ibv_send_wr frame_request_{};
    size_t chained_ = 0;
    std::array<ChainedRequest, kLongestChain> chain_;

    std::deque<Lane> lanes_;
    std::vector<Lane*> spare_lanes_;

    // Where atomics' earlier values land.
    network::PinnedBlock results_;
    std::vector<uint32_t> free_results_;
};

}  // namespace tl::srq
