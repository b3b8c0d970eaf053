#include "links/shm/presence.hpp"

#include <sys/stat.h>

#include "os/local_socket.hpp"

namespace tl::shm {
namespace {

uint64_t namespace_of(const Address& address) noexcept {
    return address.local.as<LocalDetails>().network_namespace;
}

// Trying to take the name disturbs nobody, and needs no process id, so it works between containers.
bool name_is_free(const Address& address) noexcept {
    try {
        return static_cast<bool>(os::listen_local(socket_name(address)));
    } catch (const std::bad_alloc&) {
        return false;
    }
}

}  // namespace

LocalDetails own_details() noexcept {
    struct stat space {};
    return {.network_namespace = ::stat("/proc/thread-self/ns/net", &space) == 0 ? space.st_ino : 0};
}

std::string socket_name(const Address& address) {
    return concat("trunkline-shm-", hex_text(address.incarnation));
}

std::string_view obstacle_between(const Address& own, const Address& other) noexcept {
    if (other.host != own.host) {
        return "it is on another host";
    }
    if (!other.links.has(LinkKind::shm)) {
        return "it does not offer shm";
    }
    if (namespace_of(own) != 0 && namespace_of(other) != 0 && namespace_of(own) != namespace_of(other)) {
        return "it is in another network namespace, so shared memory cannot be passed to it";
    }
    return {};
}

std::string_view departure_of(const Address& own, const Peer& peer) noexcept {
    const Neighbour* neighbour = neighbour_of(peer);
    const bool attached = neighbour != nullptr && neighbour->attached();
    if (attached && neighbour->segment().closed.load()) {
        return "has closed its endpoint";
    }
    // A child that it forked keeps the name taken, so the process is asked after as well.
    if (os::life_of(peer.address.process) == os::Life::dead) {
        return "has died";
    }
    const bool sees_name = attached || (namespace_of(own) != 0 && namespace_of(peer.address) != 0);
    return sees_name && name_is_free(peer.address) ? "has died or closed its endpoint" : "";
}

}  // namespace tl::shm
