// Protection domains and registered memory.
#include "softdev/adapter/memory.hpp"

#include <sys/mman.h>

#include "softdev/adapter/fork.hpp"
#include "softdev/adapter/queue_charge.hpp"
#include "softdev/fabric/records.hpp"
#include "softdev/timed/pacer.hpp"

namespace softdev {
namespace {

constexpr const char* kRegisterCall = "ibv_reg_mr";
constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kKnownAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteChanges | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB;

// Anything longer is about to be refused.
constexpr size_t kLongestChargedRegion = size_t{1} << 40;

// MADV_POPULATE_READ and _WRITE of Linux 5.14, which older C libraries do not name.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

struct Pages {
    char* start;
    size_t bytes;
};

Pages pages_around(void* address, size_t length) {
    const uintptr_t page = getpagesize();
    const auto first = reinterpret_cast<uintptr_t>(address) / page * page;
    const uintptr_t end = (reinterpret_cast<uintptr_t>(address) + length + page - 1) / page * page;
    return {reinterpret_cast<char*>(first), end - first};
}

// Faults the pages in as pinning them would, which fails on the same memory.
bool can_pin(Pages pages, bool writable, bool every_page) {
    static const bool kernel_populates = madvise(fabric, 0, kPopulateRead) == 0;
    const int advice = writable ? kPopulateWrite : kPopulateRead;
    if (kernel_populates && every_page) {
        return madvise(pages.start, pages.bytes, advice) == 0;
    }
    const size_t page = getpagesize();
    return msync(pages.start, pages.bytes, MS_ASYNC) == 0 &&
           (!kernel_populates || (madvise(pages.start, page, advice) == 0 &&
                                  madvise(pages.start + pages.bytes - page, page, advice) == 0));
}

struct Mr : Object, ibv_mr {
    Mr(Context& owner, Pd& domain, RegionRecord& shared, size_t pinned)
        : Object(owner, SOFTDEV_MRS), ibv_mr{}, protection(&domain), record(shared), pinned_bytes(pinned) {
        context = &owner.context;
        pd = &domain;
        addr = reinterpret_cast<void*>(record.address);
        length = record.length;
        handle = record.index;
        lkey = record.lkey;
        rkey = record.lkey | kRemoteKeyBit;
        record.word = serial();
        owner.process.census.change(SOFTDEV_REGISTERED_BYTES, static_cast<int64_t>(pinned_bytes));
    }

    ~Mr() override {
        release_region(home().adapter, record);
        home().process.census.change(SOFTDEV_REGISTERED_BYTES, -static_cast<int64_t>(pinned_bytes));
    }

    Use<Pd> protection;
    RegionRecord& record;
    size_t pinned_bytes;
};

ibv_mr* register_memory(Pd& pd, void* address, size_t length, uint64_t iova, unsigned access) {
    Context& home = pd.home();
    const Charge charge([&](const Model& model) {
        const bool pins = (access & IBV_ACCESS_ON_DEMAND) == 0 && length <= kLongestChargedRegion;
        return model.registration(pins ? pages_around(address, length).bytes / getpagesize() : 0);
    });
    Lock lock;
    if (!home.may_create(kRegisterCall)) {
        return nullptr;
    }
    note_pinning();
    const unsigned asked = access;
    const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
    access &= ~IBV_ACCESS_OPTIONAL_RANGE & ~IBV_ACCESS_ON_DEMAND;
    if (on_demand && !home.settings.odp) {
        return home.refuse_creation(EOPNOTSUPP, kRegisterCall, "the device has no on-demand paging");
    }
    if ((access & ~kKnownAccess) != 0) {
        return home.refuse_creation(EINVAL, kRegisterCall, "unknown access flags");
    }
    if ((access & kRemoteChanges) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
        return home.refuse_creation(EINVAL, kRegisterCall,
                                    "remote write and atomic access need local write access");
    }
    if (length == 0 || length > UINTPTR_MAX - getpagesize() - reinterpret_cast<uintptr_t>(address)) {
        return home.refuse_creation(EINVAL, kRegisterCall, "the range is empty or wraps around");
    }
    if ((iova - reinterpret_cast<uintptr_t>(address)) % getpagesize() != 0) {
        return home.refuse_creation(EINVAL, kRegisterCall, "the iova and the address differ within a page");
    }
    const Pages pages = on_demand ? Pages{} : pages_around(address, length);
    const auto over_limit = [&] { return !on_demand && would_pass_memlock(home, pages.bytes); };
    if (!on_demand && !over_limit()) {
        // This can take long, and may wait for a userfaultfd thread of the program.
        lock.unlock();
        const bool pinned =
            can_pin(pages, (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0, home.settings.pin);
        lock.lock();
        if (!pinned) {
            return home.refuse_creation(EFAULT, kRegisterCall, "the memory is not mapped with that access");
        }
    }
    if (over_limit()) {
        return home.refuse_creation(ENOMEM, kRegisterCall, "it would exceed memlock");
    }
    RegionRecord* record = allocate_record(home.adapter.regions, home.process.id);
    if (record == nullptr) {
        return home.refuse_creation(ENOMEM, kRegisterCall, "the adapter has no more regions");
    }
    record->lkey = (record->index + 1) << kKeyTagBits | (record->lkey + 1) % kRemoteKeyBit;
    record->access = access;
    record->pd = pd.serial();
    record->iova = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
    record->address = reinterpret_cast<uintptr_t>(address);
    record->length = length;
    home.process.census.note_registration(asked);
    return home.create<Mr>(pd, *record, pages.bytes);
}

}  // namespace
}  // namespace softdev

using namespace softdev;

ibv_pd* own::ibv_alloc_pd(ibv_context* context) {
    const Lock lock;
    Context& home = context_of(context);
    return home.may_create("ibv_alloc_pd") ? home.create<Pd>() : nullptr;
}

int own::ibv_dealloc_pd(ibv_pd* pd) {
    return context_of(pd->context).destroy(*static_cast<Pd*>(pd), "ibv_dealloc_pd");
}

ibv_mr* own::ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
    return register_memory(*static_cast<Pd*>(pd), address, length, iova, access);
}

ibv_mr* own::ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
    return register_memory(*static_cast<Pd*>(pd), address, length, iova, access);
}

ibv_mr* own::ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
    return register_memory(*static_cast<Pd*>(pd), address, length, reinterpret_cast<uintptr_t>(address),
                           access);
}

int own::ibv_dereg_mr(ibv_mr* mr) {
    return context_of(mr->context).destroy(*static_cast<Mr*>(mr), "ibv_dereg_mr");
}
