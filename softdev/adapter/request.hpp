// A posted send request. Only inline data is copied at the post; the rest is read when it runs.
#pragma once

#include "softdev/adapter/address_handle.hpp"

namespace softdev {

struct Request {
    uint64_t wr_id;
    ibv_wr_opcode opcode;
    bool signalled;
    bool solicited;
    bool is_inline;
    bool fenced;
    uint32_t imm_data;
    uint64_t length;
    uint64_t remote_address;
    uint32_t rkey;
    uint32_t remote_srqn;
    uint64_t compare_or_add;
    uint64_t swap;
    std::shared_ptr<Path> path;
    uint32_t remote_qpn;
    uint32_t remote_qkey;
    std::vector<ibv_sge> sges;
    std::vector<char> inline_data;

    Nanoseconds not_before;
    uint64_t moved;      // bytes of a write or read that have landed, counted from its end
    bool breaks;         // break_qp has picked it
    bool has_run;        // ahead of the read in front of it; or there is nothing to run
    const char* defect;  // if set, it fails with this reason when its turn comes

    bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
    bool is_write() const { return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM; }
    bool is_read() const { return opcode == IBV_WR_RDMA_READ; }
    bool is_atomic() const {
        return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    }
    bool has_immediate() const {
        return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
};

// What became of one attempt at a request.
struct Outcome {
    enum Kind { kDone, kMore, kNotReady, kNoAnswer, kFailed };

    Kind kind;
    ibv_wc_status status = IBV_WC_SUCCESS;  // for kFailed
    const char* reason = nullptr;           // for kNoAnswer and kFailed
    uint8_t rnr_timer = 0;                  // for kNotReady
};

}  // namespace softdev
