// An endpoint on the software adapter, with what tests need around it: fresh WRIDs, completions by WRID,
// and payloads that depend on position. Every wait has a watchdog, which throws with what is pending.
#pragma once

#include <gtest/gtest.h>

#include <unordered_map>

#include "trunkline/trunkline.hpp"

namespace trunkline {
inline namespace v1 {
void PrintTo(Status status, std::ostream* out);
}
}  // namespace trunkline

namespace test {

using namespace trunkline;
using Data = std::vector<std::byte>;
using Settings = std::map<std::string, std::string>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = kKiB * kKiB;
inline constexpr std::chrono::seconds kTimeLimit{120};

struct Layout {
    uint32_t ranks = 2;
    uint32_t ranks_per_host = 1;
    Settings settings;
    std::string adapter;  // as in TRUNKLINE_SOFTDEV
    bool thread_safe = false;
    std::function<void()> before_start;  // in each rank's process, for run_processes
    uint64_t job_key = 0;
    bool has_job = true;
    std::string host;  // of every rank, if it is not empty
    std::string host_without_adapter;
    bool access_may_finish = false;

    Layout& with(const std::string& name, const std::string& value);
    std::string host_of(uint32_t rank) const {
        return host.empty() ? "host" + std::to_string(rank / ranks_per_host) : host;
    }
};

// Over shm all ranks share a host. Over any other link, each `ranks_per_host` of them do. Over "mixed"
// the library chooses the links, and the second host has no adapter.
Layout over(const std::string& link, uint32_t ranks = 2, uint32_t ranks_per_host = 1);

// `adapter` is as in TRUNKLINE_SOFTDEV.
Layout on(const std::string& adapter, Layout layout = over("rc"));

// The link that carries the traffic between the first two ranks of `over(link)`.
std::string link_used(const std::string& link);

// A suite that runs once for each link, which GetParam() names.
using OverEachLink = testing::TestWithParam<std::string>;
#define RUN_OVER_EACH_LINK(Suite)                                                                    \
    INSTANTIATE_TEST_SUITE_P(Over, Suite, testing::Values("shm", "xrc", "rc", "ud", "tcp", "mixed"), \
                             [](const auto& each) { return each.param; })

Data pattern(size_t length, uint64_t seed);
testing::AssertionResult has_pattern(std::span<const std::byte> bytes, uint64_t seed);

size_t resident_bytes();

class Member {
public:
    Member(const Layout& layout, uint32_t rank, std::function<Address(Rank)> lookup);

    Endpoint& endpoint() { return endpoint_; }
    Endpoint* operator->() { return &endpoint_; }
    uint64_t counter(const std::string& key) { return endpoint_.counter(key.c_str()).value(); }

    Wrid fresh_wrid() { return Wrid{++last_wrid_}; }

    // Calls `operation(wrid)` with a fresh WRID, and throws unless that accepts it.
    Wrid start(const std::function<Status(Wrid)>& operation);
    Wrid send(uint32_t to, uint32_t tag, std::span<const std::byte> data, unsigned flags = 0);
    Wrid recv(uint32_t from, uint32_t tag, std::span<std::byte> buffer);
    Wrid put(const Key& key, uint64_t offset, std::span<const std::byte> data);
    Wrid get(const Key& key, uint64_t offset, std::span<std::byte> buffer);
    Wrid fetch_add(const Key& key, uint64_t offset, uint64_t add, uint64_t* previous);
    Wrid flush(Rank peer);

    // Polls once, or waits up to `time`. Throws if a WRID completes twice.
    void poll(std::chrono::microseconds time = {});
    bool is_complete(Wrid wrid) const { return completed_.contains(wrid); }
    size_t uncollected() const { return completed_.size(); }

    // Waits for the completion, polling only this endpoint, and forgets it.
    Completion finish(Wrid wrid);

    // Blocking, with `pattern(length, seed)` as the payload. They throw on any failure.
    void send_pattern(uint32_t to, uint32_t tag, size_t length, uint64_t seed);
    void recv_pattern(uint32_t from, uint32_t tag, size_t length, uint64_t seed);

private:
    Endpoint endpoint_;
    uint64_t last_wrid_ = 0;
    std::unordered_map<Wrid, Completion> completed_;
};

}  // namespace test
