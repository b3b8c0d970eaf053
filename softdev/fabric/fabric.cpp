#include "softdev/fabric/fabric.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "softdev/fabric/memory_file.hpp"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#endif

namespace softdev {

FabricRecord* fabric = nullptr;
std::atomic<uint64_t> hidden_from = UINT64_MAX;

namespace {

// Blocks of this size and more are aligned to it, and give their pages back when freed.
constexpr size_t kLargeBlock = size_t{64} << 10;
constexpr uint64_t kFirstGrain = (sizeof(FabricRecord) / kLargeBlock + 1) * kLargeBlock / kGrain;

pid_t founder = 0;

uint32_t size_class_of(size_t bytes) {
    return std::bit_width((std::max(bytes, kGrain) - 1) / kGrain);
}

std::atomic<uint32_t>& link_in(Offset block) {
    return *at<std::atomic<uint32_t>>(block);
}

template <typename Number>
void raise_to(std::atomic<Number>& peak, Number value) {
    Number seen = peak;
    while (seen < value && !peak.compare_exchange_weak(seen, value)) {
    }
}

// Its leak check would read every page, and so make them all resident.
void hide_from_valgrind() {
#ifdef VALGRIND_MAKE_MEM_NOACCESS
    if (RUNNING_ON_VALGRIND != 0) {
        char* first_hidden = reinterpret_cast<char*>(fabric) + kFirstGrain * kGrain;
        static_cast<void>(VALGRIND_MAKE_MEM_NOACCESS(first_hidden, kFabricBytes - kFirstGrain * kGrain));
        hidden_from = kFirstGrain;
    }
#endif
}

void hold_for_life(pthread_mutex_t& life) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&life);
}

}  // namespace

std::string attach_fabric() {
    if (fabric != nullptr) {
        return {};
    }
    const char* location = std::getenv(kFabricVariable);
    const bool launched = location != nullptr && *location != '\0';
    founder = getpid();
    const int file = launched ? open_memory_file(location, founder) : create_memory_file();
    if (file < 0) {
        if (!launched) {
            return explain_failed_creation(errno);
        }
        const std::string cause = std::strerror(errno);
        return "cannot reach the fabric at " + std::string(kFabricVariable) + "=" + location + ": " + cause +
               "; its launcher must be running, as the same user and in the same PID namespace";
    }
    void* memory = mmap(nullptr, kFabricBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    const int error = errno;
    close(file);
    if (memory == MAP_FAILED) {
        return "cannot map the fabric's " + std::to_string(kFabricBytes >> 30) +
               " GiB of address space: " + std::strerror(error) + "; see ulimit -v";
    }
    madvise(memory, kFabricBytes, MADV_DONTDUMP);
    fabric = static_cast<FabricRecord*>(memory);
    hide_from_valgrind();
    return {};
}

void reveal_used_blocks() {
#ifdef VALGRIND_MAKE_MEM_DEFINED
    const uint64_t first = hidden_from;
    const uint64_t end = kFirstGrain + fabric->grains_used;
    char* start = reinterpret_cast<char*>(fabric) + first * kGrain;
    static_cast<void>(VALGRIND_MAKE_MEM_DEFINED(start, (end - first) * kGrain));
    raise_to(hidden_from, end);
#endif
}

pid_t fabric_founder() {
    return founder;
}

void push_free(FreeList& list, uint32_t item, std::atomic<uint32_t>& link) {
    uint64_t top = list.top;
    do {
        link = static_cast<uint32_t>(top);
    } while (!list.top.compare_exchange_weak(top, ((top >> 32) + 1) << 32 | item));
}

Offset allocate_block(size_t bytes) {
    const uint32_t size_class = size_class_of(bytes);
    const Offset reused =
        pop_free(fabric->free_blocks[size_class], [](Offset block) { return link_in(block).load(); });
    if (reused != 0) {
        link_in(reused) = 0;
        return reused;
    }
    const uint64_t grains = uint64_t{1} << size_class;
    const uint64_t alignment = std::min(grains, kLargeBlock / kGrain);
    uint64_t used = fabric->grains_used;
    uint64_t start = 0;
    do {
        start = (used + alignment - 1) / alignment * alignment;
        if ((kFirstGrain + start + grains) * kGrain > kFabricBytes) {
            return 0;
        }
    } while (!fabric->grains_used.compare_exchange_weak(used, start + grains));
    return static_cast<Offset>(kFirstGrain + start);
}

void free_block(Offset block, size_t bytes) {
    const uint32_t size_class = size_class_of(bytes);
    const size_t whole = kGrain << size_class;
    if (whole < kLargeBlock || madvise(at<char>(block), whole, MADV_REMOVE) != 0) {
        std::memset(at<char>(block), 0, bytes);
    }
    push_free(fabric->free_blocks[size_class], block, link_in(block));
}

uint32_t find_or_add_host(std::string_view name) {
    name = name.substr(0, kHostNameBytes - 1);
    for (uint32_t number = 0; number < kMaxHosts; ++number) {
        if (find_host(number) == nullptr) {
            const Offset added = allocate_block(sizeof(HostRecord));
            if (added == 0) {
                break;
            }
            name.copy(at<HostRecord>(added)->name, name.size());
            Offset none = 0;
            if (!fabric->hosts[number].compare_exchange_strong(none, added)) {
                free_block(added, sizeof(HostRecord));
            }
        }
        if (find_host(number)->name == name) {
            return number;
        }
    }
    return kMaxHosts;
}

ProcessId enrol_process() {
    for (uint32_t slot = 0; slot < kMaxProcesses; ++slot) {
        ProcessRecord& process = fabric->processes[slot];
        if (process.taken || process.taken.exchange(true)) {
            continue;
        }
        raise_to(fabric->process_slots_used, slot + 1);
        hold_for_life(process.life);
        struct stat pid_namespace {};
        stat("/proc/self/ns/pid", &pid_namespace);
        process.pid_namespace = pid_namespace.st_ino;
        process.engine_thread = gettid();
        process.reaper = 0;
        const uint32_t incarnation = fabric->incarnations++ % (UINT32_MAX / kMaxProcesses) + 1;
        process.id = incarnation * kMaxProcesses + slot;
        return process.id;
    }
    return 0;
}

void ring_doorbell(ProcessRecord& process) {
    ++process.doorbell;
    if (process.asleep) {
        syscall(SYS_futex, &process.doorbell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
    }
}

void call_attention(ProcessRecord& process, uint32_t reasons) {
    process.attention |= reasons;
    ring_doorbell(process);
}

void count_in_fabric(softdev_object kind, int64_t change) {
    raise_to(fabric->peak[kind], fabric->live[kind] += change);
}

}  // namespace softdev
