// The TCP sockets of the test's own process, as the kernel sees them.
#pragma once

#include <netinet/in.h>

#include <filesystem>

#include "core/peers/address.hpp"
#include "tests/support/job.hpp"

namespace test {

inline int socket_option(int descriptor, int name) {
    int value = 0;
    socklen_t length = sizeof value;
    return ::getsockopt(descriptor, SOL_SOCKET, name, &value, &length) == 0 ? value : -1;
}

inline std::vector<int> own_tcp_sockets(bool listening) {
    std::vector<int> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        const int descriptor = std::stoi(entry.path().filename());
        if (socket_option(descriptor, SO_PROTOCOL) == IPPROTO_TCP &&
            socket_option(descriptor, SO_ACCEPTCONN) == (listening ? 1 : 0)) {
            found.push_back(descriptor);
        }
    }
    return found;
}

inline tl::AddressHead address_head(Member& member) {
    return tl::head_of(member->address()).value();
}

}  // namespace test
