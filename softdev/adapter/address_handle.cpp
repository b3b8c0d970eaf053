#include "softdev/adapter/address_handle.hpp"

#include <thread>

namespace softdev {

bool finds_neighbour(Context& home, Lock& lock, const ibv_ah_attr& address, const char* call) {
    if (!home.settings.roce || !home.has_port(address.port_num)) {
        return true;
    }
    const Port port = home.port(address.port_num);
    // Linux answers for the host's own addresses without asking anybody.
    if (port.objection_to(address) != nullptr ||
        port.route_to(address).port_id / kPortsPerHost == home.device.host ||
        !home.faults.chance(home.settings.no_neighbour)) {
        return true;
    }
    const std::chrono::milliseconds wait(home.settings.neighbour_ms);
    lock.unlock();
    std::this_thread::sleep_for(wait);
    lock.lock();
    home.refuse(ETIMEDOUT, call, "no_neighbour picked it");
    return false;
}

std::shared_ptr<Path> make_path(Context& home, const ibv_ah_attr& address) {
    const Port port = home.port(address.port_num);
    const bool is_global = address.is_global != 0;
    const ibv_grh header = is_global ? port.header_for(address) : ibv_grh{};
    home.process.census.note_path(SOFTDEV_AHS, 0, address);
    return std::make_shared<Path>(
        Path{port.route_to(address), header, address.port_num, address.sl, is_global, false});
}

Ah::Ah(Context& owner, Pd& domain, const ibv_ah_attr& address)
    : Object(owner, SOFTDEV_AHS),
      ibv_ah{&owner.context, &domain, 0},
      protection(&domain),
      path(make_path(owner, address)) {}

}  // namespace softdev

using namespace softdev;

ibv_ah* own::ibv_create_ah(ibv_pd* pd, ibv_ah_attr* address) {
    constexpr const char* kCall = "ibv_create_ah";
    Lock lock;
    Context& home = context_of(pd->context);
    if (!home.may_create(kCall)) {
        return nullptr;
    }
    if (!home.has_port(address->port_num)) {
        return home.refuse_creation(EINVAL, kCall, "no such port");
    }
    if (const char* objection = home.port(address->port_num).objection_to(*address)) {
        return home.refuse_creation(EINVAL, kCall, objection);
    }
    if (!finds_neighbour(home, lock, *address, kCall)) {
        return nullptr;
    }
    return home.create<Ah>(*static_cast<Pd*>(pd), *address);
}

int own::ibv_destroy_ah(ibv_ah* ah) {
    return context_of(ah->context).destroy(*static_cast<Ah*>(ah), "ibv_destroy_ah");
}

int own::ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* header,
                             ibv_ah_attr* address) {
    const Context& home = context_of(context);
    *address = {};
    address->dlid = wc->slid;
    address->sl = wc->sl;
    address->src_path_bits = wc->dlid_path_bits;
    address->port_num = port;
    address->is_global = (wc->wc_flags & IBV_WC_GRH) != 0;
    if (address->is_global &&
        !(home.has_port(port) && reverse_route(home.port(port), *header, address->grh))) {
        home.refuse(EINVAL, "ibv_init_ah_from_wc", "the header is not addressed to that port");
        return -1;
    }
    return 0;
}

ibv_ah* own::ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* header, uint8_t port) {
    ibv_ah_attr address{};
    return own::ibv_init_ah_from_wc(pd->context, port, wc, header, &address) == 0
               ? own::ibv_create_ah(pd, &address)
               : nullptr;
}
