#include "os/memory_monitor.hpp"

#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdarg>
#include <thread>

#include "os/mapping.hpp"
#include "tests/verbs/replaceable_memory.hpp"

namespace {
// Stands for another thread, which unmaps this just before the next range is enrolled.
thread_local std::span<std::byte> to_unmap_meanwhile;
}  // namespace

int ioctl(int fd, unsigned long request, ...) noexcept {
    va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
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
    const auto areas = memory_areas(memory.range());
    EXPECT_EQ(areas.size(), 1);
    memory.replace();
    EXPECT_FALSE(still_trusts(part));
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
