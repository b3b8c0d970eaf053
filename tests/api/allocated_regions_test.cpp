// Regions that the library allocates, and the accesses that end within their calls.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "core/protocol/regions.hpp"
#include "tests/support/child_process.hpp"
#include "tests/support/footprint.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

using Allocated = OverEachLink;
RUN_OVER_EACH_LINK(Allocated);

// Nobody answers for an endpoint that does not poll.
Layout finishing_in_calls(uint32_t ranks = 2) {
    Layout layout = over("shm", ranks).with("service_delay", "0");
    layout.access_may_finish = true;
    return layout;
}

uint64_t word_in(std::span<const std::byte> memory) {
    uint64_t word = 0;
    std::memcpy(&word, memory.data(), sizeof word);
    return word;
}

Status outcome(Job& job, uint32_t origin, const std::function<Status(Wrid)>& operation) {
    const Wrid wrid = job[origin].fresh_wrid();
    const Status status = operation(wrid);
    return status == Status::ok ? job.finish(origin, wrid).status : status;
}

struct SegmentFiles {
    size_t descriptors = 0;
    size_t mappings = 0;
    size_t bytes = 0;
};

SegmentFiles segment_files() {
    constexpr std::string_view kName = "trunkline-shm";
    SegmentFiles found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code ignored;
        struct stat status {};
        if (std::filesystem::read_symlink(entry, ignored).string().find(kName) != std::string::npos &&
            ::stat(entry.path().c_str(), &status) == 0) {
            ++found.descriptors;
            found.bytes += static_cast<size_t>(status.st_blocks) * S_BLKSIZE;
        }
    }
    found.mappings = count_mappings(kName);
    return found;
}

TEST_P(Allocated, ItIsZeroedAndTakesEveryAccessUntilItIsRevoked) {
    Job job(over(GetParam()));
    for (const uint32_t origin : {0U, 1U}) {
        for (const size_t size : {size_t{1}, size_t{8}, size_t{5000}, kMiB + 3}) {
            auto [region, memory] = job[1]->allocate(size + 16);
            const Key key = region.key();
            Member& member = job[origin];
            const Data data = pattern(size, size);
            const Wrid put = member.put(key, 9, data);
            const Completion done = job.finish(origin, put);
            EXPECT_EQ(done.length, size);
            EXPECT_EQ(done.peer, Rank{1});
            uint64_t previous = 1;
            const auto add = [&](Wrid wrid) { return member->fetch_add(key, 0, 5, &previous, wrid); };
            EXPECT_EQ(outcome(job, origin, add), Status::ok);
            EXPECT_EQ(previous, 0U);
            EXPECT_EQ(outcome(job, origin, [&](Wrid wrid) { return member->flush(Rank{1}, wrid); }),
                      Status::ok);
            Data expected(memory.size());
            expected[0] = std::byte{5};
            std::ranges::copy(data, expected.begin() + 9);
            EXPECT_TRUE(std::ranges::equal(memory, expected));
            Data fetched(size);
            const auto get = [&](Wrid wrid) { return member->get(key, 9, fetched, wrid); };
            EXPECT_EQ(outcome(job, origin, get), Status::ok);
            EXPECT_TRUE(fetched == data);

            region = {};
            const auto [successor, its_memory] = job[1]->allocate(size + 16);
            EXPECT_EQ(outcome(job, origin, add), Status::bad_key);
            EXPECT_EQ(outcome(job, origin, get), Status::bad_key);
            EXPECT_EQ(word_in(its_memory), 0U);
        }
    }
}

TEST_P(Allocated, AtomicsOfNeighboursAndOfOtherHostsMeetOnOneWord) {
    constexpr uint64_t kAdditions = 300;
    for (const unsigned flags : {0U, unsigned{TL_EXPOSE_ADAPTER_ATOMICS}}) {
        run_processes(over(GetParam(), 4, 2), [=](Process& process) {
            Member& member = process.member();
            const auto [region, memory] = member->allocate(sizeof(uint64_t), flags);
            const Key key = process.key_of(0, region.key());
            for (uint64_t addition = 0; addition < kAdditions; ++addition) {
                const Wrid add = member.fetch_add(key, 0, 1, nullptr);
                ASSERT_EQ(member.finish(add).status, Status::ok);
            }
            process.barrier();
            EXPECT_EQ(word_in(memory), process.rank() == 0 ? kAdditions * process.size() : 0);
        });
    }
}

