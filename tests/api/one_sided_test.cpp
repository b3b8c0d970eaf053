// Put, get, atomics and flush, over every link.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/protocol/regions.hpp"
#include "tests/support/census.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

using OneSided = OverEachLink;
RUN_OVER_EACH_LINK(OneSided);

template <typename Value>
std::span<std::byte> bytes_of(Value& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

TEST_P(OneSided, PutsAndGetsMoveExactlyTheirRangeOnFirstContactToo) {
    Job job(over(GetParam()));
    for (const uint32_t origin : {0U, 1U}) {
        for (const size_t size : {size_t{1}, size_t{0}, size_t{5000}, 5 * kMiB + 3}) {
            Data memory(size + 20);
            const Region region = job[1]->expose(memory);
            const Data data = pattern(size, size);
            EXPECT_EQ(job.finish(origin, job[origin].put(region.key(), 7, data)).length, size);
            EXPECT_EQ(job.finish(origin, job[origin].flush(Rank{1})).status, Status::ok);
            Data expected(memory.size());
            std::ranges::copy(data, expected.begin() + 7);
            EXPECT_TRUE(memory == expected);
            Data fetched(size);
            EXPECT_EQ(job.finish(origin, job[origin].get(region.key(), 7, fetched)).status, Status::ok);
            EXPECT_TRUE(fetched == data);
        }
    }
}

TEST_P(OneSided, ConnectedLinksUsePlainRdma) {
    Job job(over(GetParam()));
    Data memory(kMiB);
    Data local = pattern(kMiB, 1);
    const Region region = job[1]->expose(memory);
    const uint64_t written = adapter_total(SOFTDEV_WRITE_BYTES);
    const uint64_t read = adapter_total(SOFTDEV_READ_BYTES);
    job.finish(0, job[0].put(region.key(), 0, local));
    job.finish(0, job[0].get(region.key(), 0, local));
    const uint64_t expected = GetParam() == "xrc" || GetParam() == "rc" ? kMiB : 0;
    EXPECT_EQ(adapter_total(SOFTDEV_WRITE_BYTES) - written, expected);
    EXPECT_EQ(adapter_total(SOFTDEV_READ_BYTES) - read, expected);
}

TEST_P(OneSided, AFlushEndsAfterEveryEarlierPutOnTinyQueues) {
    constexpr uint64_t kPuts = 10'000;
    Layout layout = over(GetParam(), 3);
    layout.adapter = "max_qp_wr=16";
    Job job(layout);
    std::vector<uint64_t> values(kPuts);
    std::iota(values.begin(), values.end(), 1);
    std::array<std::vector<uint64_t>, 2> memory{std::vector<uint64_t>(kPuts), std::vector<uint64_t>(kPuts)};
    const std::array regions{job[1]->expose(std::as_writable_bytes(std::span(memory[0]))),
                             job[2]->expose(std::as_writable_bytes(std::span(memory[1])))};
    std::vector<Wrid> earlier;
    for (uint64_t index = 0; index < kPuts; ++index) {
        for (uint32_t owner = 0; owner < 2; ++owner) {
            earlier.push_back(job[0].put(regions[owner].key(), index * 8, bytes_of(values[index])));
        }
        if (index % 100 == 0) {
            earlier.push_back(job[0].flush(Rank{1}));
        }
    }
    EXPECT_EQ(job.finish(0, job[0].flush(kAllPeers)).status, Status::ok);
    EXPECT_TRUE(memory[0] == values && memory[1] == values);
    EXPECT_TRUE(std::ranges::all_of(earlier, [&](Wrid wrid) { return job[0].is_complete(wrid); }));
    EXPECT_EQ(adapter_total(SOFTDEV_CQ_OVERRUNS), 0U);
}

TEST_P(OneSided, AFlushOfOnePeerDoesNotWaitForAnother) {
    Job job(over(GetParam(), 3).with("service_delay", "0"));
    uint64_t word = 1;
    std::array<uint64_t, 2> memory{};
    const std::array regions{job[1]->expose(bytes_of(memory[0])), job[2]->expose(bytes_of(memory[1]))};
    job.exchange(0, 1);
    const Wrid unanswered = job[0].fetch_add(regions[1].key(), 0, 1, nullptr);
    job[0].put(regions[0].key(), 0, bytes_of(word));
    const Wrid one = job[0].flush(Rank{1});
    const Wrid all = job[0].flush(kAllPeers);
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
    while (!job[0].is_complete(one) && std::chrono::steady_clock::now() < deadline) {
        job[0].poll();
        job[1].poll();
    }
    EXPECT_EQ(memory[0], 1U);
    EXPECT_TRUE(job[0].is_complete(one));
    EXPECT_FALSE(job[0].is_complete(unanswered) || job[0].is_complete(all));
    EXPECT_EQ(job.finish(0, all).status, Status::ok);
    EXPECT_EQ(memory[1], 1U);
}

TEST_P(OneSided, ANotificationComesAfterItsData) {
    Job job(over(GetParam()));
    Data memory(2 * kMiB);
    const Region region = job[1]->expose(memory);
    const Data data = pattern(memory.size(), 3);
    const Wrid notice = job[1].recv(TL_ANY_SOURCE, 11, {});
    const Wrid sent =
        job[0].start([&](Wrid wrid) { return job[0]->put_notify(region.key(), 0, data, 11, 0, wrid); });
    EXPECT_EQ(job.finish(1, notice).peer, Rank{0});
    EXPECT_TRUE(memory == data);
    EXPECT_EQ(job.finish(0, sent).length, data.size());
}

TEST_P(OneSided, BothFormsOfANotificationKeepContextAndTagApart) {
    Job job(over(GetParam()));
    Data memory(8);
    const Region region = job[1]->expose(memory);
    const Data data = pattern(memory.size(), 3);
    const Envelope from = Envelope::of(Rank{0}, ContextId{7}, TagId{11});
    for (const bool is_typed : {true, false}) {
        const Wrid notice = job[1].start([&](Wrid wrid) { return job[1]->recv(from, {}, wrid); });
        const Wrid sent = job[0].start([&](Wrid wrid) {
            return is_typed ? job[0]->put_and_notify(region.key(), 0, data, ContextId{7}, TagId{11}, wrid)
                            : job[0]->put_notify(region.key(), 0, data, 11, 7, wrid);
        });
        const Completion received = job.finish(1, notice);
        EXPECT_EQ(received.context, 7U);
        EXPECT_EQ(received.tag, 11U);
        EXPECT_EQ(job.finish(0, sent).status, Status::ok);
    }
}

TEST_P(OneSided, ARevokedKeyIsAnErrorAndNeverAWrite) {
    Job job(over(GetParam()));
    Data memory(100'000);
    const Key key = job[1]->expose(memory).key();
    const Region successor = job[1]->expose(memory);
    Data local = pattern(memory.size(), 1);
    EXPECT_EQ(job.finish(0, job[0].put(key, 0, local)).status, Status::bad_key);
    EXPECT_NE(job[0]->last_error().find("revoked"), std::string::npos);
    EXPECT_EQ(job.finish(0, job[0].get(key, 0, local)).status, Status::bad_key);
    const Wrid add = job[0].fetch_add(key, 0, 1, nullptr);
    EXPECT_EQ(job.finish(0, add).status, Status::bad_key);
    EXPECT_TRUE(memory == Data(memory.size()));
    EXPECT_EQ(tl_revoke(job[1]->handle(), &key), TL_ERR_KEY);
    EXPECT_EQ(job.finish(0, job[0].put(successor.key(), 0, local)).status, Status::ok);
    job.exchange(0, 1);
}

// Adapters hand out their own keys again: the software adapter after 128 registrations, and some at once.
TEST_P(OneSided, ARevokedKeyStaysDeadWhenTheAdaptersKeyComesRoundAgain) {
    Job job(over(GetParam()));
    Data memory(64);
    const Key stale = job[1]->expose(memory).key();
    const auto adapters_key = [](const Key& key) { return std::bit_cast<tl::Key>(key).keys.keys[0]; };
    for (int round = 0; round < 1024; ++round) {
        const Region successor = job[1]->expose(memory);
        if (adapters_key(successor.key()) == adapters_key(stale)) {
            EXPECT_EQ(job.finish(0, job[0].put(stale, 0, pattern(memory.size(), 1))).status, Status::bad_key);
            EXPECT_TRUE(memory == Data(memory.size()));
            return;
        }
    }
    GTEST_SKIP() << "the adapter's key did not come round again";
}

TEST_P(OneSided, EachAtomicReturnsTheEarlierValue) {
    Job job(over(GetParam()));
    for (const unsigned flags : {0U, unsigned{TL_EXPOSE_ADAPTER_ATOMICS}}) {
        for (const uint32_t origin : {0U, 1U}) {
            uint64_t word = 5;
            uint64_t previous = 0;
            const Region region = job[1]->expose(bytes_of(word), flags);
            const auto run = [&](tl_atomic_kind kind, uint64_t operand, uint64_t expected) {
                const Wrid wrid = job[origin].fresh_wrid();
                EXPECT_EQ(tl_atomic(job[origin]->handle(), &region.key(), 0, kind, operand, expected,
                                    &previous, number(wrid)),
                          TL_OK);
                EXPECT_EQ(job.finish(origin, wrid).status, Status::ok);
                return previous;
            };
            const uint64_t by_adapter = adapter_total(SOFTDEV_POSTED_ATOMICS);
            EXPECT_EQ(run(TL_FETCH_ADD, UINT64_MAX, 0), 5U);
            EXPECT_EQ(run(TL_SWAP, 40, 0), 4U);
            EXPECT_EQ(run(TL_COMPARE_SWAP, 1, 39), 40U);
            EXPECT_EQ(run(TL_COMPARE_SWAP, 2, 40), 40U);
            EXPECT_EQ(run(TL_FETCH_ADD, 0, 0), 2U);
            EXPECT_EQ(adapter_total(SOFTDEV_POSTED_ATOMICS) != by_adapter,
                      flags != 0 && (GetParam() == "xrc" || GetParam() == "rc"));
        }
    }
}

TEST_P(OneSided, BitwiseAndNarrowAtomicsTouchOnlyTheirWord) {
    Job job(over(GetParam()));
    for (const unsigned flags : {0U, unsigned{TL_EXPOSE_ADAPTER_ATOMICS}}) {
        uint64_t word = 0xf0f0'f0f0'ffff'fffe;
        const Region region = job[1]->expose(bytes_of(word), flags);
        const auto narrow = [&](uint64_t offset, tl_atomic_kind kind, uint32_t operand,
                                uint32_t expected = 0) {
            std::array<uint32_t, 2> previous{0, 77};
            const Wrid atomic = job[0].start([&](Wrid wrid) {
                return job[0]->atomic32(region.key(), offset, kind, operand, expected, previous.data(), wrid);
            });
            EXPECT_EQ(job.finish(0, atomic).status, Status::ok);
            EXPECT_EQ(previous[1], 77);
            return previous[0];
        };
        EXPECT_EQ(narrow(0, TL_FETCH_ADD, 3), 0xffff'fffe);
        EXPECT_EQ(narrow(4, TL_FETCH_AND, 0xff00'00ff), 0xf0f0'f0f0);
        EXPECT_EQ(narrow(4, TL_FETCH_OR, 0x1f), 0xf000'00f0);
        EXPECT_EQ(narrow(0, TL_COMPARE_SWAP, 9, 2), 1);
        EXPECT_EQ(narrow(0, TL_COMPARE_SWAP, 9, 1), 1);
        EXPECT_EQ(narrow(0, TL_SWAP, 6), 9);
        uint64_t previous = 0;
        job.finish(0, job[0].start([&](Wrid wrid) {
            return job[0]->atomic(region.key(), 0, TL_FETCH_XOR, 0x1000'0000'0000'0003, 0, &previous, wrid);
        }));
        job.finish(0, job[0].flush(Rank{1}));
        EXPECT_EQ(previous, 0xf000'00ff'0000'0006);
        EXPECT_EQ(word, 0xe000'00ff'0000'0005);
        EXPECT_EQ(job[0]->atomic32(region.key(), 2, TL_SWAP, 0, 0, nullptr, Wrid{1}), Status::bad_argument);
    }
}

TEST_P(OneSided, PutsToRevokedKeysThatCrossBothFail) {
    Job job(over(GetParam()));
    std::array<uint64_t, 2> words{};
    std::array regions{job[0]->expose(bytes_of(words[0])), job[1]->expose(bytes_of(words[1]))};
    const std::array keys{regions[0].key(), regions[1].key()};
    const Data data(sizeof(uint64_t));
    for (const Status expected : {Status::ok, Status::bad_key}) {
        const std::array puts{job[0].put(keys[1], 0, data), job[1].put(keys[0], 0, data)};
        EXPECT_EQ(job.finish(0, puts[0]).status, expected);
        EXPECT_EQ(job.finish(1, puts[1]).status, expected);
        regions = {};
    }
}

bool connections_break() {
    const char* keys = std::getenv("TRUNKLINE_SOFTDEV");
    return keys != nullptr && std::string_view(keys).find("break_qp") != std::string_view::npos;
}

// Every rank, the owner and its neighbours too, adds to one word; the owner then checks all fetched values.
// Only an adapter's atomic on a connection that breaks may end without a result.
void add_to_one_counter(const Layout& layout, unsigned flags, size_t additions) {
    constexpr uint64_t kUnknown = UINT64_MAX;
    const bool may_be_unknown = flags != 0 && connections_break();
    run_processes(layout, [=](Process& process) {
        Member& member = process.member();
        uint64_t counter = 0;
        const Region region = member->expose(bytes_of(counter), flags);
        const Key key = process.key_of(0, region.key());
        std::vector<uint64_t> fetched(additions);
        std::vector<Wrid> adds;
        adds.reserve(additions);
        for (uint64_t& value : fetched) {
            adds.push_back(member.fetch_add(key, 0, 1, &value));
        }
        for (size_t index = 0; index < additions; ++index) {
            const Status status = member.finish(adds[index]).status;
            if (may_be_unknown && status == Status::outcome_unknown) {
                fetched[index] = kUnknown;
            } else {
                ASSERT_EQ(status, Status::ok) << member->last_error();
            }
        }
        if (process.rank() != 0) {
            member.finish(member.send(0, 1, std::as_bytes(std::span(fetched))));
            return;
        }
        fetched.resize(additions * process.size());
        for (uint32_t rank = 1; rank < process.size(); ++rank) {
            member.finish(member.recv(
                rank, 1, std::as_writable_bytes(std::span(fetched).subspan(rank * additions, additions))));
        }
        const size_t unknown = may_be_unknown ? std::erase(fetched, kUnknown) : 0;
        std::ranges::sort(fetched);
        EXPECT_GE(counter, fetched.size());
        EXPECT_LE(counter, fetched.size() + unknown);
        EXPECT_LT(fetched.back(), counter);
        EXPECT_TRUE(std::ranges::adjacent_find(fetched) == fetched.end());
    });
}

TEST_P(OneSided, AtomicsFromEveryLinkAreAtomicAgainstEachOther) {
    add_to_one_counter(over(GetParam(), 6, 2), 0, 1000);
    add_to_one_counter(over(GetParam(), 6, 2), TL_EXPOSE_ADAPTER_ATOMICS, 1000);
}

TEST(LongOneSided, SixteenRanksAddTenThousandTimesEach) {
    for (const unsigned flags : {0U, unsigned{TL_EXPOSE_ADAPTER_ATOMICS}}) {
        add_to_one_counter(over("xrc", 16, 4), flags, 10'000);
        add_to_one_counter(over("xrc", 16, 4).with("links", "auto"), flags, 10'000);
    }
}

}  // namespace
}  // namespace test
