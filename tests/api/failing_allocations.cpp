#include "tests/api/failing_allocations.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unwind.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <new>
#include <string_view>

namespace test {
namespace {

struct CodeRange {
    uintptr_t start = 0;
    uintptr_t end = 0;

    bool holds(uintptr_t address) const { return address >= start && address < end; }
};

// The library tries some allocations only twice a second, and a long row of those would last for minutes.
constexpr std::chrono::milliseconds kLongestRow{100};

std::atomic<std::chrono::steady_clock::time_point> end_of_row;
CodeRange library_code;
CodeRange runtime_code;  // libstdc++, which allocates for whoever calls it
FailingAllocations::Plan failure_plan;
std::atomic<bool> is_failing = false;
std::atomic<uint64_t> allocations_seen = 0;
std::atomic<uint64_t> allocations_failed = 0;

int find_code(dl_phdr_info* object, size_t /*size*/, void* /*state*/) {
    const std::string_view name = object->dlpi_name;
    for (int index = 0; index < object->dlpi_phnum; ++index) {
        const auto& segment = object->dlpi_phdr[index];
        const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
        if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) {
            continue;
        }
        if (name.find("/libtrunkline.so") != std::string_view::npos) {
            library_code = {start, start + segment.p_memsz};
        } else if (name.find("/libstdc++.so") != std::string_view::npos) {
            runtime_code = {start, start + segment.p_memsz};
        }
    }
    return 0;
}

// The first return address from `start` on that is outside the runtime.
uintptr_t caller_from(uintptr_t start) {
    struct Walk {
        uintptr_t address;
        bool has_started;
    } walk{start, false};
    const auto step = [](_Unwind_Context* frame, void* state) {
        auto& [address, has_started] = *static_cast<Walk*>(state);
        has_started = has_started || _Unwind_GetIP(frame) == address;
        address = has_started ? _Unwind_GetIP(frame) : address;
        return runtime_code.holds(address) ? _URC_NO_REASON : _URC_END_OF_STACK;
    };
    if (runtime_code.holds(start)) {
        _Unwind_Backtrace(step, &walk);
    }
    return walk.address;
}

bool fails_for(void* return_address) {
    if (!is_failing || !library_code.holds(caller_from(reinterpret_cast<uintptr_t>(return_address)))) {
        return false;
    }
    const uint64_t seen = allocations_seen++;
    const uint64_t place = failure_plan.period == 0 ? seen : seen % failure_plan.period;
    const auto now = std::chrono::steady_clock::now();
    if (place == failure_plan.first) {
        end_of_row = now + kLongestRow;
    }
    const bool is_in_row = place >= failure_plan.first && place - failure_plan.first < failure_plan.count;
    const bool fails = is_in_row && now < end_of_row.load();
    allocations_failed += fails ? 1 : 0;
    return fails;
}

void* allocate_or_null(size_t size, void* return_address) {
    return fails_for(return_address) ? nullptr : std::malloc(size == 0 ? 1 : size);
}

void* allocate_or_throw(size_t size, void* return_address) {
    void* memory = allocate_or_null(size, return_address);
    if (memory == nullptr) {
        throw std::bad_alloc();
    }
    return memory;
}

}  // namespace

FailingAllocations::FailingAllocations(const Plan& plan) {
    ::dl_iterate_phdr(find_code, nullptr);
    failure_plan = plan;
    allocations_seen = 0;
    is_failing = true;
}

FailingAllocations::~FailingAllocations() {
    is_failing = false;
}

uint64_t FailingAllocations::failures() {
    return allocations_failed;
}

}  // namespace test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the system's own are reserved names
void* operator new(size_t size) {
    return test::allocate_or_throw(size, __builtin_return_address(0));
}
void* operator new[](size_t size) {
    return test::allocate_or_throw(size, __builtin_return_address(0));
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return test::allocate_or_null(size, __builtin_return_address(0));
}
void* operator new[](size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return test::allocate_or_null(size, __builtin_return_address(0));
}
void operator delete(void* memory) noexcept {
    std::free(memory);
}
void operator delete[](void* memory) noexcept {
    std::free(memory);
}
void operator delete(void* memory, size_t /*size*/) noexcept {
    std::free(memory);
}
void operator delete[](void* memory, size_t /*size*/) noexcept {
    std::free(memory);
}

// The thread sanitizer maps memory before it can run instrumented code, and its tests fail no allocation.
#ifndef __SANITIZE_THREAD__
extern "C" void* mmap(void* address, size_t length, int protection, int flags, int descriptor,
                      off_t offset) noexcept {
    static const auto kNext = reinterpret_cast<decltype(&mmap)>(::dlsym(RTLD_NEXT, "mmap"));
    if (test::fails_for(__builtin_return_address(0))) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return kNext(address, length, protection, flags, descriptor, offset);
}
#endif
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
