#include "softdev/mlx5/device_file.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "softdev/mlx5/doorbells.hpp"
#include "softdev/mlx5/ioctl_methods.hpp"
#include "softdev/mlx5/write_commands.hpp"

namespace softdev::mlx5 {
namespace {

// The driver maps its doorbell pages from the file, at offsets that encode what it wants. None lies beyond
// this.
constexpr off_t kMappablePages = off_t{1} << 12;

// The size of every ring and receive WQE is a power of two, and the driver keeps one entry of an SRQ or a
// completion queue empty.
void round_limits_down(Settings& settings) {
    settings.max_sge = std::bit_floor(settings.max_sge);
    settings.max_qp_wr = std::bit_floor(settings.max_qp_wr);
    settings.max_srq_wr = std::bit_floor(settings.max_srq_wr + 1) - 1;
    settings.max_cqe = std::bit_floor(settings.max_cqe + 1) - 1;
}

const Object* event_source(const Resource& resource) {
    return std::visit(
        [](auto object) -> const Object* {
            if constexpr (std::is_convertible_v<decltype(object), const Object*>) {
                return object;
            }
            return nullptr;
        },
        resource.object);
}

}  // namespace

// A forked child has only the real descriptor. At the end of a file that cannot grow, its commands fail.
int DeviceFile::open(const Node& node) {
    // Growing a file beyond the limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
                        limit.rlim_cur <= static_cast<rlim_t>(kMappablePages * getpagesize())) {
        errno = EFBIG;
        return -1;
    }
    const int descriptor = memfd_create("softdev-uverbs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor >= 0 &&
        (ftruncate(descriptor, kMappablePages * getpagesize()) != 0 ||
         fcntl(descriptor, F_ADD_SEALS, F_SEAL_GROW) != 0 || lseek(descriptor, 0, SEEK_END) < 0)) {
        close(descriptor);
        return -1;
    }
    return enter_file(descriptor, std::make_shared<DeviceFile>(node));
}

DeviceFile::~DeviceFile() {
    if (home_ == nullptr) {
        return;
    }
    Lock lock;
    stop_scanning(card_);
    // The driver may have freed its rings already.
    for (Cq* cq : home_->cqs) {
        cq->hand_over_to(nullptr);
    }
    lock.unlock();
    own::ibv_close_device(&home_->context);
}

void DeviceFile::open_context() {
    require(home_ == nullptr, EINVAL, "the file has a context already");
    ibv_context* context = check(own::ibv_open_device(node_.device));
    Lock lock;
    if (const int error = start_scanning(card_)) {
        lock.unlock();
        own::ibv_close_device(context);
        throw Refusal{error, "cannot start the thread that reads doorbells"};
    }
    home_ = &context_of(context);
    round_limits_down(home_->settings);
}

Context& DeviceFile::home() const {
    require(home_ != nullptr, EINVAL, "the file has no context yet");
    return *home_;
}

uint32_t DeviceFile::add(const Resource& resource) {
    const Lock lock;
    if (free_handles_.empty()) {
        free_handles_.push_back(resources_.size());
        resources_.emplace_back();
    }
    const uint32_t handle = free_handles_.back();
    free_handles_.pop_back();
    resources_[handle] = resource;
    if (const Object* source = event_source(resource)) {
        event_sources_[source] = handle;
    }
    return handle;
}

Resource DeviceFile::remove(uint32_t handle) {
    const Lock lock;
    event_sources_.erase(event_source(resources_[handle]));
    free_handles_.push_back(handle);
    return std::exchange(resources_[handle], {});
}

const Resource* DeviceFile::resource_at(uint32_t handle) const {
    const bool exists = handle < resources_.size() && resources_[handle].object.index() != 0;
    return exists ? &resources_[handle] : nullptr;
}

Resource* DeviceFile::resource_of(const Object* object) {
    const auto found = event_sources_.find(object);
    return found == event_sources_.end() ? nullptr : &resources_[found->second];
}

template <typename Command>
int DeviceFile::run(Command command) {
    const std::lock_guard one_at_a_time(command_mutex_);
    try {
        command();
        return 0;
    } catch (const Refusal& refusal) {
        if (home_ != nullptr && refusal.reason != nullptr) {
            const Lock lock;
            home_->refuse(refusal.error, "a uverbs command", refusal.reason);
        }
        return -refusal.error;
    }
}

ssize_t DeviceFile::write(std::span<const std::byte> bytes) {
    const int result = run([&] { run_written_command(*this, bytes); });
    return result == 0 ? static_cast<ssize_t>(bytes.size()) : result;
}

int DeviceFile::ioctl(unsigned long request, void* argument) {
    if (request != RDMA_VERBS_IOCTL || !has_ioctl_) {
        return -ENOTTY;
    }
    return run([&] { run_method(*this, *static_cast<ib_uverbs_ioctl_hdr*>(argument)); });
}

}  // namespace softdev::mlx5
