// The file whose inode names a node's XRC domain, and its passing from one endpoint to the next.
//
// The first endpoint of a job on an adapter makes a memory file and listens on an abstract socket. Each later
// one is given the file and the listening socket itself, so the name stays bound, and any of them can answer,
// for as long as one lives. An endpoint that gets no answer makes a node of its own.
#pragma once

#include <atomic>

#include "os/thread.hpp"
#include "srq/adapter.hpp"

namespace tl::xrc {

class NodeFile final : public srq::Fixture {
public:
    // `name` tells the job, the host and the adapter. Throws std::system_error.
    NodeFile(const std::string& name, const os::DescriptorSet& wakers, const Log& log,
             Duration time_limit = kTimeLimit);
    ~NodeFile() override;

    int descriptor() const noexcept { return file_.get(); }

    // Random, and the same for all that share the file.
    uint64_t node() const noexcept { return node_; }

    void on_event() noexcept override;

private:
    // Only neighbours that are all stopped take this long.
    static constexpr Duration kTimeLimit = std::chrono::seconds(3);

    void found();
    bool receive(const os::Descriptor& socket, Instant deadline) noexcept;

    const os::DescriptorSet& wakers_;
    uint64_t node_ = 0;
    os::Descriptor file_;
    os::Descriptor listener_;

    // The founder answers from a thread, since its endpoint may not be running yet, or be its caller's next.
    std::atomic<bool> stopping_ = false;
    std::optional<os::Event> stop_;
    std::optional<os::Thread> thread_;
};

}  // namespace tl::xrc
