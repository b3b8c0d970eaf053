#include "tests/links/iwarp/trace.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>

#include <csignal>
#include <map>
#include <mutex>
#include <set>

#include "links/iwarp/credits.hpp"

namespace test::trace {
namespace {

struct Connection {
    bool accepted = false;

    ibv_qp* qp = nullptr;  // once it has posted
    int64_t credits_given = tl::iwarp::kFirstCredits;
    int64_t arrivals = 0;
};

std::mutex mutex;
std::map<uint32_t, Connection> connections;          // by queue pair
std::map<ibv_context*, std::set<uint64_t>> buffers;  // those that are posted
Totals seen;
int srq_limit = 0;
ibv_context_ops real_ops;
decltype(verbs_context::query_device_ex) real_query = nullptr;

template <typename Function>
Function* real(Function* /*own*/, const char* name) {
    return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

std::optional<tl::iwarp::Note> note_in(const ibv_send_wr& request) {
    if (request.opcode != IBV_WR_SEND) {
        return std::nullopt;
    }
    const auto note = tl::iwarp::read_prefix<tl::iwarp::Note>(
        {reinterpret_cast<const std::byte*>(request.sg_list->addr), request.sg_list->length});
    return note && note->mark == tl::kAnyRank ? note : std::nullopt;
}

void expect_a_buffer_for_every_credit(ibv_context* context) {
    int64_t credits = 0;
    for (const auto& [number, connection] : connections) {
        if (connection.qp != nullptr && connection.qp->context == context) {
            credits += connection.credits_given - connection.arrivals;
        }
    }
    EXPECT_LE(credits, buffers[context].size()) << "the pool is overcommitted";
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** refused) {
    const std::lock_guard lock(mutex);
    for (const ibv_recv_wr* request = first; request != nullptr; request = request->next) {
        buffers[srq->context].insert(request->wr_id);
    }
    return real_ops.post_srq_recv(srq, first, refused);
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    const std::lock_guard lock(mutex);
    Connection& connection = connections.at(qp->qp_num);
    sigset_t blocked;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_EQ(::sigismember(&blocked, SIGPIPE), 1) << "this post could kill the program";
    const auto note = note_in(*request);
    if (std::exchange(connection.qp, qp) == nullptr) {
        EXPECT_TRUE(connection.accepted ? connection.arrivals != 0 : note.has_value())
            << "a post came before the ready-to-receive message";
        seen.accepted += connection.accepted ? 1 : 0;
    }
    if (note) {
        connection.credits_given = note->limit;
        expect_a_buffer_for_every_credit(qp->context);
    }
    EXPECT_TRUE(request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_RDMA_WRITE ||
                request->opcode == IBV_WR_RDMA_READ);
    seen.writes += request->opcode == IBV_WR_RDMA_WRITE ? 1 : 0;
    seen.reads += request->opcode == IBV_WR_RDMA_READ && request->sg_list->length > 1 ? 1 : 0;
    EXPECT_NE(request->sg_list->length, 0) << "siw mishandles an empty read";
    return real_ops.post_send(qp, request, refused);
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
    const int count = real_ops.poll_cq(cq, most, completions);
    for (int index = 0; index < count; ++index) {
        const std::lock_guard lock(mutex);
        const ibv_wc& completion = completions[index];
        if (buffers[cq->context].erase(completion.wr_id) != 0 && completion.status == IBV_WC_SUCCESS) {
            ++connections[completion.qp_num].arrivals;
        }
    }
    return count;
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* device,
                 size_t size) {
    const int error = real_query(context, input, device, size);
    device->orig_attr.max_srq_wr = srq_limit != 0 ? srq_limit : device->orig_attr.max_srq_wr;
    return error;
}

void watch(ibv_context* context) {
    const std::lock_guard lock(mutex);
    verbs_context* extended = verbs_get_ctx(context);
    if (real_query == nullptr) {
        real_ops = context->ops;
        real_query = extended->query_device_ex;
    }
    context->ops.post_send = post_send;
    context->ops.post_srq_recv = post_srq_recv;
    context->ops.poll_cq = poll_cq;
    buffers.erase(context);
    extended->query_device_ex = query_device;
}

void begin(uint32_t qp_number, bool accepted) {
    const std::lock_guard lock(mutex);
    connections[qp_number] = {.accepted = accepted};
}

}  // namespace

void reset(int srq_depth) {
    const std::lock_guard lock(mutex);
    seen = {};
    srq_limit = srq_depth;
}

Totals totals() {
    const std::lock_guard lock(mutex);
    return seen;
}

void break_connections() {
    const std::lock_guard lock(mutex);
    for (const auto& [number, connection] : connections) {
        ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};
        if (connection.qp != nullptr) {
            ibv_modify_qp(connection.qp, &broken, IBV_QP_STATE);
        }
    }
}

}  // namespace test::trace

using namespace test::trace;

ibv_context* ibv_open_device(ibv_device* device) {
    ibv_context* context = real(ibv_open_device, "ibv_open_device")(device);
    if (context != nullptr) {
        watch(context);
    }
    return context;
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    const std::lock_guard lock(mutex);
    seen.deepest_srq = std::max(seen.deepest_srq, srq_init_attr->attr.max_wr);
    return real(ibv_create_srq, "ibv_create_srq")(pd, srq_init_attr);
}

int ibv_destroy_qp(ibv_qp* qp) {
    const std::lock_guard lock(mutex);
    connections.erase(qp->qp_num);
    return real(ibv_destroy_qp, "ibv_destroy_qp")(qp);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    begin(conn_param->qp_num, false);
    return real(rdma_connect, "rdma_connect")(id, conn_param);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    begin(conn_param->qp_num, true);
    return real(rdma_accept, "rdma_accept")(id, conn_param);
}
