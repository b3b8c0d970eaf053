// A bounded cache of address handles, one for each far port, so that a host's endpoints share one.
//
// A handle must outlive the requests that use it. The one that goes is the least recently used, and the
// cache is larger than the send queue is deep, so that one has no request left.
//
// On RoCE, making a handle for a host that is down blocks until its neighbour entry fails. Such a port is
// then refused at once for a time, so that it takes only a small share of the endpoint's.
#pragma once

#include <functional>
#include <list>
#include <unordered_map>

#include "verbs/port.hpp"

namespace tl::srq {

class AddressHandles {
public:
    static constexpr size_t kCapacity = 1024;

    using Clock = std::function<Instant()>;

    AddressHandles(const verbs::Port& port, Clock clock) : port_(port), clock_(std::move(clock)) {}

    // Null, with errno set, if the device refuses. A request must follow each handle that is returned.
    ibv_ah* find(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept;

private:
    struct Entry {
        verbs::PortAddress far;
        verbs::Ah handle;
    };
    struct Refusal {
        int error = 0;
        Instant until;
    };
    struct Hash {
        size_t operator()(const verbs::PortAddress& address) const noexcept;
    };

    verbs::Ah make(const verbs::PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept;

    const verbs::Port& port_;
    Clock clock_;
    std::unordered_map<verbs::PortAddress, Refusal, Hash> refusals_;
    std::list<Entry> entries_;  // the most recently used first
    std::unordered_map<verbs::PortAddress, std::list<Entry>::iterator, Hash> index_;
};

}  // namespace tl::srq
