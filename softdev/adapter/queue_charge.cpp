#include "softdev/adapter/queue_charge.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>

namespace softdev {
namespace {

constexpr uint64_t kCompletionEntry = 64;
constexpr uint64_t kSendBlock = 64;
constexpr uint64_t kWqeSegment = 16;
constexpr uint64_t kInlineHeader = 4;

// What a send's slot holds besides its data.
constexpr uint64_t kPlainOverhead = 192;
constexpr uint64_t kNarrowOverhead = 48;
constexpr uint64_t kDatagramOverhead = 64;

uint64_t rounded_up(uint64_t bytes, uint64_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

uint64_t send_overhead(ibv_qp_type type, bool narrow) {
    if (type == IBV_QPT_UD) {
        return kDatagramOverhead;
    }
    return (narrow ? kNarrowOverhead : kPlainOverhead) + (type == IBV_QPT_XRC_SEND ? kWqeSegment : 0);
}

uint64_t ring_of(uint64_t depth, uint64_t slot) {
    return depth == 0 ? 0 : std::bit_ceil(depth * slot);
}

}  // namespace

uint64_t cq_bytes(const Settings& settings, uint32_t depth) {
    // The ring has a spare entry, which libmlx5 has added already.
    const uint64_t entries = uint64_t{depth} + (settings.driver == Driver::kMlx5 ? 0 : 1);
    return rounded_up(ring_of(entries, kCompletionEntry), getpagesize());
}

uint64_t srq_bytes(const Settings& settings, const ibv_srq_attr& size) {
    const uint64_t slot = std::bit_ceil(kWqeSegment + kWqeSegment * size.max_sge);
    // libmlx5 doubles the ring where the device allows it, to let freed entries wait before they are used
    // again.
    const uint64_t doubled = 2 * uint64_t{size.max_wr} + 1;
    const bool doubles = settings.driver != Driver::kMlx5 && doubled <= settings.max_srq_wr;
    return rounded_up(ring_of(doubles ? doubled : uint64_t{size.max_wr} + 1, slot), getpagesize());
}

uint64_t qp_bytes(const ibv_qp_init_attr_ex& attributes, bool narrow) {
    const ibv_qp_cap& cap = attributes.cap;
    const uint64_t data = std::max(kWqeSegment * cap.max_send_sge,
                                   rounded_up(kInlineHeader + cap.max_inline_data, kWqeSegment));
    const uint64_t send_slot = rounded_up(send_overhead(attributes.qp_type, narrow) + data, kSendBlock);
    const uint64_t receive_slot = std::bit_ceil(kWqeSegment * std::max(cap.max_recv_sge, 1U));
    return rounded_up(ring_of(cap.max_send_wr, send_slot) + ring_of(cap.max_recv_wr, receive_slot),
                      getpagesize());
}

bool would_pass_memlock(const Context& home, uint64_t more_bytes) {
    const uint64_t pinned = home.process.census.live(SOFTDEV_REGISTERED_BYTES) + home.process.queue_bytes;
    return pinned + more_bytes > home.settings.memlock;
}

bool may_charge(const Context& home, uint64_t bytes, const char* call) {
    if (bytes != 0 && would_pass_memlock(home, bytes)) {
        home.refuse(ENOMEM, call, "its ring would pass memlock");
        return false;
    }
    return true;
}

}  // namespace softdev
