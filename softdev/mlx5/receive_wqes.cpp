#include "softdev/mlx5/receive_wqes.hpp"

#include <cstring>

namespace softdev::mlx5 {

const std::byte* ReceiveWqes::wqe_at(uint16_t position) const {
    return layout_.start + size_t{position & (layout_.count - 1)} * layout_.stride;
}

const char* ReceiveWqes::read_scatter_list(uint16_t position, ScatterList& list, int& length) const {
    const std::span segments(reinterpret_cast<const mlx5_wqe_data_seg*>(wqe_at(position)),
                             layout_.stride / kSegmentBytes);
    length = 0;
    for (const mlx5_wqe_data_seg& segment : segments.subspan(layout_.is_list ? 1 : 0)) {
        const ibv_sge sge = sge_of(segment);
        if (sge.length == 0 && sge.lkey == MLX5_INVALID_LKEY) {
            break;
        }
        if (static_cast<uint32_t>(length) == queue_.max_sge()) {
            return "its scatter list does not end within max_sge entries";
        }
        list[length++] = sge;
    }
    return nullptr;
}

const char* ReceiveWqes::post_next() {
    const uint32_t index = next_ & (layout_.count - 1);
    if (layout_.is_list && next_ != index) {
        return "the WQE before it names an index outside the SRQ";
    }
    ScatterList list{};
    ibv_recv_wr receive{.wr_id = next_, .sg_list = list.data()};
    if (const char* defect = read_scatter_list(next_, list, receive.num_sge)) {
        return defect;
    }
    ibv_recv_wr* rejected = nullptr;
    if (held_[index] || queue_.post(&receive, &rejected) != 0) {
        return "it is posted again before its completion has come, or the queue is full";
    }
    held_[index] = true;
    const auto* link = reinterpret_cast<const mlx5_wqe_srq_next_seg*>(wqe_at(next_));
    next_ = layout_.is_list ? be16toh(link->next_wqe_index) : next_ + 1;
    ++fetched_;
    return nullptr;
}

bool ReceiveWqes::fetch() {
    const auto posted = static_cast<uint16_t>(read_doorbell(*layout_.doorbell));
    if (posted == fetched_ || halted_) {
        return false;
    }
    while (fetched_ != posted && !halted_) {
        if (const char* defect = post_next()) {
            std::fprintf(stderr, "softdev: receive WQE %u is malformed, and its queue takes no more: %s\n",
                         next_, defect);
            halted_ = true;
        }
    }
    return true;
}

void ReceiveWqes::take_back(uint16_t position, std::span<std::byte> place, uint64_t pd) const {
    ScatterList list{};
    int length = 0;
    read_scatter_list(position, list, length);
    for (const ibv_sge& sge : std::span(list.data(), length)) {
        const size_t bytes = std::min<size_t>(sge.length, place.size());
        const RegionAnswer region =
            translate(home_.adapter, {pd, sge.lkey, sge.addr, bytes, IBV_ACCESS_LOCAL_WRITE}, nullptr);
        if (region.objection == nullptr) {
            auto* landed = reinterpret_cast<std::byte*>(region.address);
            std::memcpy(place.data(), landed, bytes);
            std::memset(landed, kNonsenseByte, bytes);
        }
        place = place.subspan(bytes);
    }
}

void ReceiveWqes::reset() {
    held_.assign(layout_.count, false);
    fetched_ = 0;
    next_ = 0;
    halted_ = false;
}

}  // namespace softdev::mlx5
