// A program that writes WQEs and reads CQEs itself, through mlx5dv.
#include <endian.h>
#include <gmock/gmock.h>
#include <infiniband/mlx5dv.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "tests/mlx5/connectx.hpp"

namespace softdev::test {
namespace {

using testing::HasSubstr;

constexpr uint32_t kSegment = 16;

class Direct : public ConnectX {};

// A send WQE of two blocks at most.
struct Wqe {
    mlx5_wqe_ctrl_seg control{};
    std::array<mlx5_wqe_data_seg, 7> segments{};
};

class DirectQp {
public:
    DirectQp(ibv_qp* qp, ibv_cq* cq) : number_(qp->qp_num) {
        mlx5dv_obj objects{.qp = {qp, &qp_}, .cq = {cq, &cq_}};
        require_success(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
    }

    uint32_t blocks() const { return qp_.sq.wqe_cnt; }
    uint16_t position() const { return position_; }

    Wqe start(uint8_t opcode, uint8_t segments) const {
        Wqe wqe;
        mlx5dv_set_ctrl_seg(&wqe.control, position_, opcode, 0, number_, MLX5_WQE_CTRL_CQ_UPDATE, segments, 0,
                            0);
        return wqe;
    }

    void post(const Wqe& wqe, uint32_t block_count = 1) {
        for (uint32_t index = 0; index < block_count; ++index) {
            std::memcpy(static_cast<char*>(qp_.sq.buf) + size_t{position_++ % blocks()} * MLX5_SEND_WQE_BB,
                        reinterpret_cast<const char*>(&wqe) + size_t{index} * MLX5_SEND_WQE_BB,
                        MLX5_SEND_WQE_BB);
        }
        ring(position_);
    }

    void ring(uint16_t position) const {
        std::atomic_ref(qp_.dbrec[MLX5_SND_DBR]).store(htobe32(position), std::memory_order_release);
    }

    mlx5_cqe64 await_cqe() {
        mlx5_cqe64& entry = static_cast<mlx5_cqe64*>(cq_.buf)[read_ % cq_.cqe_cnt];
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
        while (!is_ours(std::atomic_ref(entry.op_own).load(std::memory_order_acquire))) {
            require(std::chrono::steady_clock::now() < deadline, "no CQE came");
            std::this_thread::yield();
        }
        const mlx5_cqe64 copy = entry;
        std::atomic_ref(cq_.dbrec[0]).store(htobe32(++read_), std::memory_order_release);
        return copy;
    }

private:
    bool is_ours(uint8_t last_byte) const {
        return last_byte >> 4 != MLX5_CQE_INVALID &&
               (last_byte & MLX5_CQE_OWNER_MASK) == read_ / cq_.cqe_cnt % 2;
    }

    mlx5dv_qp qp_{};
    mlx5dv_cq cq_{};
    uint32_t number_;
    uint16_t position_ = 0;
    uint32_t read_ = 0;
};

void set_pointer(mlx5_wqe_data_seg& segment, const ibv_sge& sge) {
    mlx5dv_set_data_seg(&segment, sge.length, sge.lkey, sge.addr);
}

void set_inline_length(mlx5_wqe_data_seg& segment, uint32_t length) {
    segment.byte_count = htobe32(length | MLX5_INLINE_SEG);
}

// Enough for both rings to wrap, and after the first WQE each lies across the end of the send ring in its
// turn.
TEST_P(Direct, InlineDataBeforeAPointerArrivesAcrossEveryWrap) {
    constexpr uint32_t kInline = size_t{5} * kSegment - sizeof(uint32_t);
    constexpr uint32_t kLength = 200;
    const Pair pair;
    DirectQp sender(pair.sender, pair.a.cq);
    sender.post(sender.start(MLX5_OPCODE_NOP, 1));
    mlx5_cqe64 done = sender.await_cqe();
    ASSERT_EQ(mlx5dv_get_cqe_opcode(&done), MLX5_CQE_REQ);
    for (uint32_t round = 0; round < 2 * sender.blocks(); ++round) {
        pair.a.fill(0, kLength, round);
        post_receive(pair.receiver, round, pair.b.sge(0, kLength));
        Wqe wqe = sender.start(MLX5_OPCODE_SEND, 7);
        set_inline_length(wqe.segments[0], kInline);
        std::memcpy(reinterpret_cast<char*>(wqe.segments.data()) + sizeof(uint32_t), pair.a.bytes(0),
                    kInline);
        set_pointer(wqe.segments[5], pair.a.sge(kInline, kLength - kInline));
        const uint16_t position = sender.position();
        sender.post(wqe, 2);

        done = sender.await_cqe();
        ASSERT_EQ(mlx5dv_get_cqe_opcode(&done), MLX5_CQE_REQ);
        ASSERT_EQ(be16toh(done.wqe_counter), position);
        ASSERT_EQ(be32toh(done.sop_drop_qpn), MLX5_OPCODE_SEND << 24 | pair.sender->qp_num);
        ASSERT_EQ(pair.b.expect(round).byte_len, kLength);
        pair.b.expect_filled(0, kLength, round);
    }
}

TEST_P(Direct, AShortRcMessageIsOnlyInItsCqe) {
    const Pair pair;
    DirectQp receiver(pair.receiver, pair.b.cq);
    for (const uint32_t length : {32, 33}) {
        pair.a.fill(0, length);
        post_receive(pair.receiver, 1, pair.b.sge(0, 100));
        post(pair.sender, {.id = 2, .sges = {pair.a.sge(0, length)}});
        const mlx5_cqe64 arrival = receiver.await_cqe();
        const bool fits = length == 32;
        EXPECT_EQ(be32toh(arrival.byte_cnt), length);
        EXPECT_EQ((arrival.op_own & MLX5_INLINE_SCATTER_32) != 0, fits);
        EXPECT_EQ(std::memcmp(&arrival, pair.a.bytes(0), length) == 0, fits);
        EXPECT_EQ(std::memcmp(pair.b.bytes(0), pair.a.bytes(0), length) == 0, !fits);
    }
}

TEST_P(Direct, AMalformedWqeFailsInItsTurnAndIsExplained) {
    using Spoil = std::function<void(Wqe&)>;
    const auto set_opcode = [](uint32_t opcode) -> Spoil {
        return [=](Wqe& wqe) { wqe.control.opmod_idx_opcode ^= htobe32(MLX5_OPCODE_SEND ^ opcode); };
    };
    const std::pair<const char*, Spoil> kDefects[] = {
        {"its index is not its position", [](Wqe& wqe) { wqe.control.opmod_idx_opcode ^= htobe32(1 << 8); }},
        {"names another queue pair", [](Wqe& wqe) { wqe.control.qpn_ds ^= htobe32(1 << 8); }},
        {"its size is 0", [](Wqe& wqe) { wqe.control.qpn_ds ^= htobe32(2); }},
        {"runs past the doorbell", [](Wqe& wqe) { wqe.control.qpn_ds ^= htobe32(4); }},
        {"no such opcode", set_opcode(MLX5_OPCODE_TSO)},
        {"no room for the segments", set_opcode(MLX5_OPCODE_ATOMIC_FA)},
        {"reads as 2 GiB", [](Wqe& wqe) { wqe.segments[0].byte_count = 0; }},
        {"inline data runs past its size", [](Wqe& wqe) { set_inline_length(wqe.segments[0], 13); }},
    };
    for (const auto& [reason, spoil] : kDefects) {
        const Pair pair;
        DirectQp sender(pair.sender, pair.a.cq);
        post_receive(pair.receiver, 1, pair.b.sge(0, 100));
        post_receive(pair.receiver, 2, pair.b.sge(0, 100));
        testing::internal::CaptureStderr();
        for (int index = 0; index < 3; ++index) {
            Wqe wqe = sender.start(MLX5_OPCODE_SEND, 2);
            set_pointer(wqe.segments[0], pair.a.sge(0, 100));
            if (index == 1) {
                spoil(wqe);
            }
            sender.post(wqe);
            const mlx5_cqe64 done = sender.await_cqe();
            const uint8_t syndrome =
                reinterpret_cast<const uint8_t*>(&done)[offsetof(mlx5_err_cqe, syndrome)];
            const std::array<int, 3> expected{0, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
                                              MLX5_CQE_SYNDROME_WR_FLUSH_ERR};
            EXPECT_EQ(syndrome, expected[index]) << reason;
        }
        EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(reason));
        pair.b.expect(1);
        expect_no_completion(pair.b.cq);
    }
}

TEST_P(Direct, OverrunningTheSendRingIsExplained) {
    const Pair pair;
    DirectQp sender(pair.sender, pair.a.cq);
    testing::internal::CaptureStderr();
    sender.ring(sender.blocks() + 1);
    mlx5_cqe64 done = sender.await_cqe();
    EXPECT_EQ(mlx5dv_get_cqe_opcode(&done), MLX5_CQE_REQ_ERR);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("blocks whose completion has not come"));
}

TEST_P(Direct, ABrokenSrqListIsExplained) {
    const Pair pair({}, {}, true);
    mlx5dv_srq srq{};
    mlx5dv_obj objects{.srq = {pair.srq, &srq}};
    ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ), 0);
    static_cast<mlx5_wqe_srq_next_seg*>(srq.buf)->next_wqe_index = 0;
    testing::internal::CaptureStderr();
    post_receive(pair.srq, 1, pair.b.sge(0, 1));
    post_receive(pair.srq, 2, pair.b.sge(0, 1));
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("posted again before its completion"));
}

INSTANTIATE_TEST_SUITE_P(By, Direct, testing::Bool(), interface_name);

}  // namespace
}  // namespace softdev::test
