// An open /dev/infiniband/uverbsN, as Linux keeps it: at most one context, and the objects that its handles
// name. Closing it destroys them all. Commands come by `write` or by `ioctl`, one at a time.
#pragma once

#include <variant>

#include "softdev/mlx5/card.hpp"
#include "softdev/mlx5/sysfs.hpp"

namespace softdev::mlx5 {

// Ends a command. The reason is null where the adapter has given its own.
struct Refusal {
    int error;
    const char* reason;
};

// Each passes on the failure of one of the adapter's verbs.
inline void check(int error) {
    if (error != 0) {
        throw Refusal{error, nullptr};
    }
}

template <typename Made>
Made* check(Made* made) {
    check(made == nullptr ? errno : 0);
    return made;
}

inline void require(bool condition, int error, const char* reason) {
    if (!condition) {
        throw Refusal{error, reason};
    }
}

// A page of doorbells. The card never reads it.
struct Uar {};

// What a handle names.
struct Resource {
    std::variant<std::monostate, ibv_pd*, ibv_mr*, ibv_ah*, ibv_xrcd*, Cq*, Srq*, Qp*, Uar*> object;
    uint64_t user_handle = 0;  // comes back in events
    uint32_t async_events_read = 0;
    uint32_t completion_events_read = 0;
    CardCq* card_cq = nullptr;
    CardSrq* card_srq = nullptr;
    CardQp* card_qp = nullptr;  // a target has none
};

class DeviceFile final : public VirtualFile, public std::enable_shared_from_this<DeviceFile> {
public:
    // Returns a descriptor, or -1 with errno set.
    static int open(const Node& node);

    explicit DeviceFile(Node node) : node_(std::move(node)), has_ioctl_(settings_now().ioctl) {}
    ~DeviceFile() override;

    ssize_t write(std::span<const std::byte> bytes) override;
    int ioctl(unsigned long request, void* argument) override;
    void describe(struct stat& status) const override { node_.describe(status); }

    Card& card() { return card_; }

    // The rest is for commands, and throws Refusal.
    void open_context();
    Context& home() const;
    const Settings& settings() const { return home().settings; }
    ibv_context* context() const { return &home().context; }

    // These take the adapter's lock. An object's events are lost once its handle is removed.
    uint32_t add(const Resource& resource);
    Resource remove(uint32_t handle);

    template <typename Type>
    Type* find(uint32_t handle) const {
        const Resource* resource = resource_at(handle);
        require(resource != nullptr, ENOENT, "a handle names nothing");
        require(std::holds_alternative<Type*>(resource->object), EINVAL,
                "a handle names another kind of object");
        return std::get<Type*>(resource->object);
    }

    // These two need the adapter's lock, unless a command calls them. Null if there is none.
    const Resource* resource_at(uint32_t handle) const;
    Resource* resource_of(const Object* object);

private:
    template <typename Command>
    int run(Command command);

    Node node_;
    bool has_ioctl_;
    std::mutex command_mutex_;
    Context* home_ = nullptr;
    Card card_;
    std::vector<Resource> resources_;  // by handle
    std::vector<uint32_t> free_handles_;
    std::unordered_map<const Object*, uint32_t> event_sources_;
};

}  // namespace softdev::mlx5
