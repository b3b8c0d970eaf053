// One rank of a job that a launcher started. The ranks meet over a second endpoint, so that the measured one
// carries nothing but the pattern.
#include <fmt/core.h>
#include <sched.h>

#include "core/text.hpp"
#include "os/process.hpp"
#include "tools/study/worker/exchange.hpp"
#include "tools/study/worker/gauges.hpp"
#include "tools/study/worker/runs.hpp"

namespace trunkline::tools::study {
namespace {

// The ranks as a binary tree under rank 0.
class Tree {
public:
    Tree() : endpoint_(Endpoint::join({.settings = {{"links", "auto"}, {"stats", ""}}})) {}

    uint32_t rank() const noexcept { return number(endpoint_.rank()); }
    uint32_t size() const noexcept { return endpoint_.job_size(); }

    // Merges everyone's measurement and gives all the result, so it is a barrier too.
    Measurement merge(Measurement own) {
        const uint32_t first_child = 2 * rank() + 1;
        const uint32_t end_child = std::min(first_child + 2, size());
        for (uint32_t child = first_child; child < end_child; ++child) {
            own.merge(receive<Measurement>(child));
        }
        if (rank() != 0) {
            send((rank() - 1) / 2, own);
            own = receive<Measurement>((rank() - 1) / 2);
        }
        for (uint32_t child = first_child; child < end_child; ++child) {
            send(child, own);
        }
        return own;
    }

    template <typename Value>
    void send(uint32_t to, const Value& value) {
        finish(endpoint_.send({Rank{to}}, std::as_bytes(std::span(&value, 1)), Wrid{}));
    }

    template <typename Value>
    Value receive(uint32_t from) {
        Value value{};
        finish(endpoint_.recv({Rank{from}}, std::as_writable_bytes(std::span(&value, 1)), Wrid{}));
        return value;
    }

private:
    void finish(Status status) {
        Completion completion{.status = status};
        while (!failed(status) && endpoint_.wait({&completion, 1}) == 0) {
        }
        if (failed(completion.status)) {
            throw Error(completion.status, endpoint_.last_error());
        }
    }

    Endpoint endpoint_;
};

// A point under the wrong name would be worse than none.
void check_placement(const Job& job, Tree& tree) {
    if (tree.size() != job.ranks()) {
        throw std::runtime_error(fmt::format("the launcher started a job of {}, but the point has {} ranks",
                                             tree.size(), job.ranks()));
    }
    const uint32_t rank = tree.rank();
    const uint64_t host = tl::fingerprint(tl::os::host_name());
    const bool has_company = rank != 0 && tree.receive<uint64_t>(rank - 1) == host;
    if (rank + 1 < tree.size()) {
        tree.send(rank + 1, host);
    }
    if (has_company != (rank % job.ranks_per_node != 0)) {
        throw std::runtime_error(
            fmt::format("rank {} is on the wrong node: the launcher must place {} "
                        "consecutive ranks on each",
                        rank, job.ranks_per_node));
    }
}

}  // namespace

std::optional<Outcome> run_as_launched(const Job& job) {
    Tree tree;
    check_placement(job, tree);
    const Pattern pattern = job.make_pattern();
    Exchange exchange(job, pattern, tree.rank());
    tree.merge({});

    const uint64_t memory_before = private_bytes();
    tl::os::Instant start = tl::os::now();
    Endpoint endpoint = Endpoint::join({.settings = job.settings()});
    Measurement own{.start_microseconds = microseconds_since(start)};
    tree.merge({});

    start = tl::os::now();
    while (!exchange.done()) {
        if (!exchange.advance(endpoint)) {
            ::sched_yield();
        }
    }
    own.traffic_microseconds = microseconds_since(start);
    own.checked_messages = exchange.checked_messages();
    tree.merge({});

    own.merge(counted_by(endpoint));
    own.unpinned_bytes = unpinned_since(memory_before, own.pinned_bytes);
    const Measurement all = tree.merge(own);
    if (tree.rank() != 0) {
        return std::nullopt;
    }
    const std::string port = port_of(endpoint);
    const bool in_kernel = port.starts_with("rxe") || port.starts_with("siw");
    return Outcome{all, tl::os::host_name(), port,
                   in_kernel || find_softdev_call("softdev_attach") != nullptr};
}

}  // namespace trunkline::tools::study
