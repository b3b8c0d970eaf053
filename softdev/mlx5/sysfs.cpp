#include "softdev/mlx5/sysfs.hpp"

#include <fcntl.h>
#include <rdma/mlx5-abi.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include <cstdarg>
#include <cstring>
#include <filesystem>

#include "softdev/adapter/device.hpp"
#include "softdev/mlx5/device_file.hpp"

namespace softdev::mlx5 {
namespace {

constexpr const char* kClassFolder = "/sys/class/infiniband";
constexpr const char* kVerbsFolder = "/sys/class/infiniband_verbs";
constexpr const char* kBusFolder = "/sys/devices/pci0000:f0";
constexpr const char* kNodeFolder = "/dev/infiniband";
constexpr std::string_view kRoots[] = {kClassFolder, kVerbsFolder, kBusFolder, kNodeFolder};

constexpr unsigned kUverbsMajor = 231;
constexpr unsigned kFirstUverbsMinor = 192;

thread_local const Device* queried_device = nullptr;

__attribute__((format(printf, 1, 2))) std::string printed(const char* format, ...) {
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    return text;
}

// "fe80:0000:..."
std::string in_hex_groups(const void* start, size_t length) {
    const auto* bytes = static_cast<const uint8_t*>(start);
    std::string text;
    for (size_t offset = 0; offset < length; offset += 2) {
        text += printed("%s%02x%02x", offset == 0 ? "" : ":", bytes[offset], bytes[offset + 1]);
    }
    return text;
}

// As a bitmap in words of 32 bits, the highest first.
std::string every_processor() {
    constexpr int kWordBits = 32;
    const int count = get_nprocs_conf();
    std::string text = printed("%x", UINT32_MAX >> (kWordBits - 1 - (count - 1) % kWordBits));
    for (int word = 0; word < (count - 1) / kWordBits; ++word) {
        text += ",ffffffff";
    }
    return text;
}

bool lies_in(std::string_view path, std::string_view folder) {
    return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

class Tree {
public:
    explicit Tree(const Host& host) {
        texts_[std::string(kVerbsFolder) + "/abi_version"] = std::to_string(IB_USER_VERBS_ABI_VERSION);
        for (Device* device : host.devices) {
            add_adapter(host.settings, *device);
            host_ = device->host;
        }
    }

    Node find(std::string path) const;

private:
    void add_adapter(const Settings& settings, Device& device);
    void add_port(const std::string& folder, const Port& port);
    std::vector<std::string> entries_of(const std::string& folder) const;

    std::map<std::string, std::string> texts_;
    std::map<std::string, std::string> links_;
    std::map<std::string, Device*> devices_;
    uint32_t host_ = 0;
};

void Tree::add_adapter(const Settings& settings, Device& device) {
    const std::string name = printed("mlx5_%u", device.adapter);
    const std::string node = printed("/uverbs%u", device.adapter);
    const std::string function = printed("%s/0000:f0:%02x.0", kBusFolder, device.adapter);
    const std::string adapter = function + "/infiniband/" + name;
    links_[kClassFolder + ("/" + name)] = adapter;
    links_[adapter + "/device"] = function;
    devices_[kNodeFolder + node] = &device;

    texts_[kVerbsFolder + node + "/ibdev"] = name;
    texts_[kVerbsFolder + node + "/dev"] = printed("%u:%u", kUverbsMajor, kFirstUverbsMinor + device.adapter);
    texts_[kVerbsFolder + node + "/abi_version"] = std::to_string(MLX5_IB_UVERBS_ABI_VERSION);

    texts_[function + "/vendor"] = printed("%#06x", kPciVendor);
    texts_[function + "/device"] = printed("%#06x", kPciDevice);
    texts_[function + "/modalias"] =
        printed("pci:v%08Xd%08Xsv%08Xsd00000007bc02sc07i00", kPciVendor, kPciDevice, kPciVendor);
    texts_[function + "/numa_node"] = "-1";
    texts_[function + "/local_cpus"] = every_processor();

    const uint64_t guid = guid_of(port_id(device.host, device.adapter, 1));
    texts_[adapter + "/node_type"] = "1: CA";
    texts_[adapter + "/node_guid"] = in_hex_groups(&guid, sizeof(guid));
    texts_[adapter + "/board_id"] = "SOFTDEV";
    for (uint32_t number = 1; number <= settings.ports; ++number) {
        add_port(printed("%s/ports/%u", adapter.c_str(), number),
                 {settings, port_id(device.host, device.adapter, number)});
        if (settings.traffic_class != kUnlimited) {
            texts_[adapter + printed("/tc/%u/traffic_class", number)] =
                "Global tclass=" + std::to_string(settings.traffic_class);
        }
    }
}

void Tree::add_port(const std::string& folder, const Port& port) {
    for (uint32_t index = 0; index < port.pkey_table_length(); ++index) {
        texts_[folder + printed("/pkeys/%u", index)] = printed("0x%04x", port.pkey(index));
    }
    for (uint32_t index = 0; index < kGidTableLength; ++index) {
        const std::optional<ibv_gid_entry> entry = port.gid(index);
        const ibv_gid gid = entry ? entry->gid : ibv_gid{};
        texts_[folder + printed("/gids/%u", index)] = in_hex_groups(&gid, sizeof(gid));
        if (entry) {
            texts_[folder + printed("/gid_attrs/types/%u", index)] =
                entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
        }
        if (entry && port.settings.roce) {
            texts_[folder + printed("/gid_attrs/ndevs/%u", index)] = "lo";
        }
    }
}

std::vector<std::string> Tree::entries_of(const std::string& folder) const {
    std::vector<std::string> entries;
    const auto collect = [&](const auto& paths) {
        for (const auto& [path, value] : paths) {
            if (path != folder && lies_in(path, folder)) {
                const size_t start = folder.size() + 1;
                entries.push_back(path.substr(start, path.find('/', start) - start));
            }
        }
    };
    collect(texts_);
    collect(links_);
    collect(devices_);
    std::ranges::sort(entries);
    entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
    return entries;
}

Node Tree::find(std::string path) const {
    // In the order of their names, a link comes before those that it leads to.
    for (const auto& [link, target] : links_) {
        if (lies_in(path, link)) {
            path.replace(0, link.size(), target);
        }
    }
    Node node{.path = path, .host = host_};
    if (const auto text = texts_.find(path); text != texts_.end()) {
        node.kind = Node::Kind::kText;
        node.text = text->second + "\n";
    } else if (const auto device = devices_.find(path); device != devices_.end()) {
        node.kind = Node::Kind::kDevice;
        node.device = device->second;
    } else {
        node.entries = entries_of(path);
        node.kind = node.entries.empty() ? Node::Kind::kMissing : Node::Kind::kFolder;
    }
    return node;
}

int open_text(const std::string& text, bool close_on_exec) {
    const int descriptor = memfd_create("softdev-sysfs", close_on_exec ? MFD_CLOEXEC : 0);
    if (descriptor >= 0 && pwrite(descriptor, text.data(), text.size(), 0) < 0) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

}  // namespace

void Node::describe(struct stat& status) const {
    status = {};
    status.st_nlink = 1;
    // By this time libibverbs tells a device from the one that it has listed under the same name.
    status.st_mtim.tv_sec = host;
    if (kind == Kind::kDevice) {
        status.st_mode = S_IFCHR | DEFFILEMODE;
        status.st_rdev = makedev(kUverbsMajor, kFirstUverbsMinor + device->adapter);
    } else if (kind == Kind::kFolder) {
        status.st_mode = S_IFDIR | S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH;
    } else {
        status.st_mode = S_IFREG | S_IRUSR | S_IRGRP | S_IROTH;
        status.st_size = static_cast<off_t>(text.size());
    }
}

int Node::open(int flags) const {
    if (kind == Kind::kMissing) {
        errno = ENOENT;
        return -1;
    }
    if (kind == Kind::kDevice) {
        return DeviceFile::open(*this);
    }
    if ((flags & O_ACCMODE) != O_RDONLY) {
        errno = EACCES;
        return -1;
    }
    if (kind == Kind::kText) {
        return open_text(text, (flags & O_CLOEXEC) != 0);
    }
    // Any real folder will do, for the C library to make its DIR of.
    return enter_file(::open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC), std::make_shared<OpenFolder>(*this));
}

std::optional<Node> find_node(int folder, const char* path) {
    if (path == nullptr) {
        return std::nullopt;
    }
    std::string whole;
    if (path[0] == '/') {
        if (std::ranges::none_of(kRoots, [&](std::string_view root) { return lies_in(path, root); })) {
            return std::nullopt;
        }
        whole = path;
    } else if (const auto start = find_file_of<OpenFolder>(folder)) {
        whole = start->path() + "/" + path;
    } else {
        return std::nullopt;
    }
    if (settings_now().driver != Driver::kMlx5) {
        return std::nullopt;
    }
    whole = (std::filesystem::path(whole) / "").lexically_normal().parent_path();
    const Lock lock;
    const std::optional<Host> host =
        queried_device == nullptr ? current_host() : host_named(queried_device->host_name);
    return host ? Tree(*host).find(whole) : Node{};
}

HostOfContext::HostOfContext(const ibv_context& context) : outer_(queried_device) {
    if (const auto file = find_file_of<DeviceFile>(context.cmd_fd)) {
        queried_device = &file->home().device;
    }
}

HostOfContext::~HostOfContext() {
    queried_device = outer_;
}

dirent* OpenFolder::next_entry() {
    if (position_ == node_.entries.size()) {
        return nullptr;
    }
    entry_ = {.d_ino = position_ + 1, .d_reclen = sizeof(entry_), .d_type = DT_UNKNOWN};
    node_.entries[position_++].copy(entry_.d_name, sizeof(entry_.d_name) - 1);
    return &entry_;
}

}  // namespace softdev::mlx5
