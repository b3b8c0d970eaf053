// One rank of a job that a launcher started. The ranks meet over a second endpoint, so that the measured one
// carries nothing but the pattern.
#include <fmt/core.h>
#include <sched.h>

#include "core/base/text.hpp"
#include "os/process.hpp"
#include "tools/job/participant.hpp"
#include "tools/job/route.hpp"
#include "tools/study/worker/exchange.hpp"
#include "tools/study/worker/gauges.hpp"
#include "tools/study/worker/runs.hpp"

namespace trunkline::tools::study {
namespace {

// Merges everyone's measurement up a binary tree and gives all the result, so it is a barrier too.
Measurement merge_all(Participant& member, Measurement own) {
    const uint32_t rank = member.rank();
    const uint32_t first_child = 2 * rank + 1;
    const uint32_t end_child = std::min(first_child + 2, member.job_size());
    for (uint32_t child = first_child; child < end_child; ++child) {
        own.merge(member.hear<Measurement>(child));
    }
    if (rank != 0) {
        member.tell((rank - 1) / 2, own);
        own = member.hear<Measurement>((rank - 1) / 2);
    }
    for (uint32_t child = first_child; child < end_child; ++child) {
        member.tell(child, own);
    }
    return own;
}

// A point under the wrong name would be worse than none.
void check_placement(const Job& job, Participant& member) {
    if (member.job_size() != job.ranks()) {
        throw std::runtime_error(fmt::format("the launcher started a job of {}, but the point has {} ranks",
                                             member.job_size(), job.ranks()));
    }
    const uint32_t rank = member.rank();
    const uint64_t host = tl::fingerprint(tl::os::host_name());
    const bool has_company = rank != 0 && member.hear<uint64_t>(rank - 1) == host;
    if (rank + 1 < member.job_size()) {
        member.tell(rank + 1, host);
    }
    if (has_company != (rank % job.ranks_per_node != 0)) {
        throw std::runtime_error(
            fmt::format("rank {} is on the wrong node: the launcher must place {} "
                        "consecutive ranks on each",
                        rank, job.ranks_per_node));
    }
}

}  // namespace

std::optional<RunOutcome> run_as_launched(const Job& job) {
    Participant member(Endpoint::join({.settings = {{"links", "auto"}, {"stats", ""}}}));
    check_placement(job, member);
    const Pattern pattern = job.make_pattern();
    RoundExchange exchange(job, pattern, member.rank());
    member.barrier();

    const uint64_t memory_before = private_bytes();
    tl::os::Instant start = tl::os::now();
    Endpoint endpoint = Endpoint::join({.settings = job.settings()});
    Measurement own{.start_microseconds = microseconds_since(start)};
    member.barrier();

    start = tl::os::now();
    while (!exchange.done()) {
        if (!exchange.advance(endpoint)) {
            ::sched_yield();
        }
    }
    own.traffic_microseconds = microseconds_since(start);
    own.checked_messages = exchange.checked_messages();
    member.barrier();

    own.merge(counted_by(endpoint));
    own.unpinned_bytes = unpinned_since(memory_before, own.pinned_bytes);
    const Measurement all = merge_all(member, own);
    if (member.rank() != 0) {
        return std::nullopt;
    }
    const std::string port = port_of(endpoint);
    return RunOutcome{all, tl::os::host_name(), port, !port.empty() && is_software_port(port)};
}

}  // namespace trunkline::tools::study
