// This process's mapping of the fabric: its blocks, tables of records, hosts and processes.
// Every function here is lock-free, and needs attach_fabric() to have succeeded.
#pragma once

#include <linux/futex.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "softdev/fabric/layout.hpp"

namespace softdev {

// Maps the launcher's fabric, or makes a private one. Returns what went wrong, or "". Not thread-safe.
[[nodiscard]] std::string attach_fabric();

// The process whose descendants make up the fabric.
pid_t fabric_founder();

extern FabricRecord* fabric;

// Under valgrind, the part of the fabric that holds no block counts as inaccessible.
extern std::atomic<uint64_t> hidden_from;
void reveal_used_blocks();

template <typename Type>
Type* at(Offset offset) {
    if (offset >= hidden_from.load(std::memory_order_relaxed)) [[unlikely]] {
        reveal_used_blocks();
    }
    return reinterpret_cast<Type*>(reinterpret_cast<char*>(fabric) + offset * kGrain);
}

inline Offset offset_of(const void* place) {
    return static_cast<Offset>((static_cast<const char*>(place) - reinterpret_cast<char*>(fabric)) / kGrain);
}

inline uint64_t next_serial() {
    return ++fabric->serials;
}

// Returns zeroed memory, or 0 when the fabric is full.
Offset allocate_block(size_t bytes);
void free_block(Offset block, size_t bytes);

// Items are positive numbers, and `link` is the place in an item that the list may use.
void push_free(FreeList& list, uint32_t item, std::atomic<uint32_t>& link);

template <typename LinkOf>
uint32_t pop_free(FreeList& list, LinkOf link_of) {
    uint64_t top = list.top;
    while (const auto item = static_cast<uint32_t>(top)) {
        const uint64_t changes = (top >> 32) + 1;
        if (list.top.compare_exchange_weak(top, changes << 32 | link_of(item))) {
            return item;
        }
    }
    return 0;
}

template <typename Type>
Type* find_record(Table<Type>& table, uint32_t index) {
    const Offset chunk = index < kRecordsPerTable ? table.chunks[index / kRecordsPerChunk].load() : 0;
    return chunk == 0 ? nullptr : at<Type>(chunk) + index % kRecordsPerChunk;
}

// Takes the number that was freed last, so that a stale one soon names something else.
template <typename Type>
Type* allocate_record(Table<Type>& table, ProcessId owner) {
    const uint32_t reused =
        pop_free(table.free, [&](uint32_t item) { return find_record(table, item - 1)->next_free.load(); });
    const uint32_t index = reused != 0 ? reused - 1 : table.used++;
    if (index < kRecordsPerTable && find_record(table, index) == nullptr) {
        const Offset chunk = allocate_block(sizeof(Type) * kRecordsPerChunk);
        Offset none = 0;
        if (chunk != 0 && !table.chunks[index / kRecordsPerChunk].compare_exchange_strong(none, chunk)) {
            free_block(chunk, sizeof(Type) * kRecordsPerChunk);
        }
    }
    Type* record = find_record(table, index);
    if (record != nullptr) {
        record->index = index;
        record->owner = owner;
    }
    return record;
}

template <typename Type>
void free_record(Table<Type>& table, Type& record) {
    record.owner = 0;
    push_free(table.free, record.index + 1, record.next_free);
}

template <typename Type, typename Visit>
void for_each_record(Table<Type>& table, Visit visit) {
    const uint32_t used = std::min(table.used.load(), kRecordsPerTable);
    for (uint32_t index = 0; index < used; ++index) {
        if (Type* record = find_record(table, index)) {
            visit(*record);
        }
    }
}

// Returns the host's number, adding the host if it is new; kMaxHosts if there is no room.
uint32_t find_or_add_host(std::string_view name);

inline HostRecord* find_host(uint32_t number) {
    const Offset host = number < kMaxHosts ? fabric->hosts[number].load() : 0;
    return host == 0 ? nullptr : at<HostRecord>(host);
}

inline uint32_t slot_of(ProcessId id) {
    return id % kMaxProcesses;
}

inline ProcessRecord& process_record(ProcessId id) {
    return fabric->processes[slot_of(id)];
}

inline bool has_died(const ProcessRecord& process) {
    return (__atomic_load_n(&process.life.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED) != 0;
}

inline bool is_alive(ProcessId id) {
    return id != 0 && !has_died(process_record(id)) && process_record(id).id == id;
}

// Enters this process, which counts as alive for as long as the calling thread is. 0 if there is no room.
ProcessId enrol_process();

// Wakes a process's engine. Only the engine clears `asleep`, so a caller that stops halfway through
// takes nobody else's wake-up with it.
void ring_doorbell(ProcessRecord& process);
void call_attention(ProcessRecord& process, uint32_t reasons);

// Changes the fabric's count of live objects, and with it the peak.
void count_in_fabric(softdev_object kind, int64_t change);

}  // namespace softdev
