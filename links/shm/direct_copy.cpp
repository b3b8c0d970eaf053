#include "links/shm/direct_copy.hpp"

#include <cerrno>

#include "links/shm/presence.hpp"

namespace tl::shm {
namespace {

// Far less than the system takes to come round to a dead process's id again.
constexpr Duration kTrustFor = std::chrono::milliseconds(100);

int confirm_process(Neighbour& neighbour, Instant now) noexcept {
    if (now < neighbour.process_trusted_until) {
        return 0;
    }
    uint64_t incarnation = 0;
    const int error =
        os::read_process(neighbour.process, neighbour.segment().mapped_at + offsetof(Segment, incarnation),
                         std::as_writable_bytes(std::span(&incarnation, 1)));
    if (error == EFAULT || (error == 0 && incarnation != neighbour.peer->address.incarnation)) {
        return ESRCH;
    }
    neighbour.process_trusted_until = now + kTrustFor;
    return error;
}

bool is_welcome(const Neighbour& neighbour) noexcept {
    return !neighbour.segment().closed.load() && neighbour.seat().refusal.load() == Refusal::none;
}

int read_from(Segment& own, const Neighbour& neighbour, const Transfer& transfer) noexcept {
    const int error =
        os::read_process(neighbour.process, transfer.remote_address, {transfer.local, transfer.length});
    // Once it has closed or given this side up, its caller may have put anything there. The store keeps the
    // copy's loads before the next ones, as a fence would; ThreadSanitizer accepts no fence.
    own.writing_to.store(0);
    return is_welcome(neighbour) ? error : ESRCH;
}

int write_to(Segment& own, const Neighbour& neighbour, const Transfer& transfer) noexcept {
    own.write_target.address.store(transfer.remote_address, std::memory_order_relaxed);
    own.write_target.length.store(transfer.length, std::memory_order_relaxed);
    own.writing_thread.store(os::own_thread(), std::memory_order_relaxed);
    // The other side stores `closed` or the refusal, and then loads `writing_to`. All four accesses are
    // sequentially consistent, so either it sees this copy or the copy does not start.
    own.writing_to.store(neighbour.peer->address.incarnation);
    int error = ESRCH;
    if (is_welcome(neighbour)) {
        error = os::write_process(neighbour.process, own.write_target, {transfer.local, transfer.length});
    }
    own.writing_to.store(0, std::memory_order_release);
    return error;
}

}  // namespace

Started copy_directly(LinkHost& host, Segment& own, Neighbour& neighbour, const Transfer& transfer) noexcept {
    const bool reads = transfer.kind == Transfer::Kind::read;
    // A neighbour that could not see whether this thread is stopped could not shut it out.
    const bool writes = transfer.kind == Transfer::Kind::write &&
                        os::see_each_other(host.own_address().process, neighbour.peer->address.process);
    if (neighbour.process == 0 || (!reads && !writes)) {
        return Started::unavailable;
    }
    int error = confirm_process(neighbour, host.now());
    if (error == 0) {
        error = reads ? read_from(own, neighbour, transfer) : write_to(own, neighbour, transfer);
    }
    // EFAULT and ENOMEM concern this copy alone: the kernel cannot pin a device's pages, for one.
    if (error != 0 && error != EFAULT && error != ENOMEM) {
        neighbour.process = 0;
        host.log().info("shm: process_vm_readv and _writev fail for ", neighbour.peer->address, " (",
                        std::strerror(error), "), so large messages are copied through shared memory");
    }
    return error == 0 ? Started::done : Started::unavailable;
}

bool shut_out(const Address& own, const Neighbour& neighbour, Doorbell& doorbell) noexcept {
    if (!neighbour.mapped() || neighbour.segment().writing_to.load() != own.incarnation) {
        return true;
    }
    // If it has gone on to a copy for somebody else, that one fails, and goes in frames.
    neighbour.segment().write_target.length.store(0);
    const Address& writer = neighbour.peer->address;
    bool is_halted = false;
    doorbell.lend_descriptor(
        [&] { is_halted = os::is_halted(writer.process, neighbour.segment().writing_thread.load()); });
    return is_halted || !departure_of(own, writer, true, doorbell).empty();
}

}  // namespace tl::shm
