#include "os/memory_monitor.hpp"

#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdarg>
#include <fstream>
#include <thread>

#include "os/mapping.hpp"
#include "tests/verbs/replaceable_memory.hpp"

namespace {
// Stands for another thread, which unmaps this just before the next range is enrolled.
thread_local std::span<std::byte> to_unmap_meanwhile;

// Stands for a kernel before 6.11, which cannot be asked about one mapping.
thread_local bool is_old_kernel = false;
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

// The addresses are free again before the unmapping thread has even queued its event.
TEST_F(Monitor, IsNotOvertakenByAnotherThreadsUnmapping) {
    for (int round = 0; round < 200; ++round) {
        const Replaceable memory(Way::munmap, kSize);
        monitor_->take_changes();
        ASSERT_TRUE(monitor_->watch(memory.range()));
        std::ranges::fill(memory.bytes().first(1), std::byte{1});
        void* address = memory.bytes().data();
        std::thread other([&] {
            EXPECT_EQ(::mmap(address, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                             -1, 0),
                      address);
        });
        unsigned char resident = 1;
        // Only the old pages are ever touched, so a page that is not resident is a new one.
        while (::mincore(address, 1, &resident) == 0 && (resident & 1) != 0) {
            std::this_thread::yield();
        }
        EXPECT_FALSE(still_trusts(memory.range()));
        other.join();
    }
}

TEST_F(Monitor, UnmappingOutlivesItWhileAChildHoldsItsDescriptor) {
    Replaceable memory(Way::munmap, kSize);
    ASSERT_TRUE(monitor_->watch(memory.range()));
    const pid_t child = ::fork();
    if (child == 0) {
        ::alarm(60);
        ::pause();
    }
    monitor_.reset();
    memory.replace();
    EXPECT_EQ(::waitpid(child, nullptr, WNOHANG), 0) << "munmap waited for the child's end";
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace tl::os
