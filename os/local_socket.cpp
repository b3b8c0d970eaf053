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
    std::array<char, CMSG_SPACE(kMostAttached * sizeof(int))> bytes{};
};

struct AbstractName {
    explicit AbstractName(std::string_view name) noexcept {
        const size_t length = std::min(name.size(), sizeof address.sun_path - 1);
        std::memcpy(address.sun_path + 1, name.data(), length);
        size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
    }

    const sockaddr* generic() const noexcept { return reinterpret_cast<const sockaddr*>(&address); }

    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    socklen_t size = 0;
};

Descriptor make_socket(int type) noexcept {
    return make_descriptor([type] { return ::socket(AF_UNIX, type | kSocketFlags, 0); });
}

// Makes a socket and binds or connects it to the abstract name.
template <typename Attach>
Descriptor socket_at(std::string_view name, Attach attach, int type = SOCK_SEQPACKET) noexcept {
    const AbstractName place(name);
    Descriptor socket = make_socket(type);
    if (!socket || attach(socket.get(), place.generic(), place.size) != 0) {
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
    return if_same_user(
        make_descriptor([&] { return ::accept4(listener.get(), nullptr, nullptr, kSocketFlags); }));
}

pid_t process_behind(const Descriptor& socket) noexcept {
    return credentials(socket).pid;
}

bool send_local(const Descriptor& socket, std::span<const std::byte> packet,
                std::initializer_list<int> attached) noexcept {
    if (attached.size() > kMostAttached) {
        errno = EINVAL;
        return false;
    }
    iovec data{.iov_base = const_cast<std::byte*>(packet.data()), .iov_len = packet.size()};
    Control control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (const size_t size = attached.size() * sizeof(int); size != 0) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_SPACE(size);
        cmsghdr* rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(size);
        std::memcpy(CMSG_DATA(rights), attached.begin(), size);
    }
    return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0;
}

ssize_t receive_local(const Descriptor& socket, std::span<std::byte> packet,
                      std::span<Descriptor> attached) noexcept {
    for (Descriptor& each : attached) {
        each = {};
    }
    iovec data{.iov_base = packet.data(), .iov_len = packet.size()};
    Control control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes.data();
    // Not CMSG_SPACE: the kernel would fill its padding with a descriptor that nobody owns.
    message.msg_controllen = CMSG_LEN(std::min(attached.size(), kMostAttached) * sizeof(int));
    const StandardStreamGuard guard;
    const ssize_t length = ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = length < 0 ? nullptr : CMSG_FIRSTHDR(&message);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (size_t index = 0; index < count; ++index) {
            int number = -1;
            std::memcpy(&number, CMSG_DATA(rights) + index * sizeof number, sizeof number);
            attached[index] = off_the_streams(Descriptor(number));
        }
    }
    return length;
}

Descriptor make_datagram_receiver(std::string_view name) noexcept {
    return socket_at(name, ::bind, SOCK_DGRAM);
}

Descriptor make_datagram_sender() noexcept {
    return make_socket(SOCK_DGRAM);
}

int send_byte(const Descriptor& sender, std::string_view name, std::byte byte) noexcept {
    const AbstractName place(name);
    return ::sendto(sender.get(), &byte, 1, MSG_NOSIGNAL, place.generic(), place.size) == 1 ? 0 : errno;
}

size_t receive_bytes(const Descriptor& receiver, ByteBatch& bytes) noexcept {
    std::array<iovec, std::tuple_size_v<ByteBatch>> pieces{};
    std::array<mmsghdr, std::tuple_size_v<ByteBatch>> messages{};
    for (size_t index = 0; index < bytes.size(); ++index) {
        pieces[index] = {.iov_base = &bytes[index], .iov_len = 1};
        messages[index].msg_hdr.msg_iov = &pieces[index];
        messages[index].msg_hdr.msg_iovlen = 1;
    }
    return static_cast<size_t>(
        std::max(::recvmmsg(receiver.get(), messages.data(), messages.size(), 0, nullptr), 0));
}

bool nobody_receives_at(const Descriptor& sender, std::string_view name) noexcept {
    const AbstractName place(name);
    return ::connect(sender.get(), place.generic(), place.size) != 0 && errno == ECONNREFUSED;
}

}  // namespace tl::os
