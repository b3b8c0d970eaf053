#include "tools/study/worker/block.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "softdev/control.h"
#include "tools/job/route.hpp"
#include "tools/study/worker/exchange.hpp"
#include "tools/study/worker/gauges.hpp"

namespace trunkline::tools::study {
namespace {

// Enough for a handshake that the last message began.
constexpr int kClosingSweeps = 8;

void write_line(BlockReport::Line& line, std::string_view text) {
    text.copy(line.data(), line.size() - 1);
}

template <typename Call>
Call* softdev_call(const char* name) {
    void* call = ::dlsym(RTLD_DEFAULT, name);
    if (call == nullptr) {
        throw std::runtime_error("pretend nodes need the software adapter: use `trunkline softdev`");
    }
    return reinterpret_cast<Call*>(call);
}

class Block {
public:
    Block(const Job& job, const Board& board, uint64_t index)
        : job_(job),
          board_(board),
          report_(board.reports[index]),
          pattern_(job.make_pattern()),
          first_(index * kEndpointsPerBlock) {
        for (uint64_t rank = first_; rank < std::min(first_ + kEndpointsPerBlock, job.ranks()); ++rank) {
            exchanges_.emplace_back(job, pattern_, rank);
        }
    }

    void run() {
        const uint64_t memory_before = private_bytes();
        start_endpoints();
        wait_for_all();
        const tl::os::Instant start = tl::os::now();
        while (!sweep()) {
        }
        report_.measured.traffic_microseconds = microseconds_since(start);
        for (int count = 0; count < kClosingSweeps; ++count) {
            sweep();
        }
        measure(memory_before);
        wait_for_all();
    }

private:
    void start_endpoints() {
        trunkline::Options options{job_.settings(), false, board_.job_key, [this](Rank rank) {
                                       const PostedAddress& posted = board_.addresses[number(rank)];
                                       return Address(posted.bytes.data(),
                                                      posted.bytes.data() + posted.length);
                                   }};
        // Every endpoint is polled in turn. Thousands of service threads would only fight over the cores.
        options.settings.emplace("service_delay", "0");
        const auto set_host = softdev_call<decltype(softdev_set_host)>("softdev_set_host");
        for (uint64_t rank = first_; rank < first_ + exchanges_.size(); ++rank) {
            set_host(fmt::format("node{}", rank / job_.ranks_per_node).c_str());
            const tl::os::Instant start = tl::os::now();
            endpoints_.push_back(Endpoint::create(Rank(rank), job_.ranks(), options));
            report_.measured.merge({.start_microseconds = microseconds_since(start)});
            PostedAddress& posted = board_.addresses[rank];
            posted.length = tl_own_address(endpoints_.back().handle(), posted.bytes.data());
        }
    }

    void wait_for_all() const { ::pthread_barrier_wait(&board_.sweeps.barrier); }

    // Timers run by the clock, so an incast's root would be thousands of times too slow for them if it polled
    // no more often than the others.
    int polls_for(size_t index) const noexcept {
        const uint32_t steps = pattern_.steps(static_cast<uint32_t>(first_ + index));
        return static_cast<int>(std::max(1U, steps / std::max(1U, pattern_.steps(job_.ranks() - 1))));
    }

    // Returns whether the whole job is done.
    bool sweep() {
        for (size_t index = 0; index < endpoints_.size(); ++index) {
            exchanges_[index].advance(endpoints_[index], polls_for(index));
        }
        ++sweeps_;
        std::atomic<uint64_t>& last_unfinished = board_.sweeps.last_unfinished[sweeps_ % 2];
        if (!std::ranges::all_of(exchanges_, &RoundExchange::done)) {
            last_unfinished = sweeps_;
        }
        wait_for_all();
        return last_unfinished != sweeps_;
    }

    void measure(uint64_t memory_before) {
        uint64_t send_qps = 0;
        uint64_t pinned = 0;
        uint64_t registered = 0;
        for (size_t index = 0; index < endpoints_.size(); ++index) {
            Measurement own = counted_by(endpoints_[index]);
            own.checked_messages = exchanges_[index].checked_messages();
            report_.measured.merge(own);
            send_qps += own.send_qps;
            pinned += own.pinned_bytes;
            registered += own.registered_bytes;
        }
        report_.measured.unpinned_bytes = unpinned_since(memory_before, pinned) / endpoints_.size();
        write_line(report_.port, port_of(endpoints_.front()));
        audit(send_qps, pinned + registered);
    }

    // The budgets are judged by the library's counters, so the adapter's own count must bear those out.
    static void audit(uint64_t send_qps, uint64_t registered) {
        softdev_census census{};
        softdev_call<decltype(softdev_process_census)>("softdev_process_census")(&census);
        const uint64_t seen_qps = census.live[SOFTDEV_RC_QPS] + census.live[SOFTDEV_XRC_SEND_QPS];
        const uint64_t seen_bytes = census.live[SOFTDEV_REGISTERED_BYTES];
        if (seen_qps > send_qps || seen_bytes > registered) {
            throw std::runtime_error(
                fmt::format("the adapter holds {} queue pairs and {} registered bytes, but the counters "
                            "admit to {} and {}",
                            seen_qps, seen_bytes, send_qps, registered));
        }
    }

    const Job& job_;
    const Board& board_;
    BlockReport& report_;
    Pattern pattern_;
    uint64_t first_;
    uint64_t sweeps_ = 0;
    std::vector<RoundExchange> exchanges_;
    std::vector<Endpoint> endpoints_;
};

}  // namespace

// The endpoints are never closed: each would wait for answers from others that only this thread can give.
void run_block(const Job& job, const Board& board, uint64_t index) {
    std::optional<Block> block;
    try {
        softdev_call<decltype(softdev_attach)>("softdev_attach")();
        block.emplace(job, board, index).run();
    } catch (const std::exception& error) {
        write_line(board.reports[index].error, error.what());
        ::_exit(EXIT_FAILURE);
    }
    ::_exit(EXIT_SUCCESS);
}

}  // namespace trunkline::tools::study
