// A bounded cache of address handles, one for each far port, so that a host's endpoints share one.
//
// A handle must outlive the requests that use it. The one that goes is the least recently used, and the
// cache is larger than the send queue is deep, so that one has no request left.
#pragma once

#include <list>
#include <unordered_map>

#include "srq/neighbours.hpp"

namespace tl::srq {

class AddressHandles {
public:
    static constexpr size_t kCapacity = 1024;

    AddressHandles(const verbs::Port& port, NeighbourBackOff::Clock clock)
        : port_(port), neighbours_(std::move(clock)) {}

    // Null, with errno set, if the device refuses. A request must follow each handle that is returned.
    ibv_ah* find(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept;

private:
    struct Entry {
        verbs::PortAddress far;
        verbs::Ah handle;
    };

    verbs::Ah make(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept;

    const verbs::Port& port_;
    NeighbourBackOff neighbours_;
    std::list<Entry> entries_;  // the most recently used first
    std::unordered_map<verbs::PortAddress, std::list<Entry>::iterator, PortHash> index_;
};

}  // namespace tl::srq
