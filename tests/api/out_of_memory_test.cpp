// Fails each of the library's allocations in turn, alone and together with those that follow it, through
// every part of an endpoint's life. Calls may fail and peers may be given up, but the process never aborts,
// every accepted operation completes, and one that succeeds has the right data.
#include <softdev/control.h>

#include <deque>
#include <filesystem>

#include "tests/api/failing_allocations.hpp"
#include "tests/support/census.hpp"
#include "tests/support/child_process.hpp"
#include "tests/support/job.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Failures = FailingAllocations::Plan;
using Episode = std::function<void(const Layout&, const Failures&)>;

constexpr int kNothingFailed = 2;
constexpr uint64_t kManyInARow = 200;
constexpr std::array<size_t, 4> kMessageLengths{8, 6000, 20'000, 300'000};

// Each try is a process of its own. Most of them wait on timers, so several run at once.
void fail_in_turn(const Layout& layout, const Episode& episode, uint64_t count, uint64_t stride) {
    constexpr size_t kAtOnce = 4;
    std::deque<ChildProcess> tries;
    const char* chosen = std::getenv("FIRST_ALLOCATION");
    uint64_t next = chosen == nullptr ? 0 : std::stoull(chosen);
    for (uint64_t first = next;; first += stride, tries.pop_front()) {
        for (; tries.size() < kAtOnce; next += stride) {
            const auto body = [&] {
                Layout own = layout;
                own.job_key = static_cast<uint64_t>(::getpid());
                episode(own.with("log", "none"), {.first = next, .count = count});
                const int status = FailingAllocations::failures() == 0 ? kNothingFailed : EXIT_SUCCESS;
                return testing::Test::HasFailure() ? EXIT_FAILURE : status;
            };
            tries.emplace_back(body, 60s);
        }
        const int status = tries.front().join();
        if (status == kNothingFailed) {
            std::ranges::for_each(tries, &ChildProcess::join);  // so that they clean up
            std::printf("%lu allocations\n", first);
            EXPECT_GT(first, 0) << "the episode allocates nothing";
            return;
        }
        ASSERT_EQ(status, EXIT_SUCCESS) << count << " failed from FIRST_ALLOCATION=" << first
                                        << "; wait status " << tries.front().wait_status();
    }
}

// Empty if the call fails for another cause than memory, or its peer has been given up for that.
std::optional<Wrid> insist(Member& member, const std::function<Status(Wrid)>& operation) {
    for (uint64_t tries = 0; tries <= kManyInARow; ++tries) {
        const Wrid wrid = member.fresh_wrid();
        const Status status = operation(wrid);
        if (status != Status::no_resource) {
            return failed(status) ? std::nullopt : std::optional(wrid);
        }
    }
    return std::nullopt;
}

bool ends_well(Job& job, uint32_t rank, const std::optional<Wrid>& wrid) {
    return wrid && job.finish(rank, *wrid).status == Status::ok;
}

// The message is unexpected if `is_early`. Returns false if it fails.
bool pass_message(Job& job, uint32_t from, size_t length, bool is_early) {
    const uint32_t to = 1 - from;
    const Data sent = pattern(length, length);
    Data received(length);
    const auto send = insist(job[from], [&](Wrid id) { return job[from]->send({Rank{to}}, sent, id); });
    for (int polls = 0; is_early && polls < 20; ++polls) {
        job.poll();
    }
    const auto receive =
        send ? insist(job[to], [&](Wrid id) { return job[to]->recv({Rank{from}}, received, id); })
             : std::nullopt;
    const bool has_arrived = ends_well(job, to, receive);
    EXPECT_TRUE(!has_arrived || has_pattern(received, length));
    return ends_well(job, from, send) && has_arrived;
}

void pass_messages(Job& job, unsigned rounds) {
    for (unsigned round = 0; round < rounds; ++round) {
        for (const size_t length : kMessageLengths) {
            if (!pass_message(job, round % 2, length, round % 4 > 1)) {
                return;
            }
        }
    }
}

void put_and_get(Job& job) {
    Data memory(kMessageLengths.back());
    Key key{};
    if (tl_expose(job[1]->handle(), memory.data(), memory.size(), 0, &key) != TL_OK) {
        return;
    }
    const Data data = pattern(memory.size(), 1);
    Data fetched(memory.size());
    const auto run = [&](const std::function<Status(Wrid)>& call) {
        return ends_well(job, 0, insist(job[0], call));
    };
    if (run([&](Wrid id) { return job[0]->put(key, 0, data, id); }) &&
        run([&](Wrid id) { return job[0]->flush(kAllPeers, id); }) &&
        run([&](Wrid id) { return job[0]->get(key, 0, fetched, id); })) {
        EXPECT_TRUE(fetched == data);
        run([&](Wrid id) { return job[0]->fetch_add(key, 0, 1, nullptr, id); });
    }
    EXPECT_EQ(tl_revoke(job[1]->handle(), &key), TL_OK);
}

