// All that one endpoint must know to reach another, and its wire format.
//
// An idle peer may cost 512 bytes, its address included. So what the endpoints of a host have in common is
// kept apart, and shared.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "core/base/types.hpp"
#include "os/process.hpp"

namespace tl {

static_assert(std::endian::native == std::endian::little, "wire structures are in little-endian order");

// Changes whenever an address, a key, a frame or a handshake does. Endpoints of different versions refuse
// each other's addresses, so nothing else needs to be negotiated.
inline constexpr uint16_t kWireVersion = 9;

// Bytes whose meaning is one link's own.
template <size_t Size>
struct LinkDetails {
    std::array<std::byte, Size> bytes{};

    template <typename Details>
    Details as() const noexcept {
        static_assert(sizeof(Details) <= Size && std::is_trivially_copyable_v<Details>);
        Details details;
        std::memcpy(static_cast<void*>(&details), bytes.data(), sizeof details);
        return details;
    }

    template <typename Details>
    void set(const Details& details) noexcept {
        static_assert(sizeof(Details) <= Size && std::has_unique_object_representations_v<Details>);
        std::memcpy(bytes.data(), &details, sizeof details);
    }

    auto operator<=>(const LinkDetails&) const =
        default;  // NOLINT(modernize-use-nullptr): it compares with 0
};

// An IP address, with IPv4 mapped into IPv6.
using IpBytes = std::array<uint8_t, 16>;

// Where an endpoint's host is attached to its networks.
struct Site {
    IpBytes ip{};  // of the tcp link
    std::array<LinkDetails<30>, kMostPorts> ports;

    auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr): as above
};

// An endpoint's own part of a port.
struct PortEnd {
    static constexpr uint8_t kLastGeneration = UINT8_MAX;

    uint32_t queue : 24 = 0;  // where first contact is made: a UD queue pair, or rdma_cm's port

    // From 1, and higher each time that the port is opened anew. Queue numbers and keys hold within one.
    uint32_t generation : 8 = 0;
};

// Travels as it stands, but for its padding.
struct AddressHead {
    // A keepalive with this is answered with the address.
    static constexpr uint16_t kNoRevision = UINT16_MAX;

    Rank rank{};
    uint32_t job = 0;          // a fingerprint of the job's key and size, or 0 without a job
    uint64_t incarnation = 0;  // random, and so different after a restart
    uint64_t host = 0;         // a fingerprint of the host's name and boot
    os::ProcessId process;
    uint32_t circle = 0;               // a fingerprint of its join key, or 0 without one
    std::array<char, 24> host_name{};  // cut short if need be: for messages only
    LinkSet links;                     // those that it offers
    uint8_t answers_late = 0;          // while its caller computes, no service thread soon answers for it
    uint16_t revision = 0;             // counts the changes to its ports
    LinkDetails<8> local;
    uint64_t tcp_secret = 0;  // a connection to it must prove this
    std::array<PortEnd, kMostPorts> ports{};
    uint16_t tcp_port = 0;
    uint8_t port_count = 0;
    uint8_t ports_down = 0;  // a bit for each

    // It is made from a name, and so has only what a first contact needs. Such an address never travels.
    bool is_sketch = false;

    bool has_job() const noexcept { return job != 0; }
    bool is_same_endpoint(const AddressHead& other) const noexcept {
        return incarnation == other.incarnation;
    }
    bool shares_job_with(const AddressHead& other) const noexcept {
        return has_job() ? job == other.job : is_same_endpoint(other);
    }
    bool shares_circle_with(const AddressHead& other) const noexcept {
        return circle != 0 && circle == other.circle;
    }

    // Both agree on which goes first.
    bool precedes(const AddressHead& other) const noexcept {
        return std::tuple(job, rank, incarnation) < std::tuple(other.job, other.rank, other.incarnation);
    }

    // Tells its regions' keys from those of others, together with the low half of its incarnation.
    Rank key_owner() const noexcept {
        return has_job() ? rank : Rank{static_cast<uint32_t>(incarnation >> 32)};
    }

    bool is_down(uint8_t port) const noexcept { return (ports_down >> port & 1) != 0; }

    // TCP's is always 0.
    uint8_t generation_of(uint8_t port) const noexcept {
        return port < port_count ? ports[port].generation : 0;
    }
};

struct Address : AddressHead {
    std::shared_ptr<const Site> site;  // null without a network link
};
static_assert(sizeof(Address) <= 128);

inline constexpr size_t kLongestAddress = 254;

// The wire format: "TRNK", the version, the head, the site's IP address and ports, and a checksum.
struct PackedAddress {
    std::array<std::byte, kLongestAddress> data{};
    uint16_t length = 0;

    Bytes bytes() const noexcept { return Bytes(data).first(std::min<size_t>(length, data.size())); }
};

// This process's address, with a new incarnation and no links yet. Without a job's key it has no job.
Address make_address(Rank rank, uint32_t job_size, std::optional<uint64_t> job_key, uint64_t join_key = 0);

// Gives it a site of its own, changed by `change(Site&)`. Throws std::bad_alloc.
template <typename Change>
void change_site(Address& address, Change change) {
    Site site = address.site ? *address.site : Site{};
    change(site);
    address.site = std::make_shared<const Site>(site);
}

size_t packed_size(const AddressHead& address) noexcept;
PackedAddress pack(const Address& address) noexcept;

// Empty unless `bytes` are a whole address of this wire version.
std::optional<AddressHead> head_of(Bytes bytes) noexcept;

// Whoever's it is. Throws Error unless `bytes` are a whole address of this wire version.
Address unpack(Bytes bytes);

// Whether it is of a rank in the job of `own`, or has the same join key.
bool is_admitted(const AddressHead& address, const AddressHead& own, uint32_t job_size) noexcept;

// As unpack, and throws Error unless it is admitted.
Address decode_address(Bytes bytes, const Address& own, uint32_t job_size);

// "rank 3 on node17", or without a job "process 4711 on node17".
void append(std::string& text, const Address& address);

}  // namespace tl
