#include "core/peers/address.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace tl {
namespace {

uint32_t checksum_of(const Address& address) noexcept {
    return static_cast<uint32_t>(fingerprint(bytes_of(address).first(offsetof(Address, checksum))));
}

}  // namespace

Address make_address(Rank rank, uint32_t job_size, uint64_t job_key) {
    const std::string name = os::host_name();
    Address address;
    address.rank = rank;
    address.job = static_cast<uint32_t>(fingerprint(concat(job_key, "/", job_size)));
    address.incarnation = os::random_word();
    address.host = fingerprint(concat(name, "/", os::boot_id()));
    address.process = os::own_process();
    name.copy(address.host_name.data(), address.host_name.size());
    return address;
}

void seal(Address& address) noexcept {
    address.checksum = checksum_of(address);
}

Address decode_address(Bytes bytes, const Address& own, uint32_t job_size) {
    const auto refuse = [](const auto&... parts) { return Error(Status::bad_address, concat(parts...)); };
    Address address;
    if (bytes.size() < offsetof(Address, links)) {
        throw refuse("an address has ", sizeof address, " bytes, but this has ", bytes.size());
    }
    std::memcpy(static_cast<void*>(&address), bytes.data(), std::min(bytes.size(), sizeof address));
    if (address.magic != Address::kMagic) {
        throw refuse("these bytes are not a Trunkline address");
    }
    if (address.version != kWireVersion) {
        throw refuse("the address has wire version ", address.version, " and this library has ", kWireVersion,
                     "; run the same version of Trunkline on every node");
    }
    if (bytes.size() != sizeof address || address.checksum != checksum_of(address)) {
        throw refuse("the address is damaged: its length or checksum is wrong");
    }
    if (address.job != own.job || number(address.rank) >= job_size) {
        throw refuse("the address of ", address, " is from a job with another key or size");
    }
    return address;
}

void append(std::string& text, const Address& address) {
    const auto& name = address.host_name;
    text += concat(address.rank, " on ", std::string_view(name.data(), ::strnlen(name.data(), name.size())));
}

}  // namespace tl
