#include "links/shm/wake.hpp"

#include <sys/eventfd.h>

namespace tl::shm {

void ring_doorbell(const Neighbour& neighbour, uint32_t nap) noexcept {
    // The bell comes first: a sender stopped between the two steps must not leave the others believing that
    // the sleeper is awake. The comparison keeps a late sender from ending a later nap.
    ::eventfd_write(neighbour.doorbell.get(), 1);
    neighbour.segment().nap.compare_exchange_strong(nap, 0);
}

}  // namespace tl::shm
