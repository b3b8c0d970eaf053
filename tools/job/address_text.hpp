// An endpoint's address as a string of bytes, which is what a channel or a roll call carries.
#pragma once

#include <span>
#include <string>

#include "trunkline/trunkline.hpp"

namespace trunkline::tools {

inline std::string address_text(const Address& address) {
    return {reinterpret_cast<const char*>(address.data()), address.size()};
}

inline void add_peer_at(Endpoint& endpoint, const std::string& address) {
    endpoint.add_peer(std::as_bytes(std::span(address)));
}

}  // namespace trunkline::tools
