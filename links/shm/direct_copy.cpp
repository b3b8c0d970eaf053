#include "links/shm/direct_copy.hpp"

#include <cerrno>

#include "os/process_memory.hpp"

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

int read_from(Segment& own, const Neighbour& neighbour, const Transfer& transfer) noexcept {
    const int error =
        os::read_process(neighbour.process, transfer.remote_address, {transfer.local, transfer.length});
    // Once it has closed, its caller may have put anything there. The store keeps the copy's loads before
    // the load of `closed`, as a fence would; ThreadSanitizer accepts no fence.
    own.writing_to.store(0);
    return neighbour.segment().closed.load() ? ESRCH : error;
}

int write_to(Segment& own, const Neighbour& neighbour, const Transfer& transfer) noexcept {
    // The closing side stores `closed` and then loads `writing_to`. All four accesses are sequentially
    // consistent, so either it waits for this copy or the copy does not start.
    own.writing_to.store(neighbour.peer->address.incarnation);
    int error = ESRCH;
    if (!neighbour.segment().closed.load()) {
        error =
            os::write_process(neighbour.process, transfer.remote_address, {transfer.local, transfer.length});
    }
    own.writing_to.store(0, std::memory_order_release);
    return error;
}

}  // namespace

Started copy_directly(LinkHost& host, Segment& own, Neighbour& neighbour, const Transfer& transfer) noexcept {
    const bool reads = transfer.kind == Transfer::Kind::read;
    if (neighbour.process == 0 || (!reads && transfer.kind != Transfer::Kind::write)) {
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

bool is_writing_to(const Segment& own, const Neighbour& neighbour) noexcept {
    return neighbour.attached() && neighbour.segment().writing_to.load() == own.incarnation;
}

}  // namespace tl::shm
