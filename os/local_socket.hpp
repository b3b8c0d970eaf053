// Passing descriptors between one user's processes on a host, over abstract sockets, which leave no file.
// Anybody can bind or connect to an abstract name, so both sides refuse a socket of another user.
// Nothing here blocks or raises SIGPIPE.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>

#include "os/descriptor.hpp"

namespace tl::os {

// Each returns an empty descriptor and sets errno on failure: EADDRINUSE if the name is taken,
// ECONNREFUSED if nobody listens, EAGAIN if nobody waits or the listener's queue is full, and EACCES if the
// other side is another user. Connecting succeeds while the listener is stopped.
Descriptor listen_local(std::string_view name) noexcept;
Descriptor connect_local(std::string_view name) noexcept;
Descriptor accept_local(const Descriptor& listener) noexcept;

// The other side's process id as this PID namespace sees it, or 0 if it cannot.
pid_t process_behind(const Descriptor& socket) noexcept;

inline constexpr size_t kMostAttached = 4;

// Sends one packet with all of `attached`, or nothing. More than kMostAttached is EINVAL.
bool send_local(const Descriptor& socket, std::span<const std::byte> packet,
                std::initializer_list<int> attached = {}) noexcept;

// Returns the packet's length, 0 once the other side has closed, or -1 with errno (EAGAIN: nothing yet).
// The packet's descriptors fill `attached` in order, and the rest of it is left empty. The kernel drops those
// for which `attached`, or this process, has no room.
ssize_t receive_local(const Descriptor& socket, std::span<std::byte> packet,
                      std::span<Descriptor> attached) noexcept;

// ---- Datagrams of one byte, to wake a process. Any user can send them, so they prove nothing.

Descriptor make_datagram_receiver(std::string_view name) noexcept;
Descriptor make_datagram_sender() noexcept;

// Returns 0 or an errno. EAGAIN means that the receiver's queue is full, or that too many of this sender's
// datagrams are still unread, wherever they are.
int send_byte(const Descriptor& sender, std::string_view name, std::byte byte) noexcept;

using ByteBatch = std::array<std::byte, 16>;
size_t receive_bytes(const Descriptor& receiver, ByteBatch& bytes) noexcept;

// Disturbs nobody. It connects `sender`, which can still send to any name.
bool nobody_receives_at(const Descriptor& sender, std::string_view name) noexcept;

}  // namespace tl::os
