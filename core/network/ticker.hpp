// A carrier's periodic timer, which runs only while something needs it.
#pragma once

#include "core/peers/link.hpp"

namespace tl::network {

class Ticker {
public:
    Ticker(LinkHost& host, Duration period) noexcept : host_(host), period_(period) {}

    bool is_running() const noexcept { return is_running_; }

    void start() noexcept {
        if (!std::exchange(is_running_, true)) {
            next_ = host_.now() + period_;
            host_.wake_at(next_);
        }
    }

    // Calls `tick` if that is due. It returns whether it needs the next one too.
    template <typename Tick>
    void on_timer(Instant now, Tick tick) noexcept {
        if (is_running_ && now >= next_) {
            is_running_ = false;
            if (tick()) {
                start();
            }
        } else if (is_running_) {
            host_.wake_at(next_);
        }
    }

private:
    bool is_running_ = false;
    Instant next_ = os::kNever;
    LinkHost& host_;
    Duration period_;
};

}  // namespace tl::network
