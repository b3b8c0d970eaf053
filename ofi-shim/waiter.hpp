// What completion queues and counters share: driving the endpoints that are bound to one, and sleeping until
// there is news. Its descriptor is an epoll set of those endpoints' descriptors and a bell. The bell is for
// news that another thread's poll has taken off an endpoint. Every call needs the domain's lock.
#pragma once

#include <rdma/fi_eq.h>

#include <memory>
#include <vector>

#include "ofi-shim/descriptors.hpp"
#include "ofi-shim/domain.hpp"
#include "ofi-shim/idling.hpp"

namespace tl::ofi {

struct Endpoint;

class Waiter {
public:
    explicit Waiter(Domain& domain) : domain_(domain) {}

    void add(Endpoint& endpoint);
    void remove(Endpoint& endpoint);
    bool is_bound() const { return !endpoints_.empty(); }

    // May let go of the lock.
    void progress();

    void notify() {
        idling_.reset();
        if (is_armed_) {
            ring();
        }
    }

    // False if the caller must poll instead of sleeping.
    bool arm();

    // Makes progress until `is_done`, and returns false if the time was up first.
    template <typename Condition>
    bool wait(int milliseconds, Condition is_done) {
        const Timeout timeout(milliseconds);
        for (unsigned polls = 0;; ++polls) {
            progress();
            if (is_done()) {
                return true;
            }
            if (timeout.has_passed()) {
                return false;
            }
            if (polls >= kPollsBeforeSleep) {
                sleep(timeout);
            }
        }
    }

    int control(int command, void* argument);

private:
    static constexpr unsigned kPollsBeforeSleep = 256;

    struct Descriptors {
        Descriptors();

        Descriptor set;
        Bell bell;
    };

    Descriptors& descriptors();
    void set_armed(bool is_armed);
    void ring();
    void sleep(const Timeout& timeout);
    void say_blocked();

    Domain& domain_;
    std::vector<Endpoint*> endpoints_;
    // Made when first needed: most callers never sleep.
    std::unique_ptr<Descriptors> descriptors_;
    Idling idling_;
    unsigned sleepers_ = 0;
    bool is_armed_ = false;
    bool has_rung_ = false;
    bool is_exported_ = false;
};

template <typename Waitable>
int control_waitable(fid_t handle, int command, void* argument) {
    Waitable& object = as<Waitable>(handle);
    const std::lock_guard lock(object.domain);
    return object.waiter.control(command, argument);
}

template <typename Waitable>
int close_waitable(fid_t handle) {
    Waitable& object = as<Waitable>(handle);
    if (object.waiter.is_bound()) {
        return -FI_EBUSY;
    }
    delete &object;
    return 0;
}

// fi_close and fi_control for a domain's object that has a `waiter`.
template <typename Waitable>
constexpr fi_ops waitable_table() {
    return object_table(close_waitable<Waitable>, guarded<control_waitable<Waitable>>);
}

inline bool is_offered(fi_wait_obj kind) {
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD || kind == FI_WAIT_YIELD;
}

// Answers fi_control for anything that can be waited on.
template <typename Getter>
int describe_wait_object(int command, void* argument, Getter descriptor) {
    if (command == FI_GETWAIT) {
        *static_cast<int*>(argument) = descriptor();
        return 0;
    }
    if (command == FI_GETWAITOBJ) {
        *static_cast<fi_wait_obj*>(argument) = FI_WAIT_FD;
        return 0;
    }
    return -FI_ENOSYS;
}

}  // namespace tl::ofi