void ask_for_reports(Member& member) {
    std::array<char, 64> text{};
    for (const auto kind : {TL_REPORT_LAST_ERROR, TL_REPORT_COUNTERS, TL_REPORT_PENDING, TL_REPORT_LINKS}) {
        tl_report(member->handle(), kind, text.data(), text.size());
    }
    std::ignore = member->counter("bytes.xrc");
}

void while_joining(const Layout& layout, const Failures& failures) {
    std::optional<Member> member;
    try {
        const FailingAllocations failing(failures);
        member.emplace(layout, 0, nullptr);
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), Status::no_resource) << error.what();
        EXPECT_EQ(adapter_census().live[SOFTDEV_CONTEXTS], 0);
    }
}

void in_traffic(const Layout& layout, const Failures& failures) {
    Job job(layout);
    const FailingAllocations failing(failures);
    pass_messages(job, 12);
    put_and_get(job);
    ask_for_reports(job[0]);
}

void in_a_break(const Layout& layout, const Failures& failures) {
    Job job(layout);
    pass_messages(job, 12);
    const FailingAllocations failing(failures);
    softdev_break_qps(nullptr, 0);
    pass_messages(job, 4);
}

// It is alone on its host, unless that is rank 0's.
void at_a_death(const Layout& layout, const Failures& failures) {
    ASSERT_EQ(softdev_attach(), 0);
    const Shared<std::array<std::byte, TL_ADDRESS_MAX>> posted;
    const Shared<std::atomic<size_t>> length;
    ChildProcess doomed([&] {
        Member self(layout, 1, nullptr);
        std::ranges::copy(self->address(), posted->begin());
        *length = self->address().size();
        return ::pause();
    });
    sleep_until([&] { return *length != 0 || doomed.is_overdue(); });
    Member self(Layout(layout).with("peer_timeout", "1s"), 0,
                [&](Rank) { return Address(posted->begin(), posted->begin() + *length); });
    for (int message = 0; message < 20; ++message) {
        self.send_pattern(1, 0, 8, 0);
    }
    const Data data = pattern(kMessageLengths.back(), 1);
    const std::array pending{self.send(1, 1, data), self.recv(1, 0, {})};
    doomed.kill();
    const FailingAllocations failing(failures);
    for (const Wrid operation : pending) {
        EXPECT_NE(self.finish(operation).status, Status::ok);
    }
    EXPECT_TRUE(failed(self->send({Rank{1}}, data, Wrid{0})));
    ask_for_reports(self);
}

void while_closing(const Layout& layout, const Failures& failures) {
    const std::string folder = testing::TempDir() + "trunkline-closing-" + std::to_string(::getpid());
    Job job(Layout(layout).with("stats", folder));
    pass_messages(job, 12);
    const Data data = pattern(8, 1);
    job[0].send(1, 0, data);
    const Wrid never = job[1].recv(0, 1, {});
    const FailingAllocations failing(failures);
    job.close(0);
    EXPECT_NE(job.finish(1, never).status, Status::ok);
    job.close(1);
    std::filesystem::remove_all(folder);
}

using OutOfMemory = OverEachLink;
RUN_OVER_EACH_LINK(OutOfMemory);
using LongOutOfMemory = OverEachLink;
INSTANTIATE_TEST_SUITE_P(Over, LongOutOfMemory, testing::Values("shm", "xrc", "rc", "ud", "xrc,ud", "tcp"),
                         [](const auto& each) { return each.param == "xrc,ud" ? "xrc_ud" : each.param; });

void fail_each(const std::string& link, const Episode& episode) {
    for (const uint64_t count : {kManyInARow, uint64_t{1}}) {
        fail_in_turn(over(link), episode, count, 1);
    }
}

TEST_P(OutOfMemory, SomeAllocationsFail) {
    for (const Episode& episode : std::array<Episode, 3>{while_joining, in_traffic, while_closing}) {
        fail_in_turn(over(GetParam()), episode, kManyInARow, 23);
    }
}

TEST_P(LongOutOfMemory, WhileJoining) {
    fail_each(GetParam(), while_joining);
}

TEST_P(LongOutOfMemory, InTraffic) {
    fail_each(GetParam(), in_traffic);
}

TEST_P(LongOutOfMemory, InABreak) {
    if (GetParam() == "shm" || GetParam() == "ud" || GetParam() == "tcp") {
        GTEST_SKIP() << "it has no queue pair to break";
    }
    fail_each(GetParam(), in_a_break);
}

TEST_P(LongOutOfMemory, AtAPeersDeath) {
    fail_each(GetParam(), at_a_death);
}

TEST_P(LongOutOfMemory, WhileClosing) {
    fail_each(GetParam(), while_closing);
}

}  // namespace
}  // namespace test
