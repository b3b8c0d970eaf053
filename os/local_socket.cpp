#include "os/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace tl::os {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct alignas(cmsghdr) Control {
    std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

// Makes a socket and binds or connects it to the abstract name.
template <typename Attach>
Descriptor socket_at(std::string_view name, Attach attach) noexcept {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const size_t length = std::min(name.size(), sizeof address.sun_path - 1);
    std::memcpy(address.sun_path + 1, name.data(), length);
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
    Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0));
    if (!socket || attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) {
        return {};
    }
    return socket;
}

ucred credentials(const Descriptor& socket) noexcept {
    ucred other{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = 0};
    socklen_t size = sizeof other;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size);
    return other;
}

Descriptor if_same_user(Descriptor socket) noexcept {
    if (socket && credentials(socket).uid != ::geteuid()) {
        errno = EACCES;
        return {};
    }
    return socket;
}

}  // namespace

Descriptor listen_local(std::string_view name) noexcept {
    Descriptor socket = socket_at(name, ::bind);
    if (socket && ::listen(socket.get(), SOMAXCONN) != 0) {
        return {};
    }
    return socket;
}

Descriptor connect_local(std::string_view name) noexcept {
    return if_same_user(socket_at(name, ::connect));
}

Descriptor accept_local(const Descriptor& listener) noexcept {
    return if_same_user(Descriptor(::accept4(listener.get(), nullptr, nullptr, kSocketFlags)));
}

pid_t process_behind(const Descriptor& socket) noexcept {
    return credentials(socket).pid;
}

bool send_local(const Descriptor& socket, std::span<const std::byte> packet, int attached) noexcept {
    iovec data{.iov_base = const_cast<std::byte*>(packet.data()), .iov_len = packet.size()};
    Control control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (attached >= 0) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = control.bytes.size();
        cmsghdr* rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof attached);
        std::memcpy(CMSG_DATA(rights), &attached, sizeof attached);
    }
    return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0;
}

ssize_t receive_local(const Descriptor& socket, std::span<std::byte> packet, Descriptor& attached) noexcept {
    iovec data{.iov_base = packet.data(), .iov_len = packet.size()};
    Control control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
    const ssize_t length = ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = length < 0 ? nullptr : CMSG_FIRSTHDR(&message);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(rights), sizeof number);
        attached = Descriptor(number);
    }
    return length;
}

}  // namespace tl::os
