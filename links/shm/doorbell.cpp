#include "links/shm/doorbell.hpp"

#include <cerrno>
#include <cinttypes>
#include <cstdio>

#include "os/local_socket.hpp"

namespace tl::shm {
namespace {

SocketName bell_of(uint64_t incarnation) noexcept {
    return {"bell", incarnation};
}

}  // namespace

SocketName::SocketName(const char* purpose, uint64_t incarnation) noexcept {
    std::snprintf(letters_.data(), letters_.size(), "trunkline-%s-%" PRIx64, purpose, incarnation);
}

Doorbell::Doorbell(uint64_t incarnation)
    : bell_(os::made_or_throw(os::make_datagram_receiver(bell_of(incarnation).text()), "an abstract socket")),
      sender_(os::made_or_throw(os::make_datagram_sender(), "a local socket")) {}

[[gnu::noinline]] void Doorbell::end_nap(Segment& segment) noexcept {
    // The bell comes first: a sender stopped between the two steps must not leave the others believing that
    // the sleeper is awake. The comparison keeps a late sender from ending a later nap.
    uint32_t nap = segment.nap.load();
    if (nap != 0 && send(segment.incarnation, Reason::wake)) {
        segment.nap.compare_exchange_strong(nap, 0);
    }
}

// False if a later try might do better. A bell whose queue is full is ringing already.
bool Doorbell::send(uint64_t incarnation, Reason reason) noexcept {
    const SocketName name = bell_of(incarnation);
    int error = os::send_byte(sender_, name.text(), static_cast<std::byte>(reason));
    // What stopped neighbours have not read counts against the socket that sent it, but not against a new
    // one.
    if (error == EAGAIN || !sender_) {
        renew_sender();
        error = os::send_byte(sender_ ? sender_ : bell_, name.text(), static_cast<std::byte>(reason));
    }
    return error == 0 || error == ECONNREFUSED || (error == EAGAIN && sender_);
}

void Doorbell::renew_sender() noexcept {
    sender_ = {};
    sender_ = os::make_datagram_sender();
}

Doorbell::Heard Doorbell::clear() noexcept {
    os::ByteBatch reasons{};
    const size_t count = os::receive_bytes(bell_, reasons);
    // With several in it the queue may have been full, and a notice turned away.
    if (count > 1 || reasons.front() == static_cast<std::byte>(Reason::notice)) {
        return Heard::notice;
    }
    return count == 0 ? Heard::nothing : Heard::ring;
}

bool Doorbell::is_gone(uint64_t incarnation) noexcept {
    if (!sender_) {
        renew_sender();
    }
    return os::nobody_receives_at(sender_, bell_of(incarnation).text());
}

}  // namespace tl::shm
