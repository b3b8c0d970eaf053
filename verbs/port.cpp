#include "verbs/port.hpp"

#include <bit>
#include <charconv>

#include "os/file.hpp"
#include "os/standard_streams.hpp"
#include "verbs/index_on_host.hpp"
#include "verbs/port_probe.hpp"
#include "verbs/topology.hpp"

namespace tl::verbs {
namespace {

constexpr uint8_t kHopLimit = 64;
constexpr uint32_t kFlowLabels = (1U << 20) - 1;
constexpr Duration kProbeTimeLimit = std::chrono::milliseconds(20);

// DSCP 26 with ECN, which switches set up for RoCE usually keep lossless.
constexpr uint8_t kRoceTrafficClass = 106;

PortChoice choose_among(const DeviceList& devices, const Settings& settings, Rank rank) {
    Topology topology;
    const auto distance = [&](const std::string& name) { return topology.distance_to(devices.find(name)); };
    const auto joined = [&](const Candidate& first, const Candidate& other) {
        return share_a_fabric(devices, first, other, static_cast<uint8_t>(settings.service_level),
                              kProbeTimeLimit);
    };
    return choose_ports(devices.read_ports(settings.pkey.has_value()), settings,
                        {distance, joined, index_on_host(rank)});
}

// NVIDIA's own driver lets an administrator give each port a class.
uint8_t traffic_class_for(const Candidate& choice, const Settings& settings) {
    if (settings.traffic_class || choice.gid.fabric != Fabric::roce_v2) {
        return static_cast<uint8_t>(settings.traffic_class.value_or(0));
    }
    constexpr std::string_view kLabel = "Global tclass=";
    const std::string text = os::read_small_file(
        concat("/sys/class/infiniband/", choice.facts.device, "/tc/", choice.facts.number, "/traffic_class"));
    uint8_t traffic_class = kRoceTrafficClass;
    if (text.starts_with(kLabel)) {
        // It stays unless a number in range follows.
        std::from_chars(text.data() + kLabel.size(), text.data() + text.size(), traffic_class);
    }
    return traffic_class;
}

// Never 0, which asks the driver to choose.
uint32_t flow_label(const PortAddress& far, uint32_t own_qp, uint32_t far_qp) noexcept {
    const std::array<uint64_t, 3> numbers{fingerprint(std::as_bytes(std::span(far.gid))), own_qp, far_qp};
    return 1 + static_cast<uint32_t>(fingerprint(std::as_bytes(std::span(numbers))) % kFlowLabels);
}

std::string describe_abilities(ibv_device* device, const Candidate& candidate, const Settings& settings) {
    try {
        const Port port(device, candidate, settings);
        std::string text = concat("    ", port.capabilities(), "\n");
        if (const std::string path = port.data_path(); !path.empty()) {
            text += concat("    ", path, "\n");
        }
        for (const LinkKind link : {LinkKind::xrc, LinkKind::rc, LinkKind::ud}) {
            if (!port.capabilities().links.has(link)) {
                text += concat("    no ", link, ": ", port.capabilities().why_not[index_of(link)], "\n");
            }
        }
        return text;
    } catch (const Error& error) {
        return concat("    ", error.what(), "\n");
    }
}

std::string describe_choice(const PortChoice& choice) {
    if (choice.chosen.empty()) {
        return concat("chosen: none, since ", choice.reason, "\n");
    }
    const auto name_of = [&](size_t index) { return choice.candidates[index].facts.name(); };
    std::string text = concat("chosen: ", name_of(choice.chosen.front()), ", ", choice.reason, "\n");
    for (const size_t index : std::span(choice.chosen).subspan(1)) {
        text += concat("further rail: ", name_of(index), "\n");
    }
    if (!choice.why_no_more.empty()) {
        text += concat("no further rail, since ", choice.why_no_more, "\n");
    }
    return text;
}

}  // namespace

std::vector<std::unique_ptr<Port>> Port::open_all(const Settings& settings, Rank rank, const Log& log) {
    const DeviceList devices;
    const PortChoice choice = choose_among(devices, settings, rank);
    if (choice.chosen.empty()) {
        throw Error(choice.status, choice.reason);
    }
    for (const Candidate& candidate : choice.candidates) {
        log.debug("found ", candidate);
    }
    std::vector<std::unique_ptr<Port>> ports;
    for (const size_t index : choice.chosen) {
        const Candidate& chosen = choice.candidates[index];
        try {
            ports.push_back(std::make_unique<Port>(devices.find(chosen.facts.device), chosen, settings));
        } catch (const Error& error) {
            if (ports.empty()) {
                throw;
            }
            log.warn("cannot use ", chosen.facts.name(), " as a further rail: ", error.what());
            continue;
        }
        log.info("using ", chosen, ", ", ports.size() == 1 ? choice.reason : "as a further rail", ": ",
                 ports.back()->capabilities(), ", traffic class ",
                 ports.back()->path_settings().traffic_class);
    }
    if (devices.fork_error() != 0) {
        log.warn("a fork may stop this process's traffic, since ibv_fork_init failed (",
                 error_text(devices.fork_error()),
                 "), as it does once another library has used a device; set RDMAV_FORK_SAFE=1");
    }
    return ports;
}

std::unique_ptr<Port> Port::open(const Settings& settings, const Log& log) {
    Settings for_one = settings;
    for_one.rails = 1;
    return std::move(open_all(for_one, Rank{}, log).front());
}

Port::Port(ibv_device* device, Candidate choice, const Settings& settings)
    : choice_(std::move(choice)),
      path_settings_{.service_level = static_cast<uint8_t>(settings.service_level),
                     .traffic_class = traffic_class_for(choice_, settings),
                     .timeout = static_cast<uint8_t>(settings.fabric_timeout),
                     .retries = static_cast<uint8_t>(settings.fabric_retries)},
      context_(or_throw(open_device(device), concat("a context on ", name()))),
      pd_(or_throw(Pd(ibv_alloc_pd(context())), concat("a protection domain on ", name()))),
      adapter_id_(fingerprint(concat(choice_.facts.device, " ", ibv_get_device_guid(device)))),
      address_(choice_.address()) {
    capabilities_ = query_capabilities(*this);
    address_.reads_served = capabilities_.reads_served;
    LinkSet wanted = settings.links;
    wanted.add(LinkKind::ud);
    if (mlx5::drives(context())) {
        prepare_mlx5(settings);
    }
    try_capabilities(*this, wanted, capabilities_);
}

// A thread domain gives its queue pairs a doorbell register that no other has. That spares libmlx5 its locks,
// and the direct path, which cannot take them, needs it.
void Port::prepare_mlx5(const Settings& settings) {
    threads_ = make_thread_domain(context());
    if (threads_) {
        parent_ = make_parent_domain(pd(), threads_.get());
    }
    driver_.emplace(context());
    if (!settings.mlx5_direct) {
        capabilities_.why_not_direct = "TRUNKLINE_MLX5_DIRECT is off";
    } else if (!parent_) {
        capabilities_.why_not_direct = "the device gives no thread domain";
    } else {
        capabilities_.why_not_direct = driver_->obstacle();
    }
}

std::string Port::data_path() const {
    if (!driver_) {
        return {};
    }
    return direct_driver() != nullptr ? "data path: direct"
                                      : concat("data path: plain, since ", capabilities_.why_not_direct);
}

ibv_ah_attr Port::path_to(const PortAddress& far, uint32_t own_qp, uint32_t far_qp) const noexcept {
    ibv_ah_attr path{};
    path.port_num = choice_.facts.number;
    path.dlid = far.lid;
    path.sl = path_settings_.service_level;
    // Within an InfiniBand subnet the global header is 40 needless bytes, unless it carries a traffic class.
    if (address_.fabric != Fabric::infiniband || address_.needs_grh != 0 || far.needs_grh != 0 ||
        path_settings_.traffic_class != 0) {
        path.is_global = 1;
        path.grh.dgid = std::bit_cast<ibv_gid>(far.gid);
        path.grh.sgid_index = choice_.gid.index;
        path.grh.hop_limit = kHopLimit;
        path.grh.traffic_class = path_settings_.traffic_class;
        path.grh.flow_label = flow_label(far, own_qp, far_qp);
    }
    return path;
}

Ah Port::make_ah(const PortAddress& far, uint32_t own_qp, uint32_t far_qp) const noexcept {
    ibv_ah_attr path = path_to(far, own_qp, far_qp);
    // Some providers resolve the neighbour themselves, through a netlink socket.
    const os::StandardStreamGuard guard;
    return Ah(ibv_create_ah(pd(), &path));
}

std::string survey(const Settings& settings) {
    const DeviceList devices;
    const PortChoice choice = choose_among(devices, settings, Rank{});
    std::string text;
    for (const Candidate& candidate : choice.candidates) {
        text += concat(candidate, "\n");
        if (candidate.unusable.empty()) {
            text += describe_abilities(devices.find(candidate.facts.device), candidate, settings);
        }
    }
    return text + describe_choice(choice);
}

}  // namespace tl::verbs