TEST(SharedRegions, AccessesEndInTheirCallsWithoutTheOwner) {
    Job job(finishing_in_calls());
    const auto [region, memory] = job[1]->allocate(kMiB);
    const Data data = pattern(kMiB, 1);
    Data fetched(kMiB);
    std::array<uint32_t, 2> previous{0, 77};
    for (int use = 0; use < 2; ++use) {
        EXPECT_EQ(job[0]->put(region.key(), 0, data, Wrid{1}), Status::done);
        EXPECT_EQ(job[0]->flush(kAllPeers, Wrid{2}), Status::done);
        EXPECT_EQ(job[0]->get(region.key(), 0, fetched, Wrid{3}), Status::done);
        EXPECT_TRUE(fetched == data && has_pattern(memory, 1));
        EXPECT_EQ(job[0]->atomic32(region.key(), 0, TL_SWAP, 9, 0, previous.data(), Wrid{4}), Status::done);
        EXPECT_EQ(previous, (std::array{static_cast<uint32_t>(word_in(data)), 77U}));
        EXPECT_EQ(word_in(memory), word_in(data) >> 32 << 32 | 9);
    }
    job[0].poll();
    EXPECT_EQ(job[0].uncollected(), 0U);
    EXPECT_EQ(job[0].counter("operations.shm"), 6U);
}

TEST(SharedRegions, AFlushWaitsForAPutThatNeedsTheOwner) {
    Job job(finishing_in_calls());
    Data memory(8);
    const Region region = job[1]->expose(memory);
    const Data data = pattern(memory.size(), 1);
    job[0].put(region.key(), 0, data);
    const Wrid flush = job[0].flush(Rank{1});
    EXPECT_EQ(job.finish(0, flush).status, Status::ok);
    EXPECT_TRUE(memory == data);
}

TEST(SharedRegions, ALoopOfFlushesServesOthers) {
    Job job(finishing_in_calls());
    Data memory(8);
    const Region region = job[1]->expose(memory);
    const Data data = pattern(memory.size(), 1);
    job[0].put(region.key(), 0, data);
    for (int flush = 0; flush < 1000; ++flush) {
        ASSERT_EQ(job[1]->flush(kAllPeers, Wrid{}), Status::done);
    }
    EXPECT_TRUE(memory == data);
}

TEST(SharedRegions, AForkedChildReadsOneAndCannotRevokeIt) {
    Job job(finishing_in_calls());
    auto [region, memory] = job[1]->allocate(8);
    ASSERT_EQ(job[0]->swap(region.key(), 0, 7, nullptr, Wrid{}), Status::done);
    ChildProcess child([&region = region, &memory = memory] {
        region = {};
        return static_cast<int>(word_in(memory));
    });
    EXPECT_EQ(child.join(), 7);
    EXPECT_EQ(job[0]->fetch_add(region.key(), 0, 1, nullptr, Wrid{}), Status::done);
    EXPECT_EQ(word_in(memory), 8U);
}

TEST(SharedRegions, ANoticeFollowsItsData) {
    Job job(finishing_in_calls());
    const auto [region, memory] = job[1]->allocate(kMiB);
    const Key key = region.key();
    const Data data = pattern(kMiB, 2);
    const Wrid notice = job[1].recv(0, 7, {});
    const Wrid put = job[0].start([&](Wrid wrid) { return job[0]->put_notify(key, 0, data, 7, 0, wrid); });
    EXPECT_EQ(job.finish(1, notice).status, Status::ok);
    EXPECT_TRUE(has_pattern(memory, 2));
    EXPECT_EQ(job.finish(0, put).length, kMiB);
}

TEST(SharedRegions, NoAccessExceedsTheRegionsBoundsOrRights) {
    Job job(finishing_in_calls());
    const auto [region, memory] = job[1]->allocate(4096, TL_EXPOSE_READ_ONLY);
    const auto [next, next_memory] = job[1]->allocate(4096);
    Data data = pattern(8, 1);
    const auto altered = [&](const Key& key, auto change) {
        auto fields = std::bit_cast<tl::Key>(key);
        change(fields);
        fields.checksum = fields.right_checksum();
        return std::bit_cast<Key>(fields);
    };
    const Key longer = altered(region.key(), [](tl::Key& key) { key.length *= 2; });
    const Key writable = altered(region.key(), [](tl::Key& key) { key.flags = 0; });
    for (const uint32_t origin : {0U, 1U}) {
        Member& member = job[origin];
        Data fetched(8);
        ASSERT_EQ(member->get(region.key(), 4088, fetched, Wrid{}), Status::done);
        ASSERT_EQ(member->get(next.key(), 0, fetched, Wrid{}), Status::done);
        EXPECT_EQ(member->get(region.key(), 4089, fetched, Wrid{}), Status::bad_key);
        EXPECT_EQ(member->put(region.key(), 0, data, Wrid{}), Status::bad_key);
        EXPECT_EQ(member->fetch_add(region.key(), 0, 1, nullptr, Wrid{}), Status::bad_key);
        EXPECT_EQ(member->put(next.key(), UINT64_MAX - 3, data, Wrid{}), Status::bad_key);
        EXPECT_EQ(member->fetch_add(next.key(), 4096, 1, nullptr, Wrid{}), Status::bad_key);
        EXPECT_EQ(member->fetch_add(next.key(), 4, 1, nullptr, Wrid{}), Status::bad_argument);
        EXPECT_EQ(outcome(job, origin, [&](Wrid wrid) { return member->get(longer, 4096, fetched, wrid); }),
                  Status::bad_key);
        EXPECT_EQ(outcome(job, origin, [&](Wrid wrid) { return member->put(writable, 0, data, wrid); }),
                  Status::bad_key);
    }
    EXPECT_TRUE(std::ranges::equal(memory, Data(4096)) && std::ranges::equal(next_memory, Data(4096)));
}

