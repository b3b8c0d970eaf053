// The checks, posts and bounded waits of side.hpp.
#include <endian.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

constexpr std::chrono::milliseconds kTimeLimit{20'000};
constexpr std::chrono::milliseconds kMoment{20};
constexpr useconds_t kPauseMicroseconds = 20;

template <typename Condition>
bool within(std::chrono::milliseconds limit, Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return condition();
        }
        usleep(kPauseMicroseconds);
    }
    return true;
}

std::optional<ibv_wc> poll_for(ibv_cq* cq, std::chrono::milliseconds limit) {
    ibv_wc wc{};
    const bool found = within(limit, [&] {
        const int count = ibv_poll_cq(cq, 1, &wc);
        require(count >= 0, "ibv_poll_cq failed");
        return count == 1;
    });
    return found ? std::optional(wc) : std::nullopt;
}

std::string describe(const ibv_wc& wc) {
    return "request " + std::to_string(wc.wr_id) + " completed with '" + ibv_wc_status_str(wc.status) + "'";
}

uint8_t pattern(uint32_t position, uint8_t salt) {
    constexpr uint32_t kPrime = 251;
    return 1 + (position + position / kPrime + salt) % kPrime;
}

}  // namespace

void require(bool condition, const std::string& otherwise) {
    if (!condition) {
        throw Failure(otherwise);
    }
}

void require_equal(uint64_t actual, uint64_t expected, const std::string& what) {
    require(actual == expected, what + " is " + std::to_string(actual) + ", not " + std::to_string(expected));
}

void require_success(int result, const std::string& call) {
    if (result != 0) {
        throw Failure(call + " failed: " + std::strerror(result > 0 ? result : errno));
    }
}

void require_refusal(int result, const std::string& call) {
    require(result != 0, call + " was accepted");
}

int try_post(ibv_qp* qp, Work work) {
    ibv_send_wr request{.wr_id = work.id,
                        .sg_list = work.sges.data(),
                        .num_sge = static_cast<int>(work.sges.size()),
                        .opcode = work.opcode,
                        .send_flags = work.flags};
    request.imm_data = htobe32(work.immediate);
    request.qp_type.xrc.remote_srqn = work.srq_number;
    if (work.ah != nullptr) {
        request.wr.ud = {work.ah, work.qp_num, work.qkey};
    } else if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        request.wr.atomic = {work.address, work.operand, work.swap, work.rkey};
    } else {
        request.wr.rdma = {work.address, work.rkey};
    }
    ibv_send_wr* rejected = nullptr;
    return ibv_post_send(qp, &request, &rejected);
}

void post(ibv_qp* qp, Work work) {
    require_success(try_post(qp, std::move(work)), "ibv_post_send");
}

int try_post_receive(ibv_qp* qp, uint64_t id, std::vector<ibv_sge> sges) {
    ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr* rejected = nullptr;
    return ibv_post_recv(qp, &request, &rejected);
}

int try_post_receive(ibv_srq* srq, uint64_t id, std::vector<ibv_sge> sges) {
    ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr* rejected = nullptr;
    return ibv_post_srq_recv(srq, &request, &rejected);
}

uint32_t inline_size_of(ibv_qp* qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    require_success(ibv_query_qp(qp, &attributes, IBV_QP_CAP, &creation), "ibv_query_qp");
    return attributes.cap.max_inline_data;
}

ibv_qp_state state_of(ibv_qp* qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    require_success(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &creation), "ibv_query_qp");
    return attributes.qp_state;
}

void await_state(ibv_qp* qp, ibv_qp_state state) {
    within(kTimeLimit, [&] { return state_of(qp) == state; });
    require_equal(state_of(qp), state, "the queue pair's state");
}

void move_to(ibv_qp* qp, ibv_qp_state state) {
    ibv_qp_attr attributes{.qp_state = state};
    require_success(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), "moving to state " + std::to_string(state));
}

uint32_t number_of(ibv_srq* srq) {
    uint32_t number = 0;
    require_success(ibv_get_srq_num(srq, &number), "ibv_get_srq_num");
    return number;
}

ibv_wc await_completion(ibv_cq* cq) {
    const std::optional<ibv_wc> wc = poll_for(cq, kTimeLimit);
    require(wc.has_value(), "a completion did not come");
    return *wc;
}

ibv_wc expect_completion(ibv_cq* cq, uint64_t id, std::initializer_list<ibv_wc_status> statuses) {
    const std::optional<ibv_wc> wc = poll_for(cq, kTimeLimit);
    const std::string wanted = describe({.wr_id = id, .status = *statuses.begin()});
    require(wc.has_value(), "nothing came, where " + wanted + " was due");
    if (wc->wr_id != id || std::find(statuses.begin(), statuses.end(), wc->status) == statuses.end()) {
        throw Failure(describe(*wc) + ", where " + wanted + " was due");
    }
    return *wc;
}

void expect_no_completion(ibv_cq* cq) {
    if (const std::optional<ibv_wc> wc = poll_for(cq, kMoment)) {
        throw Failure(describe(*wc) + ", where nothing was due");
    }
}

bool becomes_readable(int descriptor, bool is_due) {
    pollfd readable{descriptor, POLLIN, 0};
    int result = 0;
    do {
        result = poll(&readable, 1, static_cast<int>((is_due ? kTimeLimit : kMoment).count()));
    } while (result < 0 && errno == EINTR);
    return result == 1;
}

void Side::fill(uint32_t offset, uint32_t length, uint8_t salt) const {
    for (uint32_t position = 0; position < length; ++position) {
        *bytes(offset + position) = pattern(position, salt);
    }
}

void Side::expect_filled(uint32_t offset, uint32_t length, uint8_t salt) const {
    for (uint32_t position = 0; position < length; ++position) {
        if (*bytes(offset + position) != pattern(position, salt)) {
            throw Failure("byte " + std::to_string(position) + " of " + std::to_string(length) + " is wrong");
        }
    }
}

void Side::expect_untouched(uint32_t offset, uint32_t length) const {
    require(std::count(bytes(offset), bytes(offset + length), 0) == length,
            "bytes that nothing was due to reach have changed");
}

std::optional<ibv_async_event> Side::find_event(std::initializer_list<ibv_event_type> types,
                                                bool is_due) const {
    ibv_async_event event{};
    while (becomes_readable(context->async_fd, is_due)) {
        require_success(ibv_get_async_event(context, &event), "ibv_get_async_event");
        ibv_ack_async_event(&event);
        if (std::find(types.begin(), types.end(), event.event_type) != types.end()) {
            return event;
        }
    }
    return std::nullopt;
}

ibv_async_event Side::expect_event(ibv_event_type type) const {
    const std::optional<ibv_async_event> event = find_event({type});
    require(event.has_value(), std::string("the event '") + ibv_event_type_str(type) + "' did not come");
    return *event;
}

}  // namespace trunkline::conformance
