// Events that a program waits for through a descriptor, which is readable exactly while some are queued.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "softdev/adapter/process.hpp"

namespace softdev {

template <typename Event>
class EventQueue {
public:
    EventQueue() : descriptor_(eventfd(0, EFD_CLOEXEC)) {}
    ~EventQueue() { close(descriptor_); }
    EventQueue(const EventQueue&) = delete;
    EventQueue& operator=(const EventQueue&) = delete;

    // Negative if the process is out of descriptors.
    int descriptor() const { return descriptor_; }

    void push(Event event) {
        events_.push(event);
        eventfd_write(descriptor_, 1);
    }

    // Waits without the lock, unless the program has made the descriptor non-blocking.
    std::optional<Event> pop(Lock& lock) {
        while (events_.empty()) {
            if ((fcntl(descriptor_, F_GETFL) & O_NONBLOCK) != 0) {
                errno = EAGAIN;
                return std::nullopt;
            }
            this_process().engine.before_sleep();
            pollfd readable{descriptor_, POLLIN, 0};
            lock.unlock();
            poll(&readable, 1, -1);
            lock.lock();
        }
        const Event event = events_.pop();
        clear_if_empty();
        return event;
    }

    template <typename Predicate>
    void remove_if(Predicate unwanted) {
        if (events_.remove_if(unwanted) != 0) {
            clear_if_empty();
        }
    }

private:
    void clear_if_empty() {
        if (events_.empty()) {
            eventfd_t count = 0;
            eventfd_read(descriptor_, &count);
        }
    }

    int descriptor_;
    Fifo<Event> events_;
};

}  // namespace softdev
