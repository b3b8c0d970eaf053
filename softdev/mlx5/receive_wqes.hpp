// A receive queue in the program's memory, whose WQEs become the adapter's posted receives. A queue pair's
// own is a ring. An SRQ is a list, in which each WQE names the next. Everything needs the adapter's lock.
#pragma once

#include "softdev/adapter/receive_queue.hpp"
#include "softdev/mlx5/doorbell_record.hpp"

namespace softdev::mlx5 {

class ReceiveWqes {
public:
    struct Layout {
        std::byte* start;
        uint32_t count;  // a power of two
        uint32_t stride;
        __be32* doorbell;
        bool is_list;
    };

    ReceiveWqes(Context& home, ReceiveQueue& queue, const Layout& layout)
        : home_(home), queue_(queue), layout_(layout), held_(layout.count) {}

    // Takes what has been posted, and returns whether there was any. A completion's wr_id is the WQE's
    // position in a ring, or its index in a list.
    bool fetch();

    // Its CQE is being written.
    void retire(uint16_t position) { held_[position & (layout_.count - 1)] = false; }

    // Moves a short message from where it has landed to `place`, and leaves nonsense there.
    void take_back(uint16_t position, std::span<std::byte> place, uint64_t pd) const;

    void reset();

private:
    using ScatterList = std::array<ibv_sge, kMaxSge>;

    const std::byte* wqe_at(uint16_t position) const;
    const char* read_scatter_list(uint16_t position, ScatterList& list, int& length) const;
    const char* post_next();

    Context& home_;
    ReceiveQueue& queue_;
    Layout layout_;
    std::vector<bool> held_;  // by index: the card has it
    uint16_t fetched_ = 0;
    uint16_t next_ = 0;
    bool halted_ = false;
};

}  // namespace softdev::mlx5
