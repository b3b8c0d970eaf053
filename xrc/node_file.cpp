#include "xrc/node_file.hpp"

#include <array>

#include "os/local_socket.hpp"

namespace tl::xrc {
namespace {

// Between a founder's bind and its listen, the name can be neither taken nor connected to.
constexpr Duration kRetryPause = std::chrono::milliseconds(1);

}  // namespace

NodeFile::NodeFile(const std::string& name, const os::DescriptorSet& wakers, const Log& log,
                   Duration time_limit)
    : wakers_(wakers) {
    const Instant deadline = os::now() + time_limit;
    int error = ETIMEDOUT;
    while (os::now() < deadline) {
        listener_ = os::listen_local(name);
        if (listener_) {
            found();
            stop_.emplace();
            thread_.emplace("tl-node", [this] {
                while (!stopping_) {
                    on_event();
                    os::sleep_until(os::kNever, {listener_.get(), stop_->descriptor()});
                }
            });
            return;
        }
        const os::Descriptor socket = errno == EADDRINUSE ? os::connect_local(name) : os::Descriptor();
        if (!socket && errno != ECONNREFUSED && errno != EAGAIN) {
            error = errno;
            break;
        }
        if (socket && receive(socket, deadline)) {
            wakers_.add(listener_.get());
            return;
        }
        os::sleep_until(os::now() + kRetryPause, {});
    }
    log.info("cannot share the XRC domain of this host's other ranks (", error_text(error),
             "), so this rank is a node of its own");
    listener_ = {};
    found();
}

NodeFile::~NodeFile() {
    if (thread_) {
        stopping_ = true;
        stop_->signal();
    } else if (listener_) {
        wakers_.remove(listener_.get());
    }
}

void NodeFile::found() {
    file_ = os::make_memory_file("trunkline-xrc-domain", 0);
    node_ = os::random_word();
}

bool NodeFile::receive(const os::Descriptor& socket, Instant deadline) noexcept {
    const auto packet = std::as_writable_bytes(std::span(&node_, 1));
    std::array<os::Descriptor, 2> received;
    ssize_t length = 0;
    while ((length = os::receive_local(socket, packet, received)) < 0 && errno == EAGAIN &&
           os::now() < deadline) {
        os::sleep_until(deadline, {socket.get()});
    }
    auto& [file, listener] = received;
    if (length != sizeof node_ || !file || !listener) {
        return false;
    }
    file_ = std::move(file);
    listener_ = std::move(listener);
    return true;
}

void NodeFile::on_event() noexcept {
    if (!listener_) {
        return;
    }
    const auto packet = std::as_bytes(std::span(&node_, 1));
    while (const os::Descriptor newcomer = os::accept_local(listener_)) {
        os::send_local(newcomer, packet, {file_.get(), listener_.get()});
    }
}

}  // namespace tl::xrc
