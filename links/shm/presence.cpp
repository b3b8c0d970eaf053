#include "links/shm/presence.hpp"

#include <sys/stat.h>

namespace tl::shm {
namespace {

uint32_t namespace_of(const Address& address) noexcept {
    return address.local.as<LocalDetails>().network_namespace;
}

}  // namespace

LocalDetails own_details(const os::Descriptor& segment_file) noexcept {
    struct stat space {};
    const bool known = ::stat("/proc/thread-self/ns/net", &space) == 0;
    return {.network_namespace = known ? static_cast<uint32_t>(space.st_ino) : 0,
            .segment_file = static_cast<uint32_t>(segment_file.get())};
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

std::string_view departure_of(const Address& own, const Address& other, bool has_met,
                              Doorbell& doorbell) noexcept {
    // A child that it forked keeps its bell, so the process is asked after as well.
    if (os::life_of(other.process, own.process) == os::Life::dead) {
        return "has died";
    }
    const bool sees_bell = has_met || (namespace_of(own) != 0 && namespace_of(other) != 0);
    return sees_bell && doorbell.is_gone(other.incarnation) ? kHasVanished : "";
}

}  // namespace tl::shm
