#include "links/tcp/tcp_rail.hpp"

#include <sys/resource.h>

#include "core/base/setting_syntax.hpp"
#include "core/peers/name.hpp"
#include "links/tcp/interface_choice.hpp"
#include "links/tcp/tcp_carrier.hpp"

namespace tl::tcp {
namespace {

using network::Prospect;

// The program keeps half of its descriptors.
uint64_t usual_budget() noexcept {
    constexpr uint64_t kMostConnections = 4096;
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return std::clamp<uint64_t>(limit.rlim_cur / 2, 1, kMostConnections);
}

// A host's ranks begin at different ports, so that few try the same.
os::TcpSocket listen_on(const os::Interface& interface, const PortRange& ports) {
    const uint32_t count = ports.last - ports.first + 1;
    const auto start = static_cast<uint32_t>(os::random_word() % count);
    for (uint32_t tried = 0; tried < count; ++tried) {
        const auto port = static_cast<uint16_t>(ports.first + (start + tried) % count);
        if (os::TcpSocket socket = os::TcpSocket::listen(interface.address, port)) {
            return socket;
        }
        if (errno != EADDRINUSE) {
            break;
        }
    }
    const int error = errno;
    const std::string what = concat("cannot listen on ", interface_text(interface));
    if (ports.first == 0 || (error != EADDRINUSE && error != EACCES)) {
        throw Error(Status::no_resource, concat(what, ": ", tcp_error_text(error)));
    }
    throw Error(
        Status::bad_setting,
        concat(what, " at any port from ", ports.first, " to ", ports.last, " (", tcp_error_text(error),
               "); TRUNKLINE_TCP_PORTS must have a free one for each rank of a host"));
}

class TcpDevice final : public network::RailDevice {
public:
    TcpDevice(LinkHost& host, Attachment attachment) noexcept
        : host_(host), attachment_(std::move(attachment)) {}

    void set_carrier(TcpCarrier& carrier) noexcept { carrier_ = &carrier; }

    std::string_view failure() const noexcept override { return {}; }

    Prospect prospect(const Address& address, uint8_t /*port*/) const noexcept override {
        return flaw_of(address).empty() ? Prospect::likely : Prospect::none;
    }

    std::string obstacle(const Address& address, uint8_t port) const override {
        return concat("over TCP it is at ", port_of(address, port), " and this rank at ",
                      port_of(host_.own_address(), port), ", but ", flaw_of(address),
                      "; choose with TRUNKLINE_TCP_INTERFACES");
    }

    void send_control(Route& route, const network::ControlMessage& control) noexcept override {
        if (prospect(route.address(), kTcpRail) != Prospect::none || Party::of(route) != nullptr) {
            carrier_->send_control(route, control);
        }
    }

    bool controls_sent() const noexcept override { return carrier_->is_at_rest(); }
    bool poll() noexcept override { return carrier_->poll(); }
    void on_event() noexcept override { carrier_->notice_events(); }
    bool arm() noexcept override { return true; }
    std::string name() const override { return "tcp"; }

    std::string describe() const override {
        const std::string& why_no_rdma = carrier_->why_no_rdma();
        return concat("tcp: listens on ", attachment_.interface.name, " at ",
                      port_of(host_.own_address(), kTcpRail), "; ", host_.counters().tcp_connections.now,
                      " of ", host_.budgets().tcp, " connections, and ", carrier_->visitors(), " unproven\n",
                      why_no_rdma.empty() ? "" : concat("no RDMA: ", why_no_rdma, "\n"));
    }

    std::string port_of(const Address& address, uint8_t /*port*/) const override {
        if (!address.links.has(LinkKind::tcp)) {
            return "no TCP port";
        }
        const std::string ip = os::ip_text(address.site->ip);
        return concat(os::is_ipv4(address.site->ip) ? ip : concat("[", ip, "]"), ":", address.tcp_port);
    }

private:
    // A call to an address of this host would be refused, and that be taken for the peer's death.
    std::string_view flaw_of(const Address& far) const noexcept {
        if (!far.links.has(LinkKind::tcp)) {
            return "it does not listen";
        }
        const bool is_on_loopback = os::is_loopback(far.site->ip);
        if (far.host == host_.own_address().host || (is_on_loopback && attachment_.is_loopback_on_purpose)) {
            return {};
        }
        if (is_on_loopback || os::is_loopback(attachment_.interface.address)) {
            return "loopback does not lead to another host";
        }
        return std::ranges::count(attachment_.own_addresses, far.site->ip) != 0
                   ? "this host has that address too"
                   : "";
    }

    LinkHost& host_;
    Attachment attachment_;
    TcpCarrier* carrier_ = nullptr;
};

}  // namespace

Attachment find_attachment(const std::vector<std::string>& interfaces) {
    const std::vector<os::Interface> all = os::interfaces();
    Attachment attachment{choose_interface(all, interfaces)};
    std::ranges::transform(all, std::back_inserter(attachment.own_addresses), &os::Interface::address);
    attachment.is_loopback_on_purpose =
        os::is_loopback(attachment.interface.address) && std::ranges::any_of(interfaces, is_positive);
    return attachment;
}

TcpPort::TcpPort(LinkHost& host, Attachment attachment)
    : host_(host),
      attachment_(std::move(attachment)),
      listener_(listen_on(attachment_.interface, host.settings().tcp_ports)) {}

std::unique_ptr<network::Rail> TcpPort::make_rail(network::RailListener& listener, Address& own,
                                                  Fallback fallback) {
    change_site(own, [this](Site& site) { site.ip = attachment_.interface.address; });
    own.tcp_port = listener_.own_port();
    own.tcp_secret =
        own.has_job() ? os::random_word() : own.incarnation ^ (os::random_word() & kSecretBitsInName);
    own.links.add(LinkKind::tcp);
    host_.budgets().tcp = host_.settings().tcp_budget.value_or(usual_budget());

    auto made = std::make_unique<TcpDevice>(host_, std::move(attachment_));
    TcpDevice& device = *made;
    auto rail = std::make_unique<network::Rail>(kTcpRail, std::move(made), listener);
    auto carrier =
        std::make_unique<TcpCarrier>(host_, *rail, std::move(listener_), own.tcp_secret, std::move(fallback));
    device.set_carrier(*carrier);
    rail->attach(nullptr, std::move(carrier));
    rail->set_dormant(true);
    return rail;
}

// A rendezvous costs three more system calls on each side, and a round trip, which a stream hides. Up to
// these lengths, two copies cost less.
LinkTraits TcpPort::traits() noexcept {
    constexpr size_t kLongestCopied = 64 * kKiB;
    constexpr size_t kLongestCopiedInAStream = 32 * kKiB;
    return {.fragment = network::kEagerLimit,
            .chunk = kLongestPiece,
            .window = 4,
            .direct_from = network::kEagerLimit + 1,
            .span = 32 * kMiB,
            .pins_fresh_from = kLongestCopiedInAStream + 1,
            .segmented_limit = kLongestCopied,
            .lone_eager_limit = kLongestCopied};
}

network::RetransmitSizes TcpPort::retransmit_sizes() noexcept {
    return {{{256, 4096}, {32, 1024}, {16, 1024}}};
}

}  // namespace tl::tcp
