#include "os/memory_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace tl::os {
namespace {

constexpr size_t kMostRemembered = 256;

// Nothing reports that refused memory has gone, so refusals are forgotten after this many uses.
constexpr unsigned kRefusalLifetime = 1024;

// UFFD_USER_MODE_ONLY, which old headers lack. A kernel that knows it also leaves pinned pages with the
// parent in a fork, and so a fork is no change.
constexpr int kUserModeOnly = 1;

// Likewise UFFDIO_REGISTER_MODE_WP and UFFDIO_WRITEPROTECT.
constexpr uint64_t kWriteProtectMode = 2;
struct WriteProtect {
    uffdio_range range;
    uint64_t mode;
};
constexpr unsigned long kWriteProtect = _IOWR(UFFDIO, 6, WriteProtect);

Descriptor open_events() {
    const long number = ::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly);
    Descriptor events = own_or_throw(static_cast<int>(number), "userfaultfd");
    uffdio_api api{
        .api = UFFD_API,
        .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
    if (::ioctl(events.get(), UFFDIO_API, &api) != 0) {
        throw_errno("asking userfaultfd for events");
    }
    if ((api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
        errno = EOPNOTSUPP;
        throw_errno("asking userfaultfd for its write-protect mode");
    }
    return events;
}

AddressRange extent_of(const std::vector<MemoryArea>& areas) noexcept {
    return areas.empty() ? AddressRange{} : AddressRange{areas.front().range.begin, areas.back().range.end};
}

bool any_contains(const std::vector<AddressRange>& ranges, AddressRange range) {
    return std::ranges::any_of(ranges, [&](AddressRange each) { return each.contains(range); });
}

void remember(std::vector<AddressRange>& ranges, AddressRange range) {
    if (ranges.size() == kMostRemembered) {
        ranges.erase(ranges.begin());
    }
    ranges.push_back(range);
}

}  // namespace

MemoryMonitor::MemoryMonitor()
    : events_(open_events()), reader_("trunkline-unmap", [this] { read_events(); }) {
    // A starting thread may unmap memory, which must not be watched by then.
    started_.wait(false);
}

MemoryMonitor::~MemoryMonitor() {
    withdraw_all();
    while (is_changing()) {
        ::sched_yield();
    }
    stopping_ = true;
    stop_.signal();
}

// Whole mappings are watched, since the kernel would split one for a part, and mremap fails across a split.
bool MemoryMonitor::watch(AddressRange range) {
    if (any_contains(watched_, range)) {
        return true;
    }
    if (any_contains(refused_, range)) {
        if (++refusals_ % kRefusalLifetime == 0) {
            refused_.clear();
        }
        return false;
    }
    const std::vector<MemoryArea> areas = memory_areas(range);
    const AddressRange all = extent_of(areas);
    if (!all.contains(range) || !std::ranges::all_of(areas, &MemoryArea::private_anonymous) || !enrol(all)) {
        remember(refused_, areas.size() == 1 ? all : range);
        return false;
    }
    // Another thread may have unmapped a part before it was enrolled, and what fills that hole is not
    // watched. It cannot merge with a mapping that is, so the list now tells them apart.
    remember(watched_, extent_of(memory_areas(range)));
    return true;
}

std::optional<std::span<const AddressRange>> MemoryMonitor::take_changes() noexcept {
    if (is_changing()) {
        return std::nullopt;
    }
    std::span<const AddressRange> changes;
    {
        const std::lock_guard lock(recording_);
        std::copy_n(changes_.begin(), change_count_, taken_.begin());
        changes = std::span(taken_).first(std::exchange(change_count_, 0));
    }
    for (const AddressRange change : changes) {
        std::erase_if(watched_, [&](AddressRange each) { return each.overlaps(change); });
    }
    return changes;
}

// No page is ever protected, so no fault comes. The other mode would break read(2) into untouched pages.
bool MemoryMonitor::enrol(AddressRange range) const noexcept {
    uffdio_register request{.range = {range.begin, range.size()}, .mode = kWriteProtectMode};
    return ::ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

// Closing the descriptor is not enough: a forked child may hold it open, and then munmap would wait for ever.
// Watched memory may have moved, so every mapping is tried; enrolling fails for another monitor's.
void MemoryMonitor::withdraw_all() const noexcept {
    try {
        for (const MemoryArea& area : memory_areas(kAllAddresses)) {
            if (area.private_anonymous && enrol(area.range)) {
                uffdio_range range{area.range.begin, area.range.size()};
                ::ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
            }
        }
    } catch (const std::bad_alloc&) {
        return;
    }
}

// From before a change until its event has been read, the kernel answers EAGAIN even to an empty request.
bool MemoryMonitor::is_changing() const noexcept {
    WriteProtect nothing{};
    return ::ioctl(events_.get(), kWriteProtect, &nothing) != 0 && errno == EAGAIN;
}

void MemoryMonitor::read_events() noexcept {
    started_ = true;
    started_.notify_one();
    while (!stopping_) {
        sleep_until(kNever, {events_.get(), stop_.descriptor()});
        const std::lock_guard lock(recording_);
        uffd_msg message{};
        while (::read(events_.get(), &message, sizeof message) == sizeof message) {
            if (message.event == UFFD_EVENT_REMAP) {
                record({message.arg.remap.from, message.arg.remap.from + message.arg.remap.len});
            } else {
                record({message.arg.remove.start, message.arg.remove.end});
            }
        }
    }
}

void MemoryMonitor::record(AddressRange range) noexcept {
    const auto recorded = std::span(changes_).first(change_count_);
    if (std::ranges::any_of(recorded, [&](AddressRange each) { return each.contains(range); })) {
        return;
    }
    if (change_count_ == kMostChanges) {
        change_count_ = 0;
        range = kAllAddresses;
    }
    changes_[change_count_++] = range;
}

}  // namespace tl::os
