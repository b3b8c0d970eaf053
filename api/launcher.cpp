#include "api/launcher.hpp"

#include <pmix.h>
#include <unistd.h>

#include <cstdlib>

#include "core/base/text.hpp"
#include "os/standard_streams.hpp"

namespace tl {
namespace {

// Up to this size every node gets all addresses at the start. Beyond it each is fetched when first needed.
constexpr uint32_t kLargestCollectedJob = 4096;
constexpr int kLookupSeconds = 60;

// Fetches that nobody waits for. Those from a silent host keep their places until they time out.
constexpr long kMostFetches = 256;
constexpr int kFetchSeconds = 5;

// PMIx keeps this count, so that the library needs no state of its own across endpoints.
constexpr const char* kJoinsKey = "trunkline.joins";

struct ReleaseValue {
    void operator()(pmix_value_t* value) const noexcept { PMIX_VALUE_RELEASE(value); }
};
using Value = std::unique_ptr<pmix_value_t, ReleaseValue>;

pmix_proc_t process_of(const std::string& job, pmix_rank_t rank) {
    pmix_proc_t process{};
    job.copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

template <typename Data>
pmix_info_t directive(const char* key, Data data, pmix_data_type_t type) {
    pmix_info_t info{};
    PMIX_INFO_LOAD(&info, key, &data, type);
    return info;
}

Value get(const pmix_proc_t& process, const char* key, const pmix_info_t& how, pmix_data_type_t type) {
    // PMIx opens the files of its shared store as it needs them.
    const os::StandardStreamGuard guard;
    pmix_value_t* found = nullptr;
    const pmix_status_t status = PMIx_Get(&process, key, &how, 1, &found);
    Value value(status == PMIX_SUCCESS ? found : nullptr);
    return value && value->type == type ? std::move(value) : Value();
}

std::vector<std::byte> address_in(const Value& value) {
    if (!value || value->data.bo.size <= 1) {
        return {};
    }
    const auto* bytes = reinterpret_cast<const std::byte*>(value->data.bo.bytes);
    return {bytes, bytes + value->data.bo.size};
}

// What PMIx may read until it has answered. It keeps the answer in this process's store.
struct Fetch {
    pmix_proc_t process;
    std::string key;
    pmix_info_t how;
    std::shared_ptr<int> place;
};

// The callback leaves the value alone. PMIx 4.2 then leaks it, once for a rank, but the standard has PMIx
// free it.
void send_for(std::unique_ptr<Fetch> fetch) {
    const auto on_answer = [](pmix_status_t /*status*/, pmix_value_t* /*value*/, void* state) {
        delete static_cast<Fetch*>(state);
    };
    Fetch* const pending = fetch.release();
    if (PMIx_Get_nb(&pending->process, pending->key.c_str(), &pending->how, 1, on_answer, pending) !=
        PMIX_SUCCESS) {
        delete pending;
    }
}

void check(pmix_status_t status, const char* call) {
    if (status != PMIX_SUCCESS) {
        throw Error(Status::launcher,
                    concat("joining the job: ", call, " failed: ", PMIx_Error_string(status)));
    }
}

// A forked child inherits the handler, but not PMIx's thread, and must leave its parent's session alone.
void finalize_at_exit() {
    static const pid_t kJoiner = ::getpid();
    std::atexit([] {
        if (::getpid() == kJoiner) {
            PMIx_Finalize(nullptr, 0);
        }
    });
}

void refuse_slurm_step_without_pmix() {
    const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
    if (tasks != nullptr && std::strtoul(tasks, nullptr, 10) > 1) {
        throw Error(Status::launcher,
                    concat("this Slurm step has ", tasks,
                           " tasks but no PMIx to join them; start it with srun --mpi=pmix"));
    }
}

}  // namespace

std::unique_ptr<Launcher> Launcher::find() {
    if (std::getenv("PMIX_NAMESPACE") == nullptr) {
        refuse_slurm_step_without_pmix();
        return nullptr;
    }
    pmix_proc_t self{};
    check(PMIx_Init(&self, nullptr, 0), "PMIx_Init");
    std::unique_ptr<Launcher> launcher(new Launcher);
    launcher->job_ = self.nspace;
    launcher->rank_ = Rank{self.rank};

    const pmix_info_t at_hand = directive(PMIX_OPTIONAL, true, PMIX_BOOL);
    const Value size =
        get(process_of(launcher->job_, PMIX_RANK_WILDCARD), PMIX_JOB_SIZE, at_hand, PMIX_UINT32);
    check(size ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND, "asking for the job's size");
    launcher->job_size_ = size->data.uint32;

    const Value earlier = get(self, kJoinsKey, at_hand, PMIX_UINT32);
    pmix_value_t joins{.type = PMIX_UINT32, .data = {}};
    joins.data.uint32 = earlier ? earlier->data.uint32 + 1 : 0;
    check(PMIx_Store_internal(&self, kJoinsKey, &joins), "PMIx_Store_internal");
    // PMIx forgets the count with its last user, and the launcher forgets no key. So the first join of a
    // process stays initialised, to be finalised when the process exits.
    if (!earlier) {
        check(PMIx_Init(&self, nullptr, 0), "PMIx_Init");
        finalize_at_exit();
    }
    launcher->key_ = concat("trunkline.address.", joins.data.uint32);
    return launcher;
}

Launcher::~Launcher() {
    const os::StandardStreamGuard guard;
    PMIx_Finalize(nullptr, 0);
}

uint64_t Launcher::job_key() const {
    return fingerprint(concat(job_, "/", key_));
}

uint32_t Launcher::ranks_on_host() const {
    const Value count = get(process_of(job_, PMIX_RANK_WILDCARD), PMIX_LOCAL_SIZE,
                            directive(PMIX_OPTIONAL, true, PMIX_BOOL), PMIX_UINT32);
    return count ? count->data.uint32 : 0;
}

void Launcher::publish(Bytes address) const {
    char nothing = 0;
    pmix_value_t value{.type = PMIX_BYTE_OBJECT, .data = {}};
    value.data.bo.bytes =
        address.empty() ? &nothing : const_cast<char*>(reinterpret_cast<const char*>(address.data()));
    value.data.bo.size = std::max<size_t>(address.size(), 1);
    check(PMIx_Put(PMIX_GLOBAL, key_.c_str(), &value), "PMIx_Put");
    check(PMIx_Commit(), "PMIx_Commit");
    const pmix_proc_t all = process_of(job_, PMIX_RANK_WILDCARD);
    const pmix_info_t collect = directive(PMIX_COLLECT_DATA, job_size_ <= kLargestCollectedJob, PMIX_BOOL);
    check(PMIx_Fence(&all, 1, &collect, 1), "PMIx_Fence");
}

// PMIx joins a request to an earlier one for the same rank, and so to a fetch's shorter timeout.
std::vector<std::byte> Launcher::look_up(Rank rank) const {
    const auto ask = [&] {
        return get(process_of(job_, number(rank)), key_.c_str(),
                   directive(PMIX_TIMEOUT, kLookupSeconds, PMIX_INT), PMIX_BYTE_OBJECT);
    };
    const bool may_be_joined = fetches_.use_count() > 1;
    const Value value = ask();
    return value || !may_be_joined ? address_in(value) : address_in(ask());
}

std::vector<std::byte> Launcher::look_up_at_hand(Rank rank) const {
    const pmix_proc_t process = process_of(job_, number(rank));
    const Value value =
        get(process, key_.c_str(), directive(PMIX_OPTIONAL, true, PMIX_BOOL), PMIX_BYTE_OBJECT);
    if (!value && fetches_.use_count() <= kMostFetches) {
        send_for(std::make_unique<Fetch>(
            Fetch{process, key_, directive(PMIX_TIMEOUT, kFetchSeconds, PMIX_INT), fetches_}));
    }
    return address_in(value);
}

}  // namespace tl
