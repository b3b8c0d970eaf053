#include "softdev/mlx5/send_wqes.hpp"

#include <cstring>

namespace softdev::mlx5 {
namespace {

constexpr uint32_t kSegmentsPerBlock = MLX5_SEND_WQE_BB / kSegmentBytes;
constexpr uint32_t kSizeMask = 0x3f;
constexpr uint32_t kExtendedAddress = 1U << 31;
constexpr uint32_t kGlobalRouteBit = 1U << 30;
constexpr uint32_t kGidIndexShift = 20;
constexpr uint32_t kFenceShift = 5;
constexpr const char* kTooShort = "its size leaves no room for the segments that its opcode needs";

std::optional<ibv_wr_opcode> verbs_opcode(uint32_t opcode) {
    switch (opcode) {
        case MLX5_OPCODE_SEND:
            return IBV_WR_SEND;
        case MLX5_OPCODE_SEND_IMM:
            return IBV_WR_SEND_WITH_IMM;
        case MLX5_OPCODE_RDMA_WRITE:
            return IBV_WR_RDMA_WRITE;
        case MLX5_OPCODE_RDMA_WRITE_IMM:
            return IBV_WR_RDMA_WRITE_WITH_IMM;
        case MLX5_OPCODE_RDMA_READ:
            return IBV_WR_RDMA_READ;
        case MLX5_OPCODE_ATOMIC_CS:
            return IBV_WR_ATOMIC_CMP_AND_SWP;
        case MLX5_OPCODE_ATOMIC_FA:
            return IBV_WR_ATOMIC_FETCH_AND_ADD;
        default:
            return std::nullopt;
    }
}

}  // namespace

// One WQE, copied out of the ring so that it no longer wraps.
class SendWqes::Reader {
public:
    Reader(const std::byte* ring, uint32_t blocks, uint16_t position) {
        const auto block = [&](uint32_t index) {
            return ring + size_t{(position + index) & (blocks - 1)} * MLX5_SEND_WQE_BB;
        };
        std::memcpy(&control, block(0), sizeof(control));
        segments_ = be32toh(control.qpn_ds) & kSizeMask;
        for (uint32_t index = 0; index < block_count(); ++index) {
            std::memcpy(bytes_ + size_t{index} * MLX5_SEND_WQE_BB, block(index), MLX5_SEND_WQE_BB);
        }
    }

    uint32_t block_count() const { return (segments_ + kSegmentsPerBlock - 1) / kSegmentsPerBlock; }
    bool at_end() const { return next_ >= segments_; }

    // The next `length` bytes, which fill whole segments; null if the WQE ends sooner.
    const char* take(size_t length) {
        const char* start = bytes_ + size_t{next_} * kSegmentBytes;
        const size_t count = (length + kSegmentBytes - 1) / kSegmentBytes;
        if (next_ + count > segments_) {
            return nullptr;
        }
        next_ += count;
        return start;
    }

    template <typename Segment>
    const Segment* take() {
        return reinterpret_cast<const Segment*>(take(sizeof(Segment)));
    }

    const char* take_remote_address(Request& request);
    const char* take_data(Request& request);

