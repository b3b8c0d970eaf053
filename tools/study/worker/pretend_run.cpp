// A job on pretend nodes. Each of a few processes drives a block of endpoints in turn from one thread, and
// they meet in shared memory, so that nothing but the pattern's messages crosses the fabric.
#include <dlfcn.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "os/descriptor.hpp"
#include "os/process.hpp"
#include "softdev/control.h"
#include "tools/job/route.hpp"
#include "tools/process.hpp"
#include "tools/study/worker/exchange.hpp"
#include "tools/study/worker/gauges.hpp"
#include "tools/study/worker/runs.hpp"

namespace trunkline::tools::study {
namespace {

// A process maps the segment of each endpoint's every neighbour, and may have only 65,530 mappings.
constexpr uint64_t kEndpointsPerProcess = 64;

constexpr auto kStartPause = std::chrono::milliseconds(5);

using Line = std::array<char, 1024>;

void write_line(Line& line, std::string_view text) {
    text.copy(line.data(), line.size() - 1);
}

// Zeroed memory that forked processes share. It lasts as long as they do.
template <typename Item>
std::span<Item> shared_array(size_t count) {
    void* memory =
        ::mmap(nullptr, count * sizeof(Item), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        tl::os::throw_errno("cannot map the job's shared memory");
    }
    return {static_cast<Item*>(memory), count};
}

struct PostedAddress {
    size_t length;
    std::array<std::byte, TL_ADDRESS_MAX> bytes;
};

struct BlockReport {
    Measurement measured;
    Line port;
    Line error;
};

// How many blocks have reached each stage. What a block wrote before it counted itself is then visible.
struct Stages {
    std::atomic<uint64_t> started;
    std::atomic<uint64_t> finished;
    std::atomic<uint64_t> measured;
};

struct Board {
    uint64_t job_key;
    std::span<PostedAddress> addresses;
    std::span<BlockReport> reports;
    Stages& stages;
};

template <typename Call>
Call* softdev_call(const char* name) {
    void* call = ::dlsym(RTLD_DEFAULT, name);
    if (call == nullptr) {
        throw std::runtime_error("pretend nodes need the software adapter: use `trunkline softdev`");
    }
    return reinterpret_cast<Call*>(call);
}

// One process's endpoints.
class Block {
public:
    Block(const Job& job, const Board& board, uint64_t index)
        : job_(job),
          board_(board),
          report_(board.reports[index]),
          pattern_(job.make_pattern()),
          first_(index * kEndpointsPerProcess) {
        for (uint64_t rank = first_; rank < std::min(first_ + kEndpointsPerProcess, job.ranks()); ++rank) {
            exchanges_.emplace_back(job, pattern_, rank);
        }
    }

    void run() {
        const uint64_t memory_before = private_bytes();
        start_endpoints();
        ++board_.stages.started;
        while (board_.stages.started < board_.reports.size()) {
            std::this_thread::sleep_for(kStartPause);
        }
        const tl::os::Instant start = tl::os::now();
        while (!std::ranges::all_of(exchanges_, &Exchange::done)) {
            advance_all();
        }
        report_.measured.traffic_microseconds = microseconds_since(start);
        serve_until_all(board_.stages.finished);
        measure(memory_before);
        serve_until_all(board_.stages.measured);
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

    void advance_all() {
        bool moved = false;
        for (size_t index = 0; index < endpoints_.size(); ++index) {
            moved |= exchanges_[index].advance(endpoints_[index]);
        }
        if (!moved) {
            ::sched_yield();
        }
    }

    void serve_until_all(std::atomic<uint64_t>& stage) {
        ++stage;
        while (stage < board_.reports.size()) {
            advance_all();
        }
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
    std::vector<Exchange> exchanges_;
    std::vector<Endpoint> endpoints_;
};

// The endpoints are never closed: each would wait for answers from others that only this thread can give.
[[noreturn]] void run_block(const Job& job, const Board& board, uint64_t index) {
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

void allow_all_descriptors() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
}

// The blocks die with this process, so a failure needs no other cleanup.
std::vector<pid_t> start_blocks(const Job& job, const Board& board) {
    std::vector<pid_t> blocks;
    for (uint64_t index = 0; index < board.reports.size(); ++index) {
        blocks.push_back(fork_dependent("a process", SIGKILL));
        if (blocks.back() == 0) {
            run_block(job, board, index);
        }
    }
    return blocks;
}

}  // namespace

Outcome run_on_pretend_nodes(const Job& job) {
    const Board board{
        tl::os::random_word(), shared_array<PostedAddress>(job.ranks()),
        shared_array<BlockReport>((job.ranks() + kEndpointsPerProcess - 1) / kEndpointsPerProcess),
        shared_array<Stages>(1).front()};
    allow_all_descriptors();
    const std::vector<pid_t> blocks = start_blocks(job, board);
    Outcome outcome{.host = tl::os::host_name(), .software = true};
    for (size_t ended = 0; ended < blocks.size(); ++ended) {
        int status = 0;
        const auto block = std::ranges::find(blocks, ::wait(&status));
        if (block == blocks.end()) {
            tl::os::throw_errno("cannot wait for the job's processes");
        }
        const BlockReport& report = board.reports[block - blocks.begin()];
        if (WIFSIGNALED(status)) {
            throw std::runtime_error(fmt::format("a process was killed by signal {}", WTERMSIG(status)));
        }
        if (status != 0) {
            throw std::runtime_error(report.error.data());
        }
        outcome.measured.merge(report.measured);
        outcome.port = report.port.data();
    }
    return outcome;
}

}  // namespace trunkline::tools::study