TEST(SharedRegions, BadArgumentsAreRefusedWithTheirCause) {
    Job job(finishing_in_calls());
    void* memory = &job;
    Key key{};
    EXPECT_EQ(tl_allocate(job[0]->handle(), 8, 0, nullptr, &key), TL_ERR_ARGUMENT);
    EXPECT_EQ(tl_allocate(job[0]->handle(), 8, 0, &memory, nullptr), TL_ERR_ARGUMENT);
    EXPECT_EQ(tl_allocate(job[0]->handle(), 8, 4, &memory, &key), TL_ERR_ARGUMENT);
    for (const size_t length : {size_t{1} << 46, SIZE_MAX}) {
        EXPECT_EQ(tl_allocate(job[0]->handle(), length, 0, &memory, &key), TL_ERR_RESOURCE);
        EXPECT_NE(job[0]->last_error().find("that this process may use"), std::string::npos);
    }
    ASSERT_EQ(tl_allocate(job[0]->handle(), 0, 0, &memory, &key), TL_OK);
    EXPECT_EQ(memory, nullptr);
    EXPECT_EQ(tl_revoke(job[0]->handle(), &key), TL_OK);
}

TEST(SharedRegions, ThoseBeyondThePlacesGoInFramesAndNoneTakesADescriptor) {
    constexpr size_t kPlaces = 4095;
    Job job(finishing_in_calls());
    const size_t descriptors = segment_files().descriptors;
    std::vector<Region> regions;
    for (size_t index = 0; index < kPlaces + 100; ++index) {
        auto [region, memory] = job[1]->allocate(8);
        const Key key = regions.emplace_back(std::move(region)).key();
        ASSERT_EQ(outcome(job, 0, [&](Wrid wrid) { return job[0]->swap(key, 0, index, nullptr, wrid); }),
                  index < kPlaces ? Status::done : Status::ok);
        ASSERT_EQ(word_in(memory), index);
    }
    EXPECT_EQ(segment_files().descriptors, descriptors);
}

TEST(SharedRegions, RevokedOnesLeaveNeitherPagesNorMappings) {
    Job job(finishing_in_calls());
    job.exchange(0, 1);
    const SegmentFiles before = segment_files();
    const Data data = pattern(16 * kKiB, 1);
    for (int round = 0; round < 10'000; ++round) {
        const auto [region, memory] = job[1]->allocate(data.size());
        ASSERT_EQ(round % 2 == 0 ? ::mlock(memory.data(), memory.size()) : 0, 0);
        ASSERT_EQ(job[0]->put(region.key(), 0, data, Wrid{}), Status::done);
    }
    EXPECT_LT(segment_files().bytes, before.bytes + 64 * kKiB);
    EXPECT_LT(segment_files().mappings, before.mappings + 100);
    job.run_until([&] { return segment_files().mappings == before.mappings; });
}

TEST(SharedRegions, ALimitOnFileSizesOnlyCostsSpeed) {
    run_processes(over("shm"), [](Process& process) {
        const rlimit limit{16 * kMiB, 16 * kMiB};
        ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
        Member& member = process.member();
        const auto [region, memory] = member->allocate(32 * kMiB);
        const Key key = process.key_of(0, region.key());
        member.finish(member.fetch_add(key, 0, 1, nullptr));
        process.barrier();
        EXPECT_EQ(word_in(memory), process.rank() == 0 ? 2U : 0U);
    });
}

TEST(SharedRegions, ALoopOfAtomicsOutlastsAStoppedOwnerAndNoticesADeadOne) {
    run_processes(finishing_in_calls(), [](Process& process) {
        Member& member = process.member();
        const auto [region, memory] = member->allocate(8);
        const Key key = process.key_of(0, region.key());
        if (process.rank() == 0) {
            while (process.count_of(0) == 0) {
                member.poll(std::chrono::milliseconds(1));
            }
            return;
        }
        const auto add = [&] { return member->fetch_add(key, 0, 1, nullptr, Wrid{}); };
        process.signal(0, SIGSTOP);
        for (int addition = 0; addition < 100'000; ++addition) {
            ASSERT_EQ(add(), Status::done);
        }
        process.signal(0, SIGKILL);
        while (add() == Status::done) {
        }
        EXPECT_EQ(add(), Status::peer_gone);
    });
}

}  // namespace
}  // namespace test
