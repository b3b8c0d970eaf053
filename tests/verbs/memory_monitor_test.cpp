#include "os/memory_monitor.hpp"

#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdarg>
#include <fstream>
#include <semaphore>
#include <thread>

#include "os/mapping.hpp"
#include "tests/support/child_process.hpp"
#include "tests/verbs/replaceable_memory.hpp"
#include "tests/verbs/system_calls.hpp"

namespace {
// Stands for another thread, which unmaps this just before the next range is enrolled.
thread_local std::span<std::byte> to_unmap_meanwhile;

// Stands for a kernel before 6.11, which cannot be asked about one mapping.
thread_local bool is_old_kernel = false;

// Those of userfaultfd.
thread_local uint64_t requests_made = 0;
}  // namespace

int ioctl(int fd, unsigned long request, ...) noexcept {
    va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    if (is_old_kernel && _IOC_TYPE(request) == 'f') {
        errno = ENOTTY;
        return -1;
    }
    requests_made += _IOC_TYPE(request) == UFFDIO ? 1 : 0;
    if (request == UFFDIO_REGISTER && !to_unmap_meanwhile.empty()) {
        ::munmap(to_unmap_meanwhile.data(), to_unmap_meanwhile.size());
        to_unmap_meanwhile = {};
    }
    return static_cast<int>(::syscall(SYS_ioctl, fd, request, argument));
}

namespace tl::os {
namespace {

using test_memory::Replaceable;
using test_memory::Way;

constexpr size_t kSize = size_t{256} << 10;

class Monitor : public testing::TestWithParam<Way> {
protected:
    void SetUp() override {
        try {
            monitor_ = std::make_unique<MemoryMonitor>();
        } catch (const std::system_error& error) {
            GTEST_SKIP() << error.what();
        }
    }

    bool still_trusts(AddressRange range) {
        const auto changes = monitor_->take_changes();
        return changes && std::ranges::none_of(*changes, [&](auto each) { return each.overlaps(range); });
    }

