#include "softdev/mlx5/event_files.hpp"

#include <cstring>

namespace softdev::mlx5 {
namespace {

template <typename Record>
class EventFile : public VirtualFile {
public:
    explicit EventFile(DeviceFile& device) : device_(device.weak_from_this()) {}

    bool belongs_to(const DeviceFile& device) const { return device_.lock().get() == &device; }

    ssize_t read(std::span<std::byte> buffer) final {
        const std::shared_ptr<DeviceFile> device = device_.lock();
        if (device == nullptr || buffer.size() < sizeof(Record)) {
            return device == nullptr ? -EIO : -EINVAL;
        }
        Lock lock;
        device->home().process.attend();
        const std::optional<Record> record = next(*device, lock);
        if (!record) {
            return -EAGAIN;
        }
        std::memcpy(buffer.data(), &*record, sizeof(Record));
        return sizeof(Record);
    }

protected:
    // Passes over the events of objects whose destruction has begun, since that has reported its count.
    virtual std::optional<Record> next(DeviceFile& device, Lock& lock) = 0;

    std::weak_ptr<DeviceFile> device_;
};

class AsyncEventFile final : public EventFile<ib_uverbs_async_event_desc> {
public:
    using EventFile::EventFile;

private:
    std::optional<ib_uverbs_async_event_desc> next(DeviceFile& device, Lock& lock) override {
        while (const std::optional<AsyncEvent> queued = device.home().events.pop(lock)) {
            const ibv_async_event& event = queued->event;
            if (queued->object == nullptr) {
                return ib_uverbs_async_event_desc{static_cast<uint64_t>(event.element.port_num),
                                                  event.event_type};
            }
            if (Resource* resource = device.resource_of(queued->object)) {
                ++resource->async_events_read;
                return ib_uverbs_async_event_desc{resource->user_handle, event.event_type};
            }
        }
        return std::nullopt;
    }
};

class ChannelFile final : public EventFile<ib_uverbs_comp_event_desc> {
public:
    ChannelFile(DeviceFile& device, Channel& adapters) : EventFile(device), channel(adapters) {}

    // While a completion queue still uses it, it stays until the context goes.
    ~ChannelFile() override {
        if (const std::shared_ptr<DeviceFile> device = device_.lock()) {
            own::ibv_destroy_comp_channel(&channel);
        }
    }

    Channel& channel;

private:
    std::optional<ib_uverbs_comp_event_desc> next(DeviceFile& device, Lock& lock) override {
        while (const std::optional<Cq*> cq = channel.events.pop(lock)) {
            if (Resource* resource = device.resource_of(*cq)) {
                ++resource->completion_events_read;
                return ib_uverbs_comp_event_desc{resource->user_handle};
            }
        }
        return std::nullopt;
    }
};

int share(int descriptor, std::shared_ptr<VirtualFile> file) {
    const int copy = enter_file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), std::move(file));
    require(copy >= 0, EMFILE, "no descriptor is free");
    return copy;
}

}  // namespace

int open_async_events(DeviceFile& device) {
    return share(device.home().events.descriptor(), std::make_shared<AsyncEventFile>(device));
}

int open_completion_channel(DeviceFile& device) {
    auto* channel = static_cast<Channel*>(check(own::ibv_create_comp_channel(device.context())));
    return share(channel->fd, std::make_shared<ChannelFile>(device, *channel));
}

void check_async_events(const DeviceFile& device, int descriptor) {
    const auto file = find_file_of<AsyncEventFile>(descriptor);
    require(file != nullptr && file->belongs_to(device), EINVAL,
            "the descriptor is not this context's for events");
}

Channel& find_completion_channel(const DeviceFile& device, int descriptor) {
    const auto file = find_file_of<ChannelFile>(descriptor);
    require(file != nullptr && file->belongs_to(device), EINVAL,
            "the descriptor is not a channel of this context");
    return file->channel;
}

}  // namespace softdev::mlx5