    mlx5_wqe_ctrl_seg control{};

private:
    alignas(kSegmentBytes) char bytes_[(kSizeMask + 1) * kSegmentBytes];
    uint32_t segments_ = 0;
    uint32_t next_ = 1;
};

const char* SendWqes::Reader::take_remote_address(Request& request) {
    const auto* remote = take<mlx5_wqe_raddr_seg>();
    const auto* operands = request.is_atomic() ? take<mlx5_wqe_atomic_seg>() : nullptr;
    if (remote == nullptr || (request.is_atomic() && operands == nullptr)) {
        return kTooShort;
    }
    request.remote_address = be64toh(remote->raddr);
    request.rkey = be32toh(remote->rkey);
    if (operands != nullptr) {
        request.swap = be64toh(operands->swap_add);
        request.compare_or_add =
            request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? be64toh(operands->compare) : request.swap;
    }
    return nullptr;
}

const char* SendWqes::Reader::take_data(Request& request) {
    while (!at_end()) {
        const ibv_sge sge = sge_of(*reinterpret_cast<const mlx5_wqe_data_seg*>(take(0)));
        if ((sge.length & MLX5_INLINE_SEG) == 0) {
            if (sge.length == 0) {
                return "a data segment has a length of 0, which a card reads as 2 GiB";
            }
            if (request.sges.size() == kMaxSge) {
                return "it has more data segments than the adapter takes";
            }
            take<mlx5_wqe_data_seg>();
            request.sges.push_back(sge);
            request.length += sge.length;
            continue;
        }
        if (request.is_read() || request.is_atomic() || !request.sges.empty()) {
            return "inline data is in a read or an atomic, or comes after a pointer";
        }
        const uint32_t length = sge.length & ~MLX5_INLINE_SEG;
        const char* segment = take(sizeof(mlx5_wqe_inl_data_seg) + size_t{length});
        if (segment == nullptr) {
            return "its inline data runs past its size";
        }
        const char* data = segment + sizeof(mlx5_wqe_inl_data_seg);
        request.inline_data.insert(request.inline_data.end(), data, data + length);
        request.length += length;
        request.is_inline = true;
    }
    return nullptr;
}

// The short form of an address vector has no global route.
const char* SendWqes::decode_address(Reader& wqe, Request& request) {
    const auto* vector = reinterpret_cast<const mlx5_wqe_av*>(wqe.take(kSegmentBytes));
    const bool extended = vector != nullptr && (be32toh(vector->dqp_dct) & kExtendedAddress) != 0;
    if (vector == nullptr || (extended && wqe.take(sizeof(*vector) - kSegmentBytes) == nullptr)) {
        return kTooShort;
    }
    Context& home = qp_.home();
    const bool roce = home.settings.roce;
    const uint32_t route = extended ? be32toh(vector->grh_gid_fl) : 0;
    ibv_ah_attr address{.dlid = be16toh(vector->rlid),
                        .sl = static_cast<uint8_t>((vector->stat_rate_sl & 0xf) >> (roce ? 1 : 0)),
                        .is_global = roce ? extended : (route & kGlobalRouteBit) != 0,
                        .port_num = qp_.record.attributes.port_num};
    if (address.is_global) {
        address.grh = {.flow_label = route & kFlowLabelMask,
                       .sgid_index = static_cast<uint8_t>(route >> kGidIndexShift),
                       .hop_limit = vector->hop_limit,
                       .traffic_class = vector->tclass};
        std::memcpy(address.grh.dgid.raw, vector->rgid, sizeof(vector->rgid));
    }
    if (const char* objection = home.port(address.port_num).objection_to(address)) {
        return objection;
    }
    if (roce && !std::ranges::equal(vector->rmac, mac_address(address.grh.dgid))) {
        return "its address vector does not hold the destination's MAC address";
    }
    request.path = make_path(home, address);
    request.remote_qpn = be32toh(vector->dqp_dct) & kNumberMask;
    request.remote_qkey = be32toh(vector->key.qkey.qkey);
    return nullptr;
}

const char* SendWqes::decode(Reader& wqe, uint16_t posted, Request& request) {
    const uint32_t header = be32toh(wqe.control.opmod_idx_opcode);
    if (static_cast<uint16_t>(posted - retired_) > blocks_) {
        return "the doorbell has passed blocks whose completion has not come";
    }
    if (static_cast<uint16_t>(header >> CHAR_BIT) != fetched_) {
        return "its index is not its position in the send queue";
    }
    if (be32toh(wqe.control.qpn_ds) >> CHAR_BIT != qp_.number()) {
        return "it names another queue pair";
    }
    if (wqe.block_count() == 0 || wqe.block_count() > static_cast<uint16_t>(posted - fetched_)) {
        return "its size is 0, or runs past the doorbell";
    }
    request.signalled = (wqe.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
    request.solicited = (wqe.control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0;
    request.fenced = wqe.control.fm_ce_se >> kFenceShift > MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE >> kFenceShift;
    const uint32_t opcode = header & UINT8_MAX;
    if (opcode == MLX5_OPCODE_NOP) {
        request.has_run = true;
        return nullptr;
    }
    const std::optional<ibv_wr_opcode> operation = verbs_opcode(opcode);
    if (!operation || (operation_flag(*operation) & operations_of(qp_.type(), qp_.home().settings)) == 0) {
        return "the queue pair has no such opcode";
    }
    request.opcode = *operation;
    request.imm_data = request.has_immediate() ? wqe.control.imm : 0;

    const char* defect = nullptr;
    if (qp_.type() == IBV_QPT_XRC_SEND) {
        const auto* srq = wqe.take<__be32>();
        if (srq == nullptr) {
            return kTooShort;
        }
        request.remote_srqn = be32toh(*srq) & kNumberMask;
    }
    if (qp_.type() == IBV_QPT_UD) {
        defect = decode_address(wqe, request);
    } else if (!request.is_send()) {
        defect = wqe.take_remote_address(request);
    }
    return defect != nullptr ? defect : wqe.take_data(request);
}

// Only a bug in the program leads here, and its completion would say no more than "QP operation error".
void SendWqes::refuse(Request& request, const char* defect) const {
    request.defect = defect;
    if (!qp_.has_failed()) {
        std::fprintf(stderr, "softdev: the WQE at position %u of queue pair %#x is malformed: %s\n", fetched_,
                     qp_.number(), defect);
    }
}

bool SendWqes::fetch() {
    const auto posted = static_cast<uint16_t>(blocks_ == 0 ? 0 : read_doorbell(*doorbell_));
    if (posted == fetched_ || qp_.record.load().state < IBV_QPS_RTS) {
        return false;
    }
    while (fetched_ != posted) {
        Reader wqe(ring_, blocks_, fetched_);
        Request& request = qp_.sends->blank_request();
        if (const char* defect = decode(wqe, posted, request)) {
            refuse(request, defect);
        }
        const uint32_t blocks = std::clamp<uint32_t>(wqe.block_count(), 1, uint16_t(posted - fetched_));
        const WqeId id{fetched_, static_cast<uint16_t>(fetched_ + blocks),
                       be32toh(wqe.control.opmod_idx_opcode) & UINT8_MAX};
        request.wr_id = std::bit_cast<uint64_t>(id);
        qp_.sends->append(request);
        fetched_ = id.end;
    }
    qp_.sends->start();
    return true;
}

void SendWqes::reset() {
    fetched_ = 0;
    retired_ = 0;
}

}  // namespace softdev::mlx5
