#include "verbs/objects.hpp"

#include <fcntl.h>

#include <system_error>

#include "core/base/text.hpp"
#include "os/descriptor.hpp"
#include "verbs/memory_limits.hpp"

namespace tl::verbs {

int close_xrc_domain(ibv_xrcd* domain) noexcept {
    return ibv_close_xrcd(domain);
}

int free_thread_domain(ibv_td* domain) noexcept {
    return ibv_dealloc_td(domain);
}

Context open_device(ibv_device* device) noexcept {
    Context context(ibv_open_device(device));
    if (context && !os::set_nonblocking(context->async_fd)) {
        return Context::failure(errno);
    }
    return context;
}

Channel make_channel(ibv_context* context) noexcept {
    Channel channel(ibv_create_comp_channel(context));
    if (channel && !os::set_nonblocking(channel->fd)) {
        return Channel::failure(errno);
    }
    return channel;
}

ThreadDomain make_thread_domain(ibv_context* context) noexcept {
    ibv_td_init_attr attributes{};
    return ThreadDomain(ibv_alloc_td(context, &attributes));
}

Pd make_parent_domain(ibv_pd* pd, ibv_td* threads) noexcept {
    ibv_parent_domain_init_attr attributes{.pd = pd, .td = threads};
    return Pd(ibv_alloc_parent_domain(pd->context, &attributes));
}

Cq make_cq(ibv_context* context, uint32_t depth, ibv_comp_channel* channel) noexcept {
    return Cq(ibv_create_cq(context, static_cast<int>(depth), nullptr, channel, 0));
}

XrcDomain open_xrc_domain(ibv_context* context, int file) noexcept {
    ibv_xrcd_init_attr attributes{};
    attributes.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    attributes.fd = file;
    attributes.oflags = O_CREAT;
    return XrcDomain(ibv_open_xrcd(context, &attributes));
}

Srq make_srq(ibv_pd* pd, uint32_t depth) noexcept {
    ibv_srq_init_attr attributes{};
    attributes.attr.max_wr = depth;
    attributes.attr.max_sge = 1;
    return Srq(ibv_create_srq(pd, &attributes));
}

Srq make_xrc_srq(ibv_pd* pd, ibv_xrcd* domain, ibv_cq* cq, uint32_t depth) noexcept {
    ibv_srq_init_attr_ex attributes{};
    attributes.attr.max_wr = depth;
    attributes.attr.max_sge = 1;
    attributes.comp_mask =
        IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    attributes.srq_type = IBV_SRQT_XRC;
    attributes.pd = pd;
    attributes.xrcd = domain;
    attributes.cq = cq;
    return Srq(ibv_create_srq_ex(pd->context, &attributes));
}

std::optional<uint32_t> xrc_srq_number(ibv_srq* srq) noexcept {
    uint32_t number = 0;
    return ibv_get_srq_num(srq, &number) == 0 ? std::optional(number) : std::nullopt;
}

Mr register_memory(ibv_pd* pd, const void* address, size_t length, unsigned access) noexcept {
    return register_memory(pd, address, length, access, reinterpret_cast<uintptr_t>(address));
}

Mr register_memory(ibv_pd* pd, const void* address, size_t length, unsigned access,
                   uint64_t remote_address) noexcept {
    return Mr(ibv_reg_mr_iova2(pd, const_cast<void*>(address), length, remote_address, access));
}

unsigned drain_channel(ibv_comp_channel* channel) noexcept {
    unsigned events = 0;
    ibv_cq* cq = nullptr;
    void* cookie = nullptr;
    while (ibv_get_cq_event(channel, &cq, &cookie) == 0) {
        ibv_ack_cq_events(cq, 1);
        ++events;
    }
    return events;
}

std::optional<AsyncEvent> next_event(ibv_context* context) noexcept {
    ibv_async_event raw{};
    if (ibv_get_async_event(context, &raw) != 0) {
        return std::nullopt;
    }
    AsyncEvent event{.type = raw.event_type};
    switch (raw.event_type) {
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_COMM_EST:
        case IBV_EVENT_SQ_DRAINED:
        case IBV_EVENT_PATH_MIG:
        case IBV_EVENT_PATH_MIG_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED:
            event.cookie = raw.element.qp->qp_context;
            break;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_GID_CHANGE:
        case IBV_EVENT_SM_CHANGE:
        case IBV_EVENT_CLIENT_REREGISTER:
            event.port = static_cast<uint8_t>(raw.element.port_num);
            break;
        default:
            break;
    }
    ibv_ack_async_event(&raw);
    return event;
}

void throw_refusal(std::string_view what, int error) {
    std::string message = concat("cannot create ", what, ": ", error_text(error));
    if (error != ENOMEM) {
        throw Error(Status::device, message);
    }
    if (const auto limit = memlock_limit()) {
        message += concat("; the memlock limit is ", size_text(*limit), ": ", kMemlockRemedy);
    }
    throw Error(Status::no_resource, message);
}

}  // namespace tl::verbs
