// Listing, opening and closing devices.
#include <cstdio>

#include "softdev/adapter/context.hpp"
#include "softdev/adapter/hostname.hpp"
#include "softdev/fabric/reaper.hpp"

using namespace softdev;

namespace {

// Devices are never freed, since a context outlives the list that it came from.
Device& find_device(uint32_t host, uint32_t adapter) {
    static auto& devices = *new std::map<std::pair<uint32_t, uint32_t>, Device>;
    const auto [entry, added] = devices.try_emplace({host, adapter});
    Device& device = entry->second;
    if (added) {
        device.node_type = IBV_NODE_CA;
        device.transport_type = IBV_TRANSPORT_IB;
        std::snprintf(device.name, sizeof(device.name), "softdev%u", adapter);
        std::snprintf(device.dev_name, sizeof(device.dev_name), "softverbs%u", adapter);
        std::snprintf(device.dev_path, sizeof(device.dev_path), "/sys/class/infiniband_verbs/softverbs%u",
                      adapter);
        std::snprintf(device.ibdev_path, sizeof(device.ibdev_path), "/sys/class/infiniband/softdev%u",
                      adapter);
        device.host_name = find_host(host)->name;
        device.host = host;
        device.adapter = adapter;
    }
    return device;
}

// errno alone could not say what to put right.
std::nullptr_t fail(int error, const std::string& problem) {
    std::fprintf(stderr, "softdev: %s\n", problem.c_str());
    errno = error;
    return nullptr;
}

}  // namespace

SOFTDEV_EXPORT ibv_device** ibv_get_device_list(int* count) {
    const Lock lock;
    if (count != nullptr) {
        *count = 0;
    }
    Settings settings;
    if (const std::string problem = current_settings(settings); !problem.empty()) {
        return fail(EINVAL, problem);
    }
    if (const std::string problem = attach(); !problem.empty()) {
        return fail(ENODEV, problem);
    }
    const uint32_t host = find_or_add_host(host_name());
    if (host == kMaxHosts) {
        return fail(ENOSPC, "the fabric already has " + std::to_string(kMaxHosts) + " hosts");
    }
    auto** list = new ibv_device*[settings.adapters + 1]();
    for (uint32_t adapter = 0; adapter < settings.adapters; ++adapter) {
        list[adapter] = &find_device(host, adapter);
    }
    if (count != nullptr) {
        *count = static_cast<int>(settings.adapters);
    }
    return list;
}

SOFTDEV_EXPORT void ibv_free_device_list(ibv_device** list) {
    delete[] list;
}

SOFTDEV_EXPORT const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

SOFTDEV_EXPORT int ibv_get_device_index(ibv_device* device) {
    return static_cast<int>(static_cast<Device*>(device)->adapter);
}

SOFTDEV_EXPORT __be64 ibv_get_device_guid(ibv_device* listed) {
    const auto* device = static_cast<Device*>(listed);
    return guid_of(port_id(device->host, device->adapter, 1));
}

SOFTDEV_EXPORT ibv_context* ibv_open_device(ibv_device* listed) {
    Device& device = *static_cast<Device*>(listed);
    const Lock lock;
    Settings settings;
    if (const std::string problem = current_settings(settings); !problem.empty()) {
        return fail(EINVAL, problem);
    }
    if (const std::string problem = start_process(); !problem.empty()) {
        return fail(ENOMEM, problem);
    }
    Process& process = this_process();
    reap_the_dead(process.id);
    if (is_doomed_creation(settings)) {
        errno = ENOMEM;
        return nullptr;
    }
    auto context = std::make_unique<Context>(device, settings);
    if (context->events.descriptor() < 0) {
        context.reset();
        errno = EMFILE;
        return nullptr;
    }
    if (process.census_folder.empty()) {
        process.census_folder = settings.census;
        process.census_host = device.host_name;
    }
    return &context.release()->context;
}

SOFTDEV_EXPORT int ibv_close_device(ibv_context* context) {
    const Lock lock;
    Context* home = &context_of(context);
    if (home->is_inherited()) {
        return 0;
    }
    Process& process = home->process;
    reap_the_dead(process.id);
    delete home;
    if (!process.census_folder.empty()) {
        process.census.write(process.census_folder, process.census_host);
    }
    return 0;
}

// Copies go by virtual address, so a fork cannot move registered memory from under them.
SOFTDEV_EXPORT int ibv_fork_init() {
    return 0;
}

SOFTDEV_EXPORT ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_UNNEEDED;
}