    std::unique_ptr<MemoryMonitor> monitor_;
};

TEST_P(Monitor, ReportsEachReplacementOnce) {
    Replaceable memory(GetParam(), kSize);
    for (int round = 0; round < 3; ++round) {
        ASSERT_TRUE(monitor_->watch(memory.range()));
        std::ranges::fill(memory.bytes(), std::byte{1});
        EXPECT_TRUE(still_trusts(memory.range()));
        memory.replace();
        EXPECT_FALSE(still_trusts(memory.range()));
    }
}

INSTANTIATE_TEST_SUITE_P(Ways, Monitor, testing::ValuesIn(test_memory::kWays),
                         [](const auto& each) { return name_of(each.param); });

TEST_F(Monitor, RefusesSharedMemoryAndAnotherMonitors) {
    const Mapping shared = Mapping::shared(make_memory_file("test", kSize), kSize);
    const auto begin = reinterpret_cast<uintptr_t>(shared.data());
    EXPECT_FALSE(monitor_->watch({begin, begin + kSize}));

    const Replaceable memory(Way::munmap, kSize);
    ASSERT_TRUE(monitor_->watch(memory.range()));
    EXPECT_FALSE(MemoryMonitor().watch(memory.range()));
}

TEST_F(Monitor, WatchingAPartLeavesTheWholeMovable) {
    Replaceable memory(Way::mremap, kSize);
    const AddressRange part{memory.range().begin + kSize / 4, memory.range().begin + kSize / 2};
    ASSERT_TRUE(monitor_->watch(part));
    EXPECT_TRUE(AreaWalk(memory.range()).next().value().range.contains(memory.range()));
    memory.replace();
    EXPECT_FALSE(still_trusts(part));
}

uint64_t bytes_read() {
    std::string key;
    uint64_t count = 0;
    std::ifstream("/proc/thread-self/io") >> key >> count;
    return count;
}

TEST_F(Monitor, NewRangesCostLittleHoweverManyMappingsThereAre) {
    constexpr size_t kMappings = 5000;
    constexpr size_t kRanges = 500;
    const size_t page = page_size();
    const Mapping memory = Mapping::anonymous(kMappings * page);
    for (size_t index = 1; index < kMappings; index += 2) {
        ::mprotect(memory.data() + index * page, page, PROT_READ);
    }
    auto end = reinterpret_cast<uintptr_t>(memory.data() + memory.size());
    for (const bool is_old : {false, true}) {
        is_old_kernel = is_old;
        const uint64_t before = bytes_read();
        for (size_t count = 0; count < kRanges; ++count) {
            const bool watched = monitor_->watch({end - page, end});
            EXPECT_TRUE(watched || count != 0 || is_old);
            end -= page;
        }
        // The whole list has about 50 bytes for each mapping.
        EXPECT_LT((bytes_read() - before) / kRanges, kMappings * 2) << "on an old kernel: " << is_old;
    }
    is_old_kernel = false;
}

TEST(AddressSpace, TheListAndTheKernelsAnswersAgree) {
    const size_t page = page_size();
    const Mapping memory = Mapping::anonymous(100 * page);
    const Mapping shared = Mapping::shared(make_memory_file(std::string(200, 'x').c_str(), page), page);
    ::mprotect(memory.data() + 50 * page, page, PROT_READ);
    ::mprotect(memory.data() + 75 * page, page, PROT_NONE);
    const auto first = reinterpret_cast<uintptr_t>(memory.data());
    const auto rights = [&](size_t pages) {
        return rights_to({first, first + pages * page}, MemoryRights::write);
    };
    const auto is_private = [](const Mapping& mapping) {
        const auto begin = reinterpret_cast<uintptr_t>(mapping.data());
        return AreaWalk({begin, begin + 1}).next().value().private_anonymous;
    };
    for (const bool is_old : {true, false}) {
        is_old_kernel = is_old;
        EXPECT_EQ(rights(50), MemoryRights::write);
        EXPECT_EQ(rights(51), MemoryRights::read);
        EXPECT_EQ(rights(100), MemoryRights::none);
        EXPECT_EQ(rights_to({0, first}, MemoryRights::read), MemoryRights::unmapped);
        EXPECT_TRUE(is_private(memory));
        EXPECT_FALSE(is_private(shared));
    }
}

TEST_F(Monitor, DoesNotTakeAHoleThatOpenedMeanwhileForWatched) {
    const Replaceable memory(Way::munmap, 2 * kSize);
    const AddressRange hole{memory.range().begin + kSize, memory.range().end};
    std::byte* const address = &memory.bytes()[kSize];
    to_unmap_meanwhile = {address, kSize};
    ASSERT_TRUE(monitor_->watch({memory.range().begin, hole.begin}));
    ASSERT_EQ(::mmap(address, kSize, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
              address);
    ASSERT_TRUE(monitor_->watch(hole));
    ASSERT_EQ(::madvise(address, kSize, MADV_DONTNEED), 0);
    EXPECT_FALSE(still_trusts(hole));
}

TEST_F(Monitor, LosesNoChangeInAFlood) {
    const Replaceable memory(Way::munmap, 1024 * page_size());
    ASSERT_TRUE(monitor_->watch(memory.range()));
    for (size_t offset = 0; offset < memory.bytes().size(); offset += page_size()) {
        ASSERT_EQ(::madvise(&memory.bytes()[offset], page_size(), MADV_DONTNEED), 0);
    }
    EXPECT_FALSE(still_trusts({memory.range().begin, memory.range().begin + 1}));
}

void map_over(const Replaceable& memory) {
    void* address = memory.bytes().data();
    EXPECT_EQ(::mmap(address, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              address);
}

// Only the old pages are ever touched, so a page that is not resident is a new one.
void await_new_pages(const Replaceable& memory) {
    unsigned char resident = 1;
    while (::mincore(memory.bytes().data(), 1, &resident) == 0 && (resident & 1) != 0) {
        std::this_thread::yield();
    }
}

// The addresses are free again before the unmapping thread has even queued its event.
TEST_F(Monitor, IsNotOvertakenByAnotherThreadsUnmapping) {
    for (int round = 0; round < 200; ++round) {
        const Replaceable memory(Way::munmap, kSize);
        monitor_->take_changes();
        ASSERT_TRUE(monitor_->watch(memory.range()));
        std::ranges::fill(memory.bytes().first(1), std::byte{1});
        std::thread other([&] { map_over(memory); });
        await_new_pages(memory);
        EXPECT_FALSE(still_trusts(memory.range()));
        other.join();
    }
}

// One that has stopped asking the kernel, since all other threads sleep.
class QuietMonitor : public Monitor {
protected:
    void SetUp() override {
        if (!test_memory::may_follow_threads()) {
            GTEST_SKIP() << "perf_event_open is not allowed";
        }
        Monitor::SetUp();
    }

    bool asks_the_kernel() {
        const uint64_t before = requests_made;
        monitor_->take_changes();
        return requests_made != before;
    }

    void watch_and_fall_quiet(const Replaceable& memory) {
        // While a sanitizer's thread unmaps something, the last change is not given out, and the range would
        // pass for watched still.
        while (!monitor_->take_changes()) {
            std::this_thread::yield();
        }
        EXPECT_TRUE(monitor_->watch(memory.range()));
        std::ranges::fill(memory.bytes().first(1), std::byte{1});
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
        while (asks_the_kernel()) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "it never stops asking";
            std::this_thread::yield();
        }
    }
};

TEST_P(QuietMonitor, ReportsTheCallersOwnReplacement) {
    Replaceable memory(GetParam(), kSize);
    for (int round = 0; round < 3; ++round) {
        watch_and_fall_quiet(memory);
        memory.replace();
        EXPECT_FALSE(still_trusts(memory.range()));
    }
}

INSTANTIATE_TEST_SUITE_P(Ways, QuietMonitor, testing::Values(Way::munmap, Way::madvise),
                         [](const auto& each) { return name_of(each.param); });

TEST_F(QuietMonitor, IsNotOvertakenByAThreadThatWakes) {
    constexpr int kRounds = 200;
    const Replaceable memory(Way::munmap, kSize);
    std::counting_semaphore<> go(0);
    std::counting_semaphore<> done(0);
    std::thread other([&] {
        for (int round = 0; round < kRounds; ++round) {
            go.acquire();
            map_over(memory);
            done.release();
        }
    });
    for (int round = 0; round < kRounds; ++round) {
        if (!HasFailure()) {
            watch_and_fall_quiet(memory);
        }
        go.release();
        await_new_pages(memory);
        const uint64_t before = requests_made;
        EXPECT_FALSE(still_trusts(memory.range()));
        EXPECT_GT(requests_made, before);
        done.acquire();
    }
    other.join();
}

TEST_F(QuietMonitor, AsksForAsLongAsANewThreadRuns) {
    const Replaceable memory(Way::munmap, kSize);
    watch_and_fall_quiet(memory);
    std::atomic<uint64_t> turns = 0;
    std::jthread other([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            ++turns;
        }
    });
    // That is long enough for it to be surveyed.
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
    while (std::chrono::steady_clock::now() < end) {
        for (const uint64_t before = turns; turns == before;) {
            std::this_thread::yield();
        }
        ASSERT_TRUE(asks_the_kernel());
    }
    other = {};
    watch_and_fall_quiet(memory);
}

TEST_F(Monitor, UnmappingOutlivesItWhileAChildHoldsItsDescriptor) {
    Replaceable memory(Way::munmap, kSize);
    ASSERT_TRUE(monitor_->watch(memory.range()));
    test::ChildProcess child([] {
        ::alarm(60);
        return ::pause();
    });
    monitor_.reset();
    memory.replace();
    EXPECT_EQ(child.poll(), test::ChildProcess::Event::none) << "munmap waited for the child's end";
}

}  // namespace
}  // namespace tl::os
