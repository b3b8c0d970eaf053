// A job on pretend nodes: makes the board, starts a process for each block, and merges their reports.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "os/descriptor.hpp"
#include "os/process.hpp"
#include "tools/process.hpp"
#include "tools/study/worker/block.hpp"
#include "tools/study/worker/runs.hpp"

namespace trunkline::tools::study {
namespace {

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

Sweeps& shared_sweeps(uint64_t blocks) {
    Sweeps& sweeps = shared_array<Sweeps>(1).front();
    pthread_barrierattr_t shared;
    ::pthread_barrierattr_init(&shared);
    ::pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    ::pthread_barrier_init(&sweeps.barrier, &shared, static_cast<unsigned>(blocks));
    ::pthread_barrierattr_destroy(&shared);
    return sweeps;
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

RunOutcome run_on_pretend_nodes(const Job& job) {
    const uint64_t count = (job.ranks() + kEndpointsPerBlock - 1) / kEndpointsPerBlock;
    const Board board{tl::os::random_word(), shared_array<PostedAddress>(job.ranks()),
                      shared_array<BlockReport>(count), shared_sweeps(count)};
    allow_all_descriptors();
    const std::vector<pid_t> blocks = start_blocks(job, board);
    RunOutcome outcome{.host = tl::os::host_name(), .software = true};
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
