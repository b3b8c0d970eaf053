// Connections through rdma_cm, which iWARP requires. The queue pairs are the library's own, made on its port.
//
// Destroying an id ends its connection, and must come before destroying its queue pair. Between `request`
// and the event that answers it, the kernel makes that destruction wait.
#pragma once

#include <rdma/rdma_cma.h>

#include "verbs/port.hpp"

namespace tl::verbs {

using CmId = Handle<rdma_cm_id, rdma_destroy_id>;

struct CmEvent {
    rdma_cm_event_type type{};
    int status = 0;
    void* cookie = nullptr;
    CmId incoming;  // of a connection request; destroying it refuses
    uint8_t length = 0;
    std::array<std::byte, UINT8_MAX> data{};

    // What the far side attached. A device may pad it.
    Bytes attached() const noexcept { return std::span(data).first(length); }
};

class CmChannel {
public:
    // Listens at the port's address. Throws Error.
    explicit CmChannel(const Port& port);

    int descriptor() const noexcept { return channel_->fd; }
    uint16_t service() const noexcept { return service_; }

    // Refuses the requests that have not been read, and all later ones.
    void stop_listening() noexcept { listener_ = {}; }

    std::optional<CmEvent> next_event() noexcept;

    // The steps of connecting, each after the event of the one before. Those that return int give 0 or errno.
    CmId resolve_address(const PortAddress& far, uint16_t service, void* cookie) const noexcept;
    static int resolve_route(const CmId& id) noexcept;
    int request(const CmId& id, ibv_qp* qp, const PortAddress& far, Bytes attached) const noexcept;

    int accept(const CmId& id, ibv_qp* qp, const PortAddress& far, void* cookie) const noexcept;
    static void reject(CmId id, Bytes attached) noexcept;

private:
    CmId make_id(void* cookie) const noexcept;
    rdma_conn_param parameters(ibv_qp* qp, const PortAddress& far) const noexcept;

    const Port& port_;
    Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
    CmId listener_;
    uint16_t service_ = 0;
};

}  // namespace tl::verbs
