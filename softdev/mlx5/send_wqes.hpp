// A send queue in the program's memory: a ring of 64-byte blocks, whose WQEs become the adapter's requests.
// A WQE that a card would reject is reported, and fails in its turn. Everything needs the adapter's lock.
#pragma once

#include "softdev/adapter/queue_pair.hpp"
#include "softdev/mlx5/doorbell_record.hpp"

namespace softdev::mlx5 {

// What a send completion's wr_id holds.
struct WqeId {
    uint16_t position;  // of its first block
    uint16_t end;       // the position after its last
    uint32_t opcode;
};

class SendWqes {
public:
    // The count of blocks is 0 or a power of two.
    SendWqes(Qp& qp, const std::byte* ring, uint32_t blocks, __be32* doorbell)
        : qp_(qp), ring_(ring), blocks_(blocks), doorbell_(doorbell) {}

    // Takes what has been posted, and returns whether there was any.
    bool fetch();

    // Its CQE has been written, so the driver may use its blocks again, and all before them.
    void retire(WqeId wqe) { retired_ = wqe.end; }

    void reset();

private:
    class Reader;

    const char* decode(Reader& wqe, uint16_t posted, Request& request);
    const char* decode_address(Reader& wqe, Request& request);
    void refuse(Request& request, const char* defect) const;

    Qp& qp_;
    const std::byte* ring_;
    uint32_t blocks_;
    __be32* doorbell_;
    uint16_t fetched_ = 0;
    uint16_t retired_ = 0;
};

}  // namespace softdev::mlx5
