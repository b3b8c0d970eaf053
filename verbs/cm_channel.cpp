#include "verbs/cm_channel.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "os/descriptor.hpp"
#include "os/ip_address.hpp"

namespace tl::verbs {
namespace {

constexpr int kBacklog = 1024;
constexpr int kResolveMilliseconds = 5000;

int outcome(int result) noexcept {
    return result == 0 ? 0 : errno;
}

sockaddr* generic(sockaddr_storage& address) noexcept {
    return reinterpret_cast<sockaddr*>(&address);
}

// The kernel makes the later changes of state itself.
int initialise(const CmId& id, ibv_qp* qp) noexcept {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
    int mask = 0;
    if (rdma_init_qp_attr(id.get(), &attributes, &mask) != 0) {
        return errno;
    }
    return ibv_modify_qp(qp, &attributes, mask);
}

}  // namespace

CmChannel::CmChannel(const Port& port)
    : port_(port),
      channel_(or_throw(decltype(channel_)(rdma_create_event_channel()),
                        "an rdma_cm channel, which iWARP needs (is the module rdma_ucm loaded?)")),
      listener_(or_throw(make_id(nullptr), "an rdma_cm listener")) {
    if (!os::set_nonblocking(descriptor())) {
        os::throw_errno("fcntl");
    }
    sockaddr_storage own = os::socket_address(port.address().gid, 0);
    if (rdma_bind_addr(listener_.get(), generic(own)) != 0 || rdma_listen(listener_.get(), kBacklog) != 0) {
        const int error = errno;
        throw_refusal(concat("an rdma_cm listener at ", os::ip_text(port.address().gid)), error);
    }
    service_ = ntohs(rdma_get_src_port(listener_.get()));
}

CmId CmChannel::make_id(void* cookie) const noexcept {
    rdma_cm_id* made = nullptr;
    if (rdma_create_id(channel_.get(), &made, cookie, RDMA_PS_TCP) != 0) {
        return CmId::failure(errno);
    }
    CmId id(made);
    uint8_t traffic_class = port_.path_settings().traffic_class;
    if (traffic_class != 0 && rdma_set_option(made, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                                              sizeof traffic_class) != 0) {
        return CmId::failure(errno);
    }
    return id;
}

std::optional<CmEvent> CmChannel::next_event() noexcept {
    // librdmacm opens a device when an id first arrives on it.
    const os::StandardStreamGuard guard;
    rdma_cm_event* raw = nullptr;
    if (rdma_get_cm_event(channel_.get(), &raw) != 0) {
        return std::nullopt;
    }
    CmEvent event{.type = raw->event, .status = raw->status, .cookie = raw->id->context};
    if (raw->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        event.incoming = CmId(raw->id);
    }
    if (const rdma_conn_param& far = raw->param.conn; far.private_data != nullptr) {
        event.length = far.private_data_len;
        std::memcpy(event.data.data(), far.private_data, event.length);
    }
    rdma_ack_cm_event(raw);
    return event;
}

CmId CmChannel::resolve_address(const PortAddress& far, uint16_t service, void* cookie) const noexcept {
    const os::StandardStreamGuard guard;
    CmId id = make_id(cookie);
    sockaddr_storage from = os::socket_address(port_.address().gid, 0);
    sockaddr_storage to = os::socket_address(far.gid, service);
    if (id && rdma_resolve_addr(id.get(), generic(from), generic(to), kResolveMilliseconds) != 0) {
        return CmId::failure(errno);
    }
    return id;
}

int CmChannel::resolve_route(const CmId& id) noexcept {
    return outcome(rdma_resolve_route(id.get(), kResolveMilliseconds));
}

rdma_conn_param CmChannel::parameters(ibv_qp* qp, const PortAddress& far) const noexcept {
    return {.responder_resources = port_.address().reads_served,
            .initiator_depth = std::min(port_.capabilities().reads_started, far.reads_served),
            .srq = 1,
            .qp_num = qp->qp_num};
}

int CmChannel::request(const CmId& id, ibv_qp* qp, const PortAddress& far, Bytes attached) const noexcept {
    rdma_conn_param offer = parameters(qp, far);
    offer.private_data = attached.data();
    offer.private_data_len = static_cast<uint8_t>(attached.size());
    const int error = initialise(id, qp);
    return error != 0 ? error : outcome(rdma_connect(id.get(), &offer));
}

int CmChannel::accept(const CmId& id, ibv_qp* qp, const PortAddress& far, void* cookie) const noexcept {
    id->context = cookie;
    rdma_conn_param offer = parameters(qp, far);
    const int error = initialise(id, qp);
    return error != 0 ? error : outcome(rdma_accept(id.get(), &offer));
}

void CmChannel::reject(CmId id, Bytes attached) noexcept {
    rdma_reject(id.get(), attached.data(), static_cast<uint8_t>(attached.size()));
}

}  // namespace tl::verbs
